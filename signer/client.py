"""An API server reaches the gateway's storage through this client.

A read returns the object, or None only when the gateway itself said `not_found`. A write ends in
one of three ways: it returns (written), raises `Refusal` (not written), or raises
`OutcomeUnknown`. Nothing is retried here, because only the caller can settle an unknown write.
"""

import hashlib
import json
from collections.abc import AsyncGenerator, AsyncIterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import httpx

from signer.copies import MAX_COPIES, Copy
from signer.errors import BadIdentity, Code, OutcomeUnknown, Refusal, Unavailable
from signer.grants import ABSENT, IDENTITY, MAX_LIST_KEYS, MAX_OBJECT_BYTES, Condition, Grant
from signer.signing import Signer

_OCTETS = "application/octet-stream"
_REFUSALS = {(code.status, code.text): code for code in Code if code.status != 502}
_MAX_JSON_BYTES = 4 * 2**20
_COLLECT_SECONDS = 3600

_Body = bytes | AsyncIterable[bytes]
_Reply = tuple[httpx.Headers, bytes | None]  # A body that is too long is None.


@dataclass(frozen=True, slots=True)
class StoredObject:
    body: bytes
    identity: str
    content_type: str
    metadata: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Written:
    identity: str | None  # None unless the reply had a strong one; the Worker sends none


