"""Puts the address that a visitor used into the files of a rendered site that name their own."""

import hashlib
import html
import re
from urllib.parse import urlsplit

from gateway.public.bodies import Bodies
from gateway.public.files import File, Files
from gateway.public.request import Visit
from gateway.site.content_types import is_page

# The only files of a rendered site that name its address, which is not known until it is visited.
_ADDRESSED = frozenset(["404.html", "robots.txt", "sitemap.xml"])
_MAX_ADDRESSED_BYTES = 8 * 2**20  # More than the sitemap of the largest vault.


def as_addressed(file: File, version: Files, visit: Visit, bodies: Bodies) -> File:
    """Returns the file as this visitor gets it, which for nearly all is the file itself."""
    if file.path not in _ADDRESSED or file.size > _MAX_ADDRESSED_BYTES:
        return file
    # A preview's link does not tell its version's kind.
    if version.kind == "prebuilt" or (version.kind == "foreign" and not visit.preview):
        return file
    stored = bodies.plain(file, visit.loaded, may_stream=False)
    return _Readdressed(file, stored.data or b"", visit)


class _Readdressed(File):
    """A file whose links to the site's `/p/` address lead to the visitor's address instead."""

    def __init__(self, file: File, stored: bytes, visit: Visit) -> None:
        root = visit.root if is_page(file.content_type) else _root_url(visit)
        self._file, self._stored = file, stored
        self._old, self._new = visit.address.path.encode(), html.escape(root).encode()
        self._suffix = hashlib.sha256(self._new).hexdigest()[:16]
        self.path, self.size, self.content_type = file.path, len(self._bytes()), file.content_type

    @property
    def key(self) -> str:
        return self._file.key + self._suffix

    def tag(self) -> bytes:
        return self._file.tag() + self._suffix.encode()

    async def read(self, span: range) -> bytes:
        return self._bytes()[span.start : span.stop]

    def _bytes(self) -> bytes:
        """Returns the whole file. It is not kept, so a slow visitor holds no copy of their own."""
        links = rb'(href="|src="|<loc>|Sitemap: )[^\s"<]*?' + self._old
        return re.sub(links, lambda link: link[1] + self._new, self._stored)


def _root_url(visit: Visit) -> str:
    """Returns the site's full address. Only the public URL can tell that a proxy speaks HTTPS."""
    host = visit.headers.get(b"host", b"").decode()
    gateway = urlsplit(visit.public_url or "http:")
    return f"{gateway.scheme}://{(visit.root != '/' and gateway.netloc) or host}{visit.root}"
