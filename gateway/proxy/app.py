"""Each request is verified in full, policy included, before any of its body is read."""

import hashlib
import json
import logging
from collections.abc import Awaitable, Mapping
from typing import Protocol, TypeVar
from urllib.parse import unquote_plus

from starlette.requests import empty_receive
from starlette.types import Receive, Scope, Send

from gateway.errors import BackendError, DiskFull
from gateway.proxy.uploads import Uploads, attributes_of
from gateway.site.keys import DOMAINS, HEAD, LEDGER, POINTER, Address, site_decided_by
from gateway.stamps import OF_DOMAINS, Stamps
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
    entity_tags,
    refusal,
    response_with,
    wanted_span,
)
from signer import ABSENT, Code, Condition, Copy, Grant, Refusal, Signer
from signer.copies import MAX_COPY_BODY_BYTES, decode_copies
from signer.grants import PREFIX_ROUTES
from signer.keys import AREAS, Writes
from signer.signing import Query

T = TypeVar("T")

REFUSAL_REASON = "sitegate.refusal_reason"  # in a refused request's scope: why
REPLY = "sitegate.reply"  # A server puts a reply from `reply_to` here for the app to stream.
ACTIONS_BY_PATH = {path.encode(): action for action, path in PREFIX_ROUTES.items()}

_READ_HEADERS = [
    (b"cache-control", b"no-store, no-transform"),
    NO_SNIFF,
    (b"content-security-policy", b"sandbox"),  # Stored HTML must not run on the sites' origin.
]
# The signature is the only credential, so any origin may present one.
_CORS = [
    (b"access-control-allow-origin", b"*"),
    (b"access-control-expose-headers", b"etag, x-object-etag, retry-after"),
]
_PREFLIGHT = [
    (b"access-control-allow-methods", b"PUT, GET, HEAD, DELETE"),
    (b"access-control-allow-headers", b"*"),
    (b"access-control-max-age", b"900"),
]

_PRESIGNED = tuple(f"{name}/" for name, area in AREAS.items() if area.presigned)
_HEADS = (HEAD.prefix(), POINTER.prefix())
_ANY_SIZE = 2**48  # Stands for a size that is not known yet. No object has even half of it.

log = logging.getLogger(__name__)


class Collector(Protocol):
    """What the proxy needs of garbage collection. Either method may raise `Refusal`."""

    async def admit(self, key: str, body: Spool) -> None:
        """Refuses a head or a pointer that names an artifact which has been collected."""

    async def run(self, key8: str, order: bytes) -> bytes: ...


