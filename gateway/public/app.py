"""A request reads its site's head once, and everything in the response comes from that artifact."""

import logging
import re

from starlette.types import Receive, Scope, Send

from gateway.public import negotiation
from gateway.public.file import File
from gateway.public.files import Files
from gateway.public.heads import LIFETIME_SECONDS, Heads
from gateway.site.address import KEY8, SLUG, Address
from gateway.site.content_types import HTML
from gateway.site.lookup import NOT_FOUND_PAGE
from gateway.storage.errors import StoreError
from gateway.web import NO_STORE, Reply, content_length, decode_path, refusal, reply_with
from signer import Code

# A 200 or 304 depends on the method, the path and these, and on nothing else in the request.
DECIDING_HEADERS = frozenset(
    [b"accept-encoding", b"if-match", b"if-none-match", b"if-range", b"range"]
)
RequestHeaders = dict[bytes, bytes]

_TARGET = re.compile(f"/p/({KEY8})/({SLUG})(/.*)?".encode())
_CACHED = (b"cache-control", b"public, max-age=%d" % LIFETIME_SECONDS)
_ACCEPT_RANGES = (b"accept-ranges", b"bytes")
_NOT_FOUND_HTML = (
    b'<!doctype html><html lang="en"><meta charset="utf-8"><title>Not found</title>'
    b'<meta name="viewport" content="width=device-width"><meta name="color-scheme" '
    b'content="light dark"><h1>Not found</h1><p>There is no page at this address.</p></html>\n'
)

log = logging.getLogger(__name__)


class Public:
    def __init__(self, heads: Heads, files: Files) -> None:
        self._heads = heads
        self._files = files

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = _headers_of(scope)
        if scope["method"] not in ("GET", "HEAD"):
            reply = refusal(Code.METHOD_NOT_ALLOWED)
            reply.headers.append((b"allow", b"GET, HEAD"))
        elif target := _TARGET.fullmatch(scope["raw_path"]):
            address = Address(target[1].decode(), target[2].decode())
            try:
                reply = await self._visit(address, target[3], scope, headers)
            except StoreError as error:
                log.error("%s is not served: %s", address.path, error)
                reply = refusal(Code.STORE_FAILED)
        else:
            reply = _not_found(scope)
        await reply(scope, receive, send)

    async def _visit(
        self, address: Address, rest: bytes | None, scope: Scope, headers: RequestHeaders
    ) -> Reply:
        for _ in range(2):  # the reading can run out while a file is fetched
            reading = await self._heads.read(address)
            if reading.fault:
                return refusal(reading.fault)
            if reading.artifact is None:
                reply = _not_found(scope)
            elif rest is None:
                reply = _add_slash(scope)
            else:
                reply = await self._serve(reading.artifact, decode_path(rest[1:]), scope, headers)
            if age := reading.age(self._heads.clock()):
                reply.headers.insert(0, (b"age", b"%d" % age))
                if reply.status in (200, 304):
                    reply.lease = reading
                return reply
        raise StoreError("the store is too slow to confirm the head")

    async def _serve(
        self, artifact: str, path: str, scope: Scope, headers: RequestHeaders
    ) -> Reply:
        if found := await self._files.find(artifact, path):
            candidate, file = found
            return _add_slash(scope) if candidate.needs_slash else await self._send(file, headers)
        if page := await self._files.get(artifact + NOT_FOUND_PAGE):
            page = await self._encoded(page, headers)
            described = [*page.description, *page.vary, content_length(page.size), _CACHED]
            return Reply(404, described, await self._files.content(page))
        return _not_found(scope)

    async def _send(self, file: File, headers: RequestHeaders) -> Reply:
        """Conditions are weighed in the order of RFC 9110, section 13.2.2."""
        span = None
        if b"range" in headers and headers.get(b"if-range", file.etag) == file.etag:
            span = negotiation.wanted_span(headers[b"range"], file.size)
        if span is None:
            file = await self._encoded(file, headers)
        if not negotiation.matches_strongly(headers.get(b"if-match", b"*"), file.etag):
            return refusal(Code.PRECONDITION_FAILED)
        common = [*file.validators, *file.vary, _CACHED]
        if negotiation.matches_weakly(headers.get(b"if-none-match", b""), file.etag):
            return Reply(304, common)
        common += [*file.description, _ACCEPT_RANGES]
        if span is None:
            return Reply(200, [*common, content_length(file.size)], await self._files.content(file))
        if not span:
            return Reply(416, [_content_range(b"*", file), content_length(0), NO_STORE])
        common += [_content_range(b"%d-%d" % (span[0], span[-1]), file), content_length(len(span))]
        return Reply(206, common, await self._files.content(file, span))

    async def _encoded(self, file: File, headers: RequestHeaders) -> File:
        encoding = negotiation.preferred_encoding(headers.get(b"accept-encoding", b""))
        return await self._files.encoded(file, encoding)


def _headers_of(scope: Scope) -> RequestHeaders:
    headers: RequestHeaders = {}
    for name, value in scope["headers"]:
        if name in DECIDING_HEADERS:
            headers[name] = b"%s, %s" % (headers[name], value) if name in headers else value
    return headers


def _content_range(span: bytes, file: File) -> tuple[bytes, bytes]:
    return b"content-range", b"bytes %s/%d" % (span, file.size)


def _add_slash(scope: Scope) -> Reply:
    query = scope["query_string"]
    location = scope["raw_path"] + (b"/?" + query if query else b"/")
    return Reply(308, [(b"location", location), content_length(0), _CACHED])


def _not_found(scope: Scope) -> Reply:
    if any(name == b"accept" and b"text/html" in value for name, value in scope["headers"]):
        reply = reply_with(404, HTML.encode(), _NOT_FOUND_HTML, _CACHED)
    else:
        reply = refusal(Code.NOT_FOUND, _CACHED)
    reply.headers.append((b"vary", b"Accept"))
    return reply
