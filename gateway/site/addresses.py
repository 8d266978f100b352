"""The address at which a version works, which depends on where its links start.

That is found once, as the version is built, and kept in its record.
"""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from operator import attrgetter
from statistics import mode
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from pydantic import Field

from gateway.site.artifact import HOME_PAGE, ArtifactFile
from gateway.site.content_types import is_page
from gateway.site.hosts import Hosts
from gateway.site.keys import Address
from gateway.site.lookup import NOT_FOUND_PAGE, candidates
from gateway.site.preview_links import PreviewUrls
from gateway.site.records import Record
from gateway.site.rules import RULE_FILES, Rules
from gateway.site.version import LinkBase, VersionRecord

_FILES_SAMPLED = 1000
_PAGES_READ = 5
_LINKS_TRACED = 20
_MAX_BASE_DEPTH = 6
# The tag and the path of a link that has no scheme or host.
_LINK = re.compile(
    rb"""<([a-z]++)[^<>]*?\s(?:src|href)=["']?+(?![a-z][-+.a-z0-9]*:|//)([^\s"'<>?#]{1,512})""",
    re.IGNORECASE,
)


class Addresses(Record):
    url: str = Field(description="On the origin that all sites share")
    own_url: str | None = Field(description="At the root of an origin of its own, if it has one")
    working_url: str = Field(description="The address to give out, at which its links work")
    address_warning: str | None = Field(description="What to do, if its links work at no address")


class AddressBook(NamedTuple):
    origin: str  # the gateway's
    hosts: Hosts
    domains: Mapping[str, Address]  # the stored ones

    def of_site(self, address: Address, record: VersionRecord | None) -> Addresses:
        """Returns the addresses of a site, for as long as the version with this record is live."""
        shared, base = self.origin + address.path, record.link_base if record else None
        own = self.hosts.url_of(address, self.origin, self.domains)
        if base:
            needs_own = base.path not in ("", urlsplit(shared).path)
        else:  # Older releases recorded none, and nearly every build works at its own origin.
            needs_own = record is not None and record.kind == "prebuilt"
        if needs_own:
            return preferring_own_origin(PreviewUrls(shared, own), base)
        return Addresses(url=shared, own_url=own, working_url=shared, address_warning=None)


def preferring_own_origin(urls: PreviewUrls, base: LinkBase | None) -> Addresses:
    """Returns the addresses of what needs an origin of its own, or of a preview.

    On the shared origin, a preview is sandboxed.
    """
    (shared, own), path, warning = urls, base.path if base else "", None
    root, mark, key = (own or shared).partition("?")
    if base and base.is_routed and own:
        root += path[1:]
    elif base and not base.is_routed and path not in ("", "/"):
        warning = (
            f"It was built for {path}, where it is not served. Build it with the base / or ./, "
            f"or add the line `{path}* /:splat 200` to its _redirects"
        )
    elif path and not own:
        warning = (
            "Its links start with /, so it needs an origin of its own, and has none. Start the "
            "server with --site-domain sites.example.com, point *.sites.example.com at it, and "
            "use a slug of up to 53 characters; or see `sitegate domain add`"
        )
    working = root + mark + key
    return Addresses(url=shared, own_url=own, working_url=working, address_warning=warning)


def telling_files(files: Sequence[ArtifactFile]) -> list[ArtifactFile]:
    """Returns the few of an artifact's files from which `link_base` tells where its links start.

    The home page may be no more than a redirect, so the pages nearest to it count too. A page for
    misses does not, because many generators give it links from the root in any build.
    """
    named = [file for path in (HOME_PAGE, *RULE_FILES) if (file := _file_at(files, path))]
    pages = [
        file
        for file in files[:: len(files) // _FILES_SAMPLED + 1]
        if is_page(file.content_type) and not file.path.endswith(NOT_FOUND_PAGE)
    ]
    pages.sort(key=lambda page: (page.path != HOME_PAGE, page.path.count("/")))
    return [*{file.path: file for file in (*named, *pages[:_PAGES_READ])}.values()]


def link_base(files: Sequence[ArtifactFile], telling: Mapping[str, bytes]) -> LinkBase:
    """Finds where links start: not at the page if any asset, or most links, start with a slash."""
    rule_files = {path: body for path, body in telling.items() if path in RULE_FILES}
    pages = (body for path, body in telling.items() if path not in RULE_FILES)
    links = [(tag.lower(), link) for page in pages for tag, link in _LINK.findall(page)]
    rooted = [(tag, link) for tag, link in links if link.startswith(b"/")]
    if 2 * len(rooted) <= len(links) and all(tag == b"a" for tag, _ in rooted):
        return LinkBase()

    # A <base> stands for the relative links after it.
    start = next((link[: link.rindex(b"/") + 1] for tag, link in rooted if tag == b"base"), None)
    paths = (link if link[:1] == b"/" else start and start + link for _, link in links)
    traced = [*map(unquote, [*dict.fromkeys(filter(None, paths))][:_LINKS_TRACED])]
    found = [each for path in traced if (each := _trace(files, path))]
    base = mode([base for base, _ in found] or ["/"])
    # A few links that have gone stale, or that lead to other sites, make no base.
    if base == "/" or 2 * sum(path.startswith(base) for path in traced) <= len(traced):
        return LinkBase(path="" if all(path.startswith("/p/") for path in traced) else "/")
    rest = dict(found)[base]
    rule = Rules(rule_files).action(base[1:] + rest, file_exists=False)
    is_routed = rule is not None and rule.status < 400 and rule.file_path == rest
    return LinkBase(path=quote(base), is_routed=is_routed)


def _trace(files: Sequence[ArtifactFile], path: str) -> tuple[str, str] | None:
    """Splits a path into a base and the longest rest that leads to a file, if any does.

    The home page tells nothing, since it is at the end of any link to a folder.
    """
    for depth in range(1, _MAX_BASE_DEPTH + 2):
        rest = path.split("/", depth)[-1]
        if any(name != HOME_PAGE and _file_at(files, name) for name, _ in candidates(rest)):
            return path.removesuffix(rest), rest
    return None


def _file_at(files: Sequence[ArtifactFile], path: str) -> ArtifactFile | None:
    at = bisect_left(files, path, key=attrgetter("path"))
    return files[at] if at < len(files) and files[at].path == path else None
