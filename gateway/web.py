"""The few ASGI pieces that the gateway's two faces share."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import unquote_to_bytes

from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Receive, Scope, Send

from signer import Code

Headers = list[tuple[bytes, bytes]]
Content = bytes | memoryview | AsyncIterator[bytes]

NO_SNIFF = (b"x-content-type-options", b"nosniff")
NO_STORE = (b"cache-control", b"no-store")

SMALL_BODY_BYTES = 64 * 1024  # what the server buffers for any connection anyway

# An ASGI extension. A server that has it is told which responses it may repeat without the app.
REPLAY_EXTENSION = "sitegate.replay"
CACHE_ENTRY = "sitegate.cache_entry"  # where a body's message holds the entry that it came from
REFUSAL = "sitegate.refusal"  # where a request's scope holds the error code that it was given


class Lease(Protocol):
    """Leave to repeat a response. It lapses as soon as `stamps[slot]` is not `stamp`."""

    stamps: memoryview
    slot: int
    stamp: int

    def renew(self, now: float) -> tuple[int, float] | None:
        """The `Age` to send and the time until which it is right, or None if the lease is over."""


@dataclass(slots=True)
class Response:
    status: int
    headers: Headers  # with `content-length`, also for a stream, so that a cut body shows
    content: Content = b""
    cache_entry: object = None  # while a cache keeps this, sending `content` costs no memory
    lease: Lease | None = None
    refusal: str | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[REFUSAL] = self.refusal
        content = b"" if scope["method"] == "HEAD" else self.content
        await send({"type": "http.response.start", "status": self.status, "headers": self.headers})
        if not isinstance(content, bytes | memoryview):
            await _stream(content, receive, send)
            return
        await send({"type": "http.response.body", "body": content, CACHE_ENTRY: self.cache_entry})
        if self.lease and (replay := scope.get("extensions", {}).get(REPLAY_EXTENSION)):
            replay["offer"](self, content, self.lease)


async def _stream(chunks: AsyncIterator[bytes], receive: Receive, send: Send) -> None:
    """Starlette's own cancels its stream, and the cancellation keeps the last chunk in a cycle."""

    async def until_the_client_leaves() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    left = asyncio.create_task(until_the_client_leaves())
    try:
        async for chunk in chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await asyncio.sleep(0)  # The other task must run, even if the chunks never wait.
            if left.done():
                return
        await send({"type": "http.response.body"})
    finally:
        left.cancel()


def content_length(size: int) -> tuple[bytes, bytes]:
    return b"content-length", b"%d" % size


def response_with(
    status: int, content_type: bytes, body: bytes, *headers: tuple[bytes, bytes]
) -> Response:
    described = [(b"content-type", content_type), content_length(len(body)), NO_SNIFF]
    return Response(status, [*described, *headers], body)


def refusal(code: Code, caching: tuple[bytes, bytes] = NO_STORE) -> Response:
    body = b'{"error":"%s"}' % code.text.encode()
    reply = response_with(code.status, b"application/json", body, caching)
    reply.refusal = code.text
    return reply


def declared_length(scope: Scope) -> int | None:
    length = dict(scope["headers"]).get(b"content-length")
    return None if length is None else int(length.lstrip(b"0") or 0)  # int() caps its digits


def decode_path(raw: bytes) -> str:
    """Decode exactly once. Invalid UTF-8 becomes lone surrogates, which no key may hold."""
    return unquote_to_bytes(raw).decode(errors="surrogateescape")


class RawRoute(BaseRoute):
    """Routes on the path as it was sent, where Starlette's own routes see it decoded."""

    def __init__(self, pattern: bytes, app: ASGIApp) -> None:
        self._pattern = re.compile(pattern)
        self._app = app

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        found = scope["type"] == "http" and self._pattern.match(scope["raw_path"])
        return Match.FULL if found else Match.NONE, {}

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)