class StorageClient:
    def __init__(
        self,
        url: str,
        signer: Signer,
        *,
        transport: httpx.AsyncBaseTransport | None = None,
        timeout: float = 60,
        max_connections: int = 32,
    ) -> None:
        self._url = url.rstrip("/")
        self._signer = signer
        # A bare transport, because `httpx.AsyncClient` logs each URL with its signature.
        self._transport = transport or httpx.AsyncHTTPTransport(
            **pool_options(url, max_connections)
        )
        self._timeout = httpx.Timeout(timeout, connect=10).as_dict()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.aclose()

    async def get(self, key: str, *, max_bytes: int = MAX_OBJECT_BYTES) -> StoredObject | None:
        """Returns the object, or None. One over `max_bytes` is refused as `too_large`."""
        if (found := await self._get(key, max_bytes)) is None:
            return None
        headers, body = found
        if (identity := _identity(headers)) is None:
            raise BadIdentity(f"GET {key}: x-object-etag is missing, weak or malformed")
        if body is None:
            raise Refusal(Code.TOO_LARGE)
        metadata = {
            name.removeprefix("x-meta-"): value
            for name, value in headers.items()
            if name.startswith("x-meta-")
        }
        return StoredObject(body, identity, headers.get("content-type", _OCTETS), metadata)

    async def get_range(self, key: str, start: int, stop: int) -> bytes | None:
        """Returns the bytes from `start` up to `stop`, or to the end if that comes first."""
        wanted = f"{start}-{stop - 1}"
        if (found := await self._get(key, stop - start, {"range": f"bytes={wanted}"})) is None:
            return None
        headers, body = found
        if body is None or not headers.get("content-range", "").startswith(f"bytes {start}-"):
            raise Unavailable(f"GET {key}: the reply is not the range {wanted}")
        return body

    async def put(
        self,
        key: str,
        body: bytes,
        *,
        condition: Condition | None = None,
        content_type: str = _OCTETS,
        metadata: Mapping[str, str] | None = None,
    ) -> Written:
        size = memoryview(body).nbytes  # This rejects text, whose length is not in bytes.
        sha256 = hashlib.sha256(body).hexdigest() if condition else ""
        grant = Grant("PUT", key, self._signer.expiry(), size, condition, sha256)
        headers = {f"x-meta-{name}": value for name, value in (metadata or {}).items()}
        return await self._write(grant, body, headers | {"content-type": content_type})

    async def create_from_stream(
        self, key: str, chunks: AsyncIterable[bytes], *, size: int, sha256: str, content_type: str
    ) -> Written:
        """Writes an absent key. Bytes of another size or digest are refused."""
        grant = Grant("PUT", key, self._signer.expiry(), size, ABSENT, sha256)
        return await self._write(grant, chunks, {"content-type": content_type})

    async def delete(self, key: str) -> None:
        await self._send("DELETE", Grant("DELETE", key, self._signer.expiry()))

    async def keys(
        self, prefix: str, after: str = "", at_once: int | None = None
    ) -> AsyncGenerator[str]:
        """Yields every key that starts with `prefix` and follows `after`, in order."""
        async for page in self._pages(prefix, after, at_once or MAX_LIST_KEYS):
            for key in page["keys"]:
                yield key

    async def sizes(self, prefix: str, after: str = "") -> AsyncGenerator[tuple[str, int]]:
        """Yields what `keys` does, with each object's size. The Worker does not tell these."""
        async for page in self._pages(prefix, after, MAX_LIST_KEYS, sizes="true"):
            if len(page.get("sizes", ())) != len(page["keys"]):
                raise Unavailable(f"LIST {prefix}: the reply has no sizes")
            for entry in zip(page["keys"], page["sizes"], strict=True):
                yield entry

    async def _pages(self, prefix: str, after: str, limit: int, **more: str) -> AsyncGenerator[Any]:
        after, truncated = after if after > prefix else "", True
        while truncated:
            grant = Grant("LIST", prefix, self._signer.expiry())
            query = {"limit": str(min(limit, MAX_LIST_KEYS)), "after": after, **more}
            match page := _json((await self._send("GET", grant, query=query))[1]):
                case {"keys": [], "truncated": False}:
                    return
                # The Worker ignores `after`, and would repeat its first page for ever.
                case {"keys": [*_, last] as keys, "truncated": bool(truncated)} if _in_order(
                    after, *keys
                ):
                    after = last
                case _:
                    raise Unavailable(f"LIST {prefix}: the reply is not the next page of keys")
            yield page

    async def copy(self, prefix: str, copies: Sequence[Copy]) -> list[str]:
        """Copies artifact objects under `s/<key8>/`. Returns the targets that are still absent."""
        missing: list[str] = []
        for start in range(0, len(copies), MAX_COPIES):
            batch = json.dumps(copies[start : start + MAX_COPIES], ensure_ascii=False).encode()
            match _json(await self._post("COPY", prefix, batch)):
                case {"missing": list(targets)}:
                    missing += targets
                case _:
                    raise OutcomeUnknown(f"COPY {prefix}: the reply is malformed")
        return missing

    async def collect(self, key8: str, order: bytes) -> bytes:
        """Removes what no kept version needs. The order and the returned report are JSON."""
        return await self._post("COLLECT", f"pack/{key8}/", order)

    async def _get(
        self, key: str, max_bytes: int, headers: Mapping[str, str] | None = None
    ) -> _Reply | None:
        try:
            grant = Grant("GET", key, self._signer.expiry())
            return await self._send("GET", grant, None, headers, max_bytes=max_bytes)
        except Refusal as refusal:
            if refusal.code is Code.NOT_FOUND:
                return None
            raise

    async def _post(self, action: str, prefix: str, body: bytes) -> bytes:
        sha256 = hashlib.sha256(body).hexdigest()
        grant = Grant(action, prefix, self._signer.expiry(), sha256=sha256)
        if (reply := (await self._send("POST", grant, body))[1]) is None:
            raise OutcomeUnknown(f"{action} {prefix}: the reply is too long")
        return reply

    async def _write(self, grant: Grant, body: _Body, headers: Mapping[str, str]) -> Written:
        reply_headers, _ = await self._send("PUT", grant, body, headers)
        return Written(_identity(reply_headers))

    async def _send(
        self,
        method: str,
        grant: Grant,
        body: _Body | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        query: Mapping[str, str | int] | None = None,
        max_bytes: int = _MAX_JSON_BYTES,
    ) -> _Reply:
        """Returns the headers and body of a success. Any other answer raises."""
        failure = Unavailable if method == "GET" else OutcomeUnknown
        what = f"{grant.action} {grant.target}"
        url = self._url + self._signer.sign(grant, **(query or {}))
        fields = httpx.Headers(headers, encoding="utf-8")
        timeout = self._timeout | ({"read": _COLLECT_SECONDS} if grant.action == "COLLECT" else {})
        request = httpx.Request(
            method, url, content=body, headers=fields, extensions={"timeout": timeout}
        )
        try:
            async with aclosing(await self._transport.handle_async_request(request)) as reply:
                if reply.status_code in (200, 206):
                    return reply.headers, await _read(reply, max_bytes)
                complaint = _json(await _read(reply, _MAX_JSON_BYTES))
        except httpx.ConnectError as error:  # Its message never has the signed URL.
            raise failure(f"{what}: cannot connect to {request.url.host}: {error}") from None
        # Under uvloop, anyio raises AttributeError for a connection that is reset as it opens.
        except (httpx.HTTPError, AttributeError) as error:
            raise failure(f"{what}: {type(error).__name__}") from None
        # Only the gateway's own codes count, since an intermediary's 404 or 412 proves nothing.
        match complaint:
            case {"error": str(text)} if code := _REFUSALS.get((reply.status_code, text)):
                raise Refusal(code)
        raise failure(f"{what}: the gateway answered {reply.status_code}")


def pool_options(url: str, max_connections: int) -> dict[str, Any]:
    return {
        # Idle connections are dropped early: if the server closed one, a write's fate is unknown.
        "limits": httpx.Limits(max_connections=max_connections, keepalive_expiry=2),
        # Loading the certificates is slow, and a client of plain HTTP never uses them.
        "verify": httpx.URL(url).scheme != "http",
    }


async def _read(response: httpx.Response, max_bytes: int) -> bytes | None:
    """Returns the body, or None as soon as it passes `max_bytes`."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > max_bytes:
            return None
    return bytes(body)


def _identity(headers: httpx.Headers) -> str | None:
    # `ETag` is never used, because an intermediary may weaken or drop it.
    identity: str = headers.get("x-object-etag", "")
    return identity if IDENTITY.fullmatch(identity) else None


def _json(body: bytes | None) -> object:
    try:
        return json.loads(body or b"")
    except (ValueError, RecursionError):
        return None


def _in_order(*keys: Any) -> bool:
    return all(isinstance(key, str) and key > before for before, key in pairwise(keys))
