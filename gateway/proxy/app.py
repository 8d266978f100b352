"""Each request is verified in full, policy included, before any of its body is read."""

import hashlib
import json
import logging
import re
from collections.abc import Awaitable
from typing import Protocol
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope, Send

from gateway.errors import BackendError
from gateway.proxy.uploads import Uploads, attributes_of
from gateway.site.keys import LEDGER, Address, site_decided_by
from gateway.stamps import Stamps
from gateway.storage.spool import Spool
from gateway.storage.store import Attributes, Copied, Info, Store, clamp
from gateway.web import (
    NO_SNIFF,
    NO_STORE,
    Content,
    Headers,
    Response,
    content_length,
    decode_path,
    refusal,
    response_with,
)
from signer import ABSENT, Code, Copy, Grant, Refusal, Signer
from signer.copies import MAX_COPY_BODY_BYTES, decode_copies
from signer.keys import Writes, area_of, is_key
from signer.signing import Query

_READ_HEADERS = [
    (b"cache-control", b"no-store, no-transform"),
    NO_SNIFF,
    (b"content-security-policy", b"sandbox"),  # stored HTML must not run on the sites' origin
]
# The signature is the only credential, so any origin may present one.
_CORS = [
    (b"access-control-allow-origin", b"*"),
    (b"access-control-expose-headers", b"x-object-etag"),
]
_PREFLIGHT = [
    (b"access-control-allow-methods", b"PUT, GET, HEAD, DELETE"),
    (b"access-control-allow-headers", b"*"),
    (b"access-control-max-age", b"900"),
]

_RANGE = re.compile(rb"bytes=([0-9]{1,18})-([0-9]{1,18})")

log = logging.getLogger(__name__)


class Collector(Protocol):
    """The proxy's part in removing old versions. Either method may raise `Refusal`."""

    async def admit(self, key: str, body: Spool) -> None:
        """Refuses a head or a pointer that names an artifact which has been collected."""

    async def run(self, key8: str, order: bytes) -> bytes: ...


