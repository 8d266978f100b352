"""Which of a site's two addresses to give its publisher."""

import re
from itertools import islice
from urllib.parse import urlsplit

from gateway.client.output import note, printable
from gateway.client.walk import Folder
from gateway.site.content_types import content_type_of, is_page

_PAGES_READ = 5
# This finds a link within the site: one with no scheme or host, and more than a fragment.
_LINK = re.compile(
    r"""<([a-z]++)[^<>]*?\s(?:src|href)=["']?+(?![a-z][-+.a-z0-9]*:|//|#)([^\s"'<>]+)""",
    re.IGNORECASE,
)


def working_address(folder: Folder | None, shared_url: str, own_url: str | None) -> str:
    """The address at which the folder's links work. The other one, if any, goes in a note.

    `folder` is None if the server makes the pages, whose links then work at either address.
    """
    needs_root = folder is not None and _needs_root(folder, urlsplit(shared_url).path)
    if needs_root and own_url:
        note(f"Its links start with /, so use its own origin, and not {printable(shared_url)}")
        return own_url
    if own_url:
        note(f"Its own origin: {printable(own_url)}")
    elif needs_root:
        note(
            "Its links start with /, so they work only at an origin of its own, and it has none. "
            "Start the server with --site-domain sites.example.com, point *.sites.example.com at "
            "it, and use a slug of up to 53 characters; or give the site a --custom-host."
        )
    return shared_url


def _needs_root(folder: Folder, shared_path: str) -> bool:
    """Whether a script, a style or an image starts with /, or else most of the links do.

    A few pages are read, since the front page may be no more than a redirect. The page for misses
    is not among them, because many generators give it such links in any build.
    """
    paths = sorted(folder.files, key=lambda path: (path != "index.html", path.count("/"), path))
    pages = (
        each for each in paths if is_page(content_type_of(each)) and not each.endswith("404.html")
    )
    majority = 0
    for page in islice(pages, _PAGES_READ):
        for tag, link in _LINK.findall(folder.start_of(page, 2**18).decode("latin-1")):
            # A site may have been built for its shared address, and then its links start with that.
            leaves_site = link.startswith("/") and not f"{link}/".startswith(shared_path)
            if leaves_site and tag.lower() != "a":
                return True
            majority += 1 if leaves_site else -1
    return majority > 0