class Proxy:
    def __init__(self, store: Store, signer: Signer, stamps: Stamps, collector: Collector) -> None:
        self._collector = collector
        self._store = store
        self._signer = signer
        self._stamps = stamps
        self._uploads = Uploads(store)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = scope.pop(REPLY, None) or await self.reply_to(scope, receive)
        await reply(scope, receive, send)

    async def reply_to(self, scope: Scope, receive: Receive = empty_receive) -> Response:
        """Returns the reply. A server may call this itself for a request that has no body."""
        # Most keys have no escapes but their slashes, and then skip the slower, general decoding.
        key = decode_path(scope["raw_path"].removeprefix(b"/o/").replace(b"%2F", b"/"))
        method, for_browsers = scope["method"], key.startswith(_PRESIGNED)
        try:
            if for_browsers and method == "OPTIONS":
                reply = Response(204, [*_PREFLIGHT])
            else:
                reply = await self._answer(key, scope, receive)
        except Refusal as refused:
            reply = refuse(scope, refused)
        except BackendError as error:
            log.error("%s %s: %s", method, key, error)
            reply = refuse(scope, store_failure(method, error))
        if for_browsers:
            reply.headers += _CORS
        return reply

    async def _answer(self, key: str, scope: Scope, receive: Receive) -> Response:
        method, query = scope["method"], parse_query(scope["query_string"])
        if (action := ACTIONS_BY_PATH.get(scope["raw_path"])) == "LIST":
            return await self._list(*self._signer.verify_list(method, query), "sizes" in query)
        if action:
            return await self._post(self._signer.verify_post(action, method, query), scope, receive)
        grant = self._signer.verify(method, key, query)
        if method == "GET":
            return await self._get(key, scope)
        if method == "HEAD":
            return await self._found(key, _present(await self._store.stat(key)))
        if method == "PUT":
            return await self._put(grant, query.get("sha256"), scope, receive)
        await self._narrowed(grant, scope)
        await self._announced(key, self._store.delete(key))
        return Response(200, [content_length(0), NO_STORE])

    async def _get(self, key: str, scope: Scope) -> Response:
        headers = dict(scope["headers"])
        if b"range" in headers and (part := await self._get_part(key, scope, headers)):
            return part
        stored = _present(await self._store.read(key))
        return await self._found(key, stored.info, stored.content)

    async def _get_part(
        self, key: str, scope: Scope, headers: Mapping[bytes, bytes]
    ) -> Response | None:
        """Returns None if the whole object is to be sent, which is a valid answer to any range."""
        wanted, if_range = headers[b"range"], headers.get(b"if-range")
        if (span := wanted_span(wanted, _ANY_SIZE)) is None:
            return None
        failure = None
        if span and span.start < _ANY_SIZE // 2 and if_range is None:
            # The range counts from the start, so it can be read without knowing the object's size.
            try:
                stored = _present(await self._store.read(key, span))
                return await self._found(key, stored.info, stored.content, span)
            except BackendError as error:
                failure = error  # A store also fails a read that starts past the end.
        info = _present(await self._store.stat(key))
        if if_range not in (None, info.identity.encode()):
            return None
        if not (span := wanted_span(wanted, info.size)):
            reason = f"the object has {info.size} bytes"
            reply = refuse(scope, Refusal(Code.RANGE_NOT_SATISFIABLE, reason))
            reply.headers.append((b"content-range", b"bytes */%d" % info.size))
            return reply
        if failure:
            raise failure
        stored = _present(await self._store.read(key, span))
        if stored.info.identity != info.identity:
            return None
        return await self._found(key, info, stored.content, span)

    async def _found(
        self, key: str, info: Info, content: Content = b"", span: range | None = None
    ) -> Response:
        # An API server that reads a head may acknowledge it, so visitors must get that head too.
        if key.startswith(_HEADS) and (address := site_decided_by(key)):
            await self._stamps.catch_up(address, info.identity)
        if span is None:
            return Response(200, [content_length(info.size), *_describe(info)], content)
        span = clamp(span, info.size)
        position = (b"content-range", b"bytes %d-%d/%d" % (span.start, span.stop - 1, info.size))
        return Response(206, [content_length(len(span)), position, *_describe(info)], content)

    async def _put(self, grant: Grant, sha: str | None, scope: Scope, receive: Receive) -> Response:
        """Stores a body. The query's digest counts even where it is not signed."""
        key, area = grant.target, grant.policy.area_of(grant.target)
        async with (
            self._uploads.admit(key, scope, receive, grant.max_bytes or 0) as chunks,
            self._store.spool(essential=area.essential) as body,
        ):
            async for chunk in chunks:
                await body.add(chunk)
            await body.finish()
            _check_digest(sha, body.sha256)
            condition = await self._narrowed(grant, scope)
            is_artifact = area.writes is Writes.SAME_BYTES and condition != ABSENT
            write = self._write_artifact if is_artifact else self._write
            if (identity := await write(key, body, attributes_of(scope), condition)) is None:
                fault = "exists" if condition == ABSENT else "is absent, or has another etag"
                raise Refusal(Code.PRECONDITION_FAILED, f"the key {fault}")
        return Response(200, [content_length(0), NO_STORE, *_identities(identity)])

    async def _narrowed(self, grant: Grant, scope: Scope) -> Condition | None:
        """Returns the signed condition, narrowed by any `If-Match` and `If-None-Match` headers.

        The headers are checked against one state of the key, and that state becomes the condition.
        """
        wanted, unwanted = _tags(scope, b"if-match"), _tags(scope, b"if-none-match")
        if not (wanted or unwanted):
            return grant.condition
        if (condition := grant.condition) is None:
            info = await self._store.stat(grant.target)
            condition = Condition(info.identity if info else None)
        matching = {b"*", condition.identity.encode()} if condition.identity else set()
        if wanted and matching.isdisjoint(wanted):
            raise Refusal(Code.PRECONDITION_FAILED, "the If-Match header does not hold")
        if any(tag.removeprefix(b"W/") in matching for tag in unwanted):
            raise Refusal(Code.PRECONDITION_FAILED, "the If-None-Match header does not hold")
        return condition

    async def _write(
        self, key: str, body: Spool, attributes: Attributes, condition: Condition | None
    ) -> str | None:
        """Returns the object's new identity, or None if the condition does not hold."""
        if site_decided_by(key):
            await self._collector.admit(key, body)
        return await self._announced(key, self._store.write(key, body, attributes, condition))

    async def _write_artifact(
        self, key: str, body: Spool, attributes: Attributes, condition: Condition | None
    ) -> str | None:
        """Does what `_write` does, but agrees with an object that is there, never replacing it."""
        failure = BackendError("the store refused to create an object that it does not hold whole")
        if condition is None:
            try:
                if identity := await self._store.write(key, body, attributes, ABSENT):
                    return identity
            except BackendError as error:
                failure = error  # The object may be there all the same, and that is enough.
        existing = await self._store.stat(key)
        if condition and (existing is None or existing.identity != condition.identity):
            return None
        if existing is None:
            raise failure
        (outcome,) = await self._store.copy([Copy(key, key, body.sha256)])
        if outcome is Copied.CONFLICT:
            raise Refusal(Code.ARTIFACT_IMMUTABLE, "the key already holds other bytes")
        if outcome is Copied.MISSING:
            raise failure
        return existing.identity

    async def _announced(self, key: str, change: Awaitable[str | None]) -> str | None:
        """Tells the public path of a write to a record that it caches. A failed one may apply."""
        identity = None
        try:
            identity = await change
            return identity
        finally:
            if address := site_decided_by(key):
                await self._stamps.renew(address, identity)
            elif site := LEDGER.parse(key):
                await self._stamps.renew(Address(*site))
            elif key == DOMAINS:
                await self._stamps.renew(OF_DOMAINS)

    async def _list(self, grant: Grant, limit: int, after: str, with_sizes: bool) -> Response:
        if not with_sizes:
            keys = await self._store.keys(grant.target, limit + 1, after)
            return _json({"keys": keys[:limit], "truncated": len(keys) > limit})
        entries = await self._store.entries(grant.target, limit + 1, after)
        page = {"keys": [it.key for it in entries[:limit]], "truncated": len(entries) > limit}
        return _json(page | {"sizes": [it.size for it in entries[:limit]]})

    async def _post(self, grant: Grant, scope: Scope, receive: Receive) -> Response:
        async with self._uploads.admit(grant.target, scope, receive, MAX_COPY_BODY_BYTES) as chunks:
            body = b"".join([chunk async for chunk in chunks])
        _check_digest(grant.sha256, hashlib.sha256(body).hexdigest())
        if grant.action == "COLLECT":
            report = await self._collector.run(grant.target.split("/")[1], body)
            return response_with(200, b"application/json", report, NO_STORE)
        copies = decode_copies(body, grant.target)
        outcomes = await self._store.copy(copies)
        if Copied.CONFLICT in outcomes:
            raise Refusal(Code.ARTIFACT_IMMUTABLE, "a target already holds other bytes")
        pairs = zip(copies, outcomes, strict=True)
        return _json({"missing": [copy.target for copy, end in pairs if end is Copied.MISSING]})


