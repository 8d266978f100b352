"""The pieces of ASGI and HTTP that the public path and the proxy share."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Protocol
from urllib.parse import unquote_to_bytes

from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.site.traffic import Hit
from signer import Code

Network = IPv4Network | IPv6Network
Header = tuple[bytes, bytes]
Headers = list[Header]
Content = bytes | memoryview | AsyncIterator[bytes]

NO_SNIFF = (b"x-content-type-options", b"nosniff")
NO_STORE = (b"cache-control", b"no-store")

HEALTH_CHECKS = (b"/healthz", b"/readyz")

SMALL_BODY_BYTES = 64 * 1024  # The server buffers this much for any connection anyway.
CHUNK_BYTES = 256 * 1024

# A stream awaits this before it reads a chunk, and is told how many bytes it may then hold. That
# is a multiple of `CHUNK_BYTES`, or 0 if the client has left. It is an ASGI extension.
Room = Callable[[], Awaitable[int]]
ROOM_EXTENSION = "sitegate.room"

CACHE_ENTRY = "sitegate.cache_entry"  # Here a body's message holds the entry that it came from.
REFUSAL = "sitegate.refusal"  # Here a request's scope holds the error code that it was given.
HIT = "sitegate.hit"  # Here it holds what its answer counts as in a site's traffic.

# A request's peer, and header lines that include any `X-Forwarded-For` and `Cookie`. The lines are
# left unparsed because few answers need them.
Sender = tuple[tuple[str, int] | None, bytes]

_PERCENT = ord("%")  # As a number, it is found several times as fast.
_FORWARDED_FOR = re.compile(rb"\nx-forwarded-for:([^\r\n]*)", re.IGNORECASE)
_RANGE = re.compile(rb"bytes=([0-9]{0,30})-([0-9]{0,30})", re.IGNORECASE)


class Lease(Protocol):
    """Permission for the server to replay a response while its head is still current.

    It lapses as soon as `stamps[slot]` is not `stamp`.
    """

    stamps: memoryview
    slot: int
    stamp: int

    def renew(self, now: float) -> tuple[int, float] | None:
        """Returns the `Age` to send and the time until which it is right, or None if over."""


@dataclass(slots=True)
class Response:
    status: int
    headers: Headers  # Even a stream has `content-length`, so that a cut body shows.
    content: Content = b""
    cache_entry: object = None  # While a cache keeps this, sending `content` costs no memory.
    lease: Lease | None = None
    refusal: str | None = None
    may_replay_to: Callable[[Sender], bool] | None = None  # None if anyone may have a replay.
    hit: Hit | None = None
    # Given another raw path, returns it as a path in the site if it gets this same 404.
    also_misses: Callable[[bytes], str | None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[REFUSAL], scope[HIT] = self.refusal, self.hit
        content = b"" if scope["method"] == "HEAD" else self.content
        await send({"type": "http.response.start", "status": self.status, "headers": self.headers})
        if not isinstance(content, bytes | memoryview):
            await _stream(content, receive, send)
            return
        await send({"type": "http.response.body", "body": content, CACHE_ENTRY: self.cache_entry})


def room_of(scope: Scope) -> Room | None:
    room: Room | None = scope.get("extensions", {}).get(ROOM_EXTENSION, {}).get("wait")
    return room


async def _stream(chunks: AsyncIterator[bytes], receive: Receive, send: Send) -> None:
    """Sends the chunks. Starlette's streaming response would keep the last alive if cancelled."""

    async def until_the_client_leaves() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    left = asyncio.create_task(until_the_client_leaves())
    try:
        async for chunk in chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            del chunk  # The next one may have to wait for room.
            await asyncio.sleep(0)  # The other task must run, even if the chunks never wait.
            if left.done():
                return
        await send({"type": "http.response.body"})
    finally:
        left.cancel()


def replaying(messages: Sequence[Message], receive: Receive) -> Receive:
    """Returns a `receive` that starts with messages which have already been read."""
    unread = list(reversed(messages))

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again


def content_length(size: int) -> Header:
    return b"content-length", b"%d" % size


def response_with(status: int, content_type: bytes, body: bytes, *headers: Header) -> Response:
    described = [(b"content-type", content_type), content_length(len(body)), NO_SNIFF]
    return Response(status, [*described, *headers], body)


def refusal(code: Code, caching: Header = NO_STORE) -> Response:
    body = b'{"error":"%s"}' % code.text.encode()
    reply = response_with(code.status, b"application/json", body, caching)
    reply.refusal = code.text
    return reply


def wanted_span(header: bytes, size: int) -> range | None:
    """Returns what `Range` asks for, by RFC 9110. None is the whole file, and it may be empty."""
    if (match := _RANGE.fullmatch(header)) is None:
        return None
    first, last = match.groups()
    if not first:
        return range(max(0, size - int(last)), size) if last else None
    if not last:
        return range(int(first), size)
    start, end = int(first), int(last)
    return range(start, end + 1 if end < size else size) if start <= end else None


def entity_tags(header: bytes) -> list[bytes]:
    return [tag.strip() for tag in header.split(b",")]  # None of our own tags holds a comma.


def declared_length(scope: Scope) -> int | None:
    length = dict(scope["headers"]).get(b"content-length")
    return None if length is None else int(length.lstrip(b"0") or 0)  # int() limits its digits.


def sender_of(scope: Scope) -> Sender:
    headers = (each for each in scope["headers"] if each[0] in (b"x-forwarded-for", b"cookie"))
    return scope.get("client"), b"".join(b"\n%s:%s" % each for each in headers)


def forwarded_for(lines: bytes) -> str:
    return b",".join(_FORWARDED_FOR.findall(lines)).decode("latin-1")


def client_address(peer: str, forwarded_for: str, proxies: Sequence[Network]) -> str:
    """Returns the nearest hop that is no trusted proxy. Anything further left may be invented."""
    client = peer
    for hop in (peer, *reversed(forwarded_for.split(","))):
        try:
            address = ip_address(hop.strip())
        except ValueError:
            break
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        client = str(address)
        if not any(address in network for network in proxies):
            break
    return client


def decode_path(raw: bytes) -> str:
    """Decodes exactly once. Invalid UTF-8 becomes lone surrogates, which no key may hold."""
    return (unquote_to_bytes(raw) if _PERCENT in raw else raw).decode("utf-8", "surrogateescape")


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