class Proxy:
    def __init__(self, store: Store, signer: Signer, stamps: Stamps, collector: Collector) -> None:
        self._collector = collector
        self._store = store
        self._signer = signer
        self._stamps = stamps
        self._uploads = Uploads()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        key = decode_path(scope["raw_path"].removeprefix(b"/o/"))
        for_browsers = is_key(key) and area_of(key).presigned
        try:
            if for_browsers and scope["method"] == "OPTIONS":
                reply = Response(204, [*_PREFLIGHT])
            else:
                reply = await self._answer(key, scope, receive)
        except Refusal as refused:
            reply = refusal(refused.code)
            if refused.code is Code.BUSY:
                reply.headers.append((b"retry-after", b"1"))
        except BackendError as error:
            log.error("%s %s: %s", scope["method"], key, error)
            reply = refusal(Code.PUT_FAILED if scope["method"] == "PUT" else Code.STORE_FAILED)
        if for_browsers:
            reply.headers += _CORS
        await reply(scope, receive, send)

    async def _answer(self, key: str, scope: Scope, receive: Receive) -> Response:
        method, query = scope["method"], parse_query(scope["query_string"])
        if scope["raw_path"] == b"/o-list":
            return await self._list(*self._signer.verify_list(method, query))
        if scope["raw_path"] == b"/o-copy":
            return await self._copy(self._signer.verify_copy(method, query), scope, receive)
        if scope["raw_path"] == b"/o-collect":
            return await self._collect(self._signer.verify_collect(method, query), scope, receive)
        grant = self._signer.verify(method, key, query)
        if method == "PUT":
            return await self._put(grant, scope, receive)
        if method == "DELETE":
            await self._announced(key, self._store.delete(key))
            return Response(200, [content_length(0), NO_STORE])
        if method == "HEAD" and (info := await self._store.stat(key)):
            return await self._found(key, info)
        span = _span_of(scope)
        if method == "GET" and (stored := await self._store.read(key, span)):
            return await self._found(key, stored.info, stored.content, span)
        raise Refusal(Code.NOT_FOUND)

    async def _found(
        self, key: str, info: Info, content: Content = b"", span: range | None = None
    ) -> Response:
        """An API server that reads a head may acknowledge it, so visitors must get it too."""
        if address := site_decided_by(key):
            await self._stamps.catch_up(address, info.identity)
        if span is None:
            return Response(200, [content_length(info.size), *_describe(info)], content)
        span = clamp(span, info.size)
        position = (b"content-range", b"bytes %d-%d/%d" % (span.start, span.stop - 1, info.size))
        return Response(206, [content_length(len(span)), position, *_describe(info)], content)

    async def _put(self, grant: Grant, scope: Scope, receive: Receive) -> Response:
        with self._uploads.admit(grant.target, scope, receive, grant.max_bytes or 0) as chunks:
            async with self._store.spool() as body:
                async for chunk in chunks:
                    await body.add(chunk)
                await body.finish()
                if grant.sha256 and grant.sha256 != body.sha256:
                    raise Refusal(Code.DIGEST_MISMATCH)
                identity = await self._write(grant, body, attributes_of(scope))
        return Response(200, [content_length(0), NO_STORE, (b"x-object-etag", identity.encode())])

    async def _write(self, grant: Grant, body: Spool, attributes: Attributes) -> str:
        key, condition = grant.target, grant.condition
        if area_of(key).writes is Writes.SAME_BYTES and condition != ABSENT:
            return await self._write_artifact(grant, body, attributes)
        if site_decided_by(key):
            await self._collector.admit(key, body)
        identity = await self._announced(key, self._store.write(key, body, attributes, condition))
        if identity is None:
            raise Refusal(Code.PRECONDITION_FAILED)
        return identity

    async def _write_artifact(self, grant: Grant, body: Spool, attributes: Attributes) -> str:
        """Create the object, or agree with the one that is there. Never replace it."""
        key, condition = grant.target, grant.condition
        if not condition and (identity := await self._store.write(key, body, attributes, ABSENT)):
            return identity
        existing = await self._store.stat(key)
        if condition and (existing is None or existing.identity != condition.identity):
            raise Refusal(Code.PRECONDITION_FAILED)
        if existing is None:
            raise BackendError("the store refused to create a key that it does not hold")
        if await self._store.copy([Copy(key, key, body.sha256)]) != [Copied.PRESENT]:
            raise Refusal(Code.ARTIFACT_IMMUTABLE)
        return existing.identity

    async def _announced(self, key: str, change: Awaitable[str | None]) -> str | None:
        """Tells `public` of a write to a head or a ledger, whatever its outcome."""
        identity = None
        try:
            identity = await change
            return identity
        finally:
            if address := site_decided_by(key):
                await self._stamps.renew(address, identity)
            elif site := LEDGER.parse(key):
                await self._stamps.renew(Address(*site))

    async def _list(self, grant: Grant, limit: int, after: str) -> Response:
        keys = await self._store.keys(grant.target, limit + 1, after)
        return _json({"keys": keys[:limit], "truncated": len(keys) > limit})

    async def _signed_body(self, grant: Grant, scope: Scope, receive: Receive) -> bytes:
        with self._uploads.admit(grant.target, scope, receive, MAX_COPY_BODY_BYTES) as chunks:
            body = b"".join([chunk async for chunk in chunks])
        if hashlib.sha256(body).hexdigest() != grant.sha256:
            raise Refusal(Code.DIGEST_MISMATCH)
        return body

    async def _collect(self, grant: Grant, scope: Scope, receive: Receive) -> Response:
        key8, order = grant.target.split("/")[1], await self._signed_body(grant, scope, receive)
        return response_with(
            200, b"application/json", await self._collector.run(key8, order), NO_STORE
        )

    async def _copy(self, grant: Grant, scope: Scope, receive: Receive) -> Response:
        copies = decode_copies(await self._signed_body(grant, scope, receive), grant.target)
        outcomes = await self._store.copy(copies)
        if Copied.CONFLICT in outcomes:
            raise Refusal(Code.ARTIFACT_IMMUTABLE)
        pairs = zip(copies, outcomes, strict=True)
        return _json({"missing": [copy.target for copy, end in pairs if end is Copied.MISSING]})


def parse_query(raw: bytes) -> Query:
    text = raw.decode(errors="surrogateescape")
    pairs = parse_qsl(text, keep_blank_values=True, errors="surrogateescape")
    return dict(reversed(pairs))  # the first of a repeated name counts, as in the Worker


def _span_of(scope: Scope) -> range | None:
    wanted = _RANGE.fullmatch(dict(scope["headers"]).get(b"range", b""))
    return (wanted and range(int(wanted[1]), int(wanted[2]) + 1)) or None


def _describe(info: Info) -> Headers:
    identity = info.identity.encode()
    content_type, metadata = info.attributes
    return [
        (b"content-type", content_type.encode()),
        (b"etag", identity),
        (b"x-object-etag", identity),
        *_READ_HEADERS,
        *((f"x-meta-{name}".encode(), value.encode()) for name, value in metadata.items()),
    ]


def _json(value: object) -> Response:
    return response_with(200, b"application/json", json.dumps(value).encode(), NO_STORE)
