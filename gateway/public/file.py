"""One encoding of one artifact object, with its headers computed once."""

from gateway.public import compression
from gateway.public.site_headers import CACHED, SVG_POLICY
from gateway.site.content_types import SVG, is_compressible, media_type
from gateway.storage.store import Info
from gateway.web import NO_SNIFF, Headers

_OVERHEAD_BYTES = 1600  # this object, its headers and its place in a cache


class File:
    __slots__ = ("__weakref__", "body", "compressible", "etag", "headers", "info", "key")

    def __init__(
        self, key: str, info: Info, body: bytes | None, encoding: bytes | None = None
    ) -> None:
        content_type, identity = info.attributes.content_type, info.identity.encode()
        self.key = key
        self.info = info
        self.body = body  # None if it is too large to hold, and is streamed from the store
        self.compressible = (
            is_compressible(content_type)
            and compression.MIN_BYTES <= info.size <= compression.MAX_BYTES
        )
        self.etag = b'%s-%s"' % (identity[:-1], encoding) if encoding else identity
        self.headers: Headers = [(b"content-type", content_type.encode()), NO_SNIFF, CACHED]
        if self.compressible:
            self.headers.append((b"vary", b"Accept-Encoding"))
        if encoding:
            self.headers.append((b"content-encoding", encoding))
        if media_type(content_type) == SVG:
            self.headers.append(SVG_POLICY)

    @property
    def size(self) -> int:
        return self.info.size if self.body is None else len(self.body)

    def weight(self) -> int:
        return _OVERHEAD_BYTES + len(self.key) + len(self.body or b"")
