"""One encoding of one artifact object, with its headers computed once."""

from gateway.public import compression
from gateway.site.content_types import is_compressible, media_type
from gateway.storage.store import Info
from gateway.web import NO_SNIFF, Headers

_OVERHEAD_BYTES = 2000  # this object, its headers and its place in a cache


class File:
    __slots__ = ("body", "compressible", "description", "etag", "info", "key", "validators")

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
        self.validators: Headers = [(b"etag", self.etag), (b"x-object-etag", identity)]
        self.description: Headers = [(b"content-type", content_type.encode()), NO_SNIFF]
        if encoding:
            self.description.append((b"content-encoding", encoding))
        if media_type(content_type) == "image/svg+xml":  # a "picture" must not act for the origin
            self.description.append((b"content-security-policy", b"script-src 'none'"))

    @property
    def size(self) -> int:
        return self.info.size if self.body is None else len(self.body)

    @property
    def vary(self) -> Headers:
        return [(b"vary", b"Accept-Encoding")] if self.compressible else []

    def weight(self) -> int:
        return _OVERHEAD_BYTES + len(self.key) + len(self.body or b"")