async def no_such_route(scope: Scope, receive: Receive, send: Send) -> None:
    """Refuses a request. A signed one never gets `not_found`, which would mean an absent key."""
    code = Code.INVALID_KEY if "sig" in parse_query(scope["query_string"]) else Code.NOT_FOUND
    refused = Refusal(code, "there is no such route: check the objects URL")
    await refuse(scope, refused)(scope, receive, send)


def refuse(scope: Scope, refused: Refusal) -> Response:
    scope[REFUSAL_REASON] = refused.reason or refused.code.text.replace("_", " ")
    reply = refusal(refused.code)
    if refused.code is Code.BUSY:
        reply.headers.append((b"retry-after", b"1"))
    return reply


def store_failure(method: str, cause: BackendError | str) -> Refusal:
    code = Code.PUT_FAILED if method == "PUT" else Code.STORE_FAILED
    return Refusal(Code.DISK_FULL if isinstance(cause, DiskFull) else code, str(cause))


def parse_query(raw: bytes) -> Query:
    """Parses a query. Unlike `parse_qsl`, it decodes only the few pairs that have an escape."""
    query = {}
    # The first of a repeated name counts, as in the Worker.
    for pair in reversed(raw.decode(errors="surrogateescape").split("&")):
        name, _, value = pair.partition("=")
        if "%" in pair or "+" in pair:
            name, value = (unquote_plus(each, errors="surrogateescape") for each in (name, value))
        query[name] = value
    return query


def _tags(scope: Scope, name: bytes) -> list[bytes]:
    return [tag for each, value in scope["headers"] if each == name for tag in entity_tags(value)]


def _present(found: T | None) -> T:
    if found is None:
        raise Refusal(Code.NOT_FOUND, "there is no such key")
    return found


def _check_digest(wanted: str | None, sha256: str) -> None:
    if wanted and wanted != sha256:
        raise Refusal(Code.DIGEST_MISMATCH, f"the body's SHA-256 is {sha256}, not the given one")


def _identities(identity: str) -> Headers:
    return [(b"etag", identity.encode()), (b"x-object-etag", identity.encode())]


def _describe(info: Info) -> Headers:
    content_type, metadata = info.attributes
    own = [(f"x-meta-{name}".encode(), value.encode()) for name, value in metadata.items()]
    media = (b"content-type", content_type.encode())
    return [media, *_identities(info.identity), *_READ_HEADERS, *own]


def _json(value: object) -> Response:
    return response_with(200, b"application/json", json.dumps(value).encode(), NO_STORE)
