"""Answers visitors' plain requests without the cost of ASGI.

A plain request is exactly one whole HTTP/1.1 GET or HEAD, with no body, on a connection that stays
open. Everything else is left to uvicorn's parser and the app.

No serving rule lives here. The answer comes from the same functions that the app calls. If it has a
lease, its bytes are kept as a replay, and sent again to requests that have the same key.
"""

import re
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache
from http import HTTPStatus
from itertools import groupby
from typing import Any

import httptools

from gateway.conditions import wanted_span
from gateway.public.cache import CacheStats
from gateway.public.request import DECIDING_HEADERS, essence
from gateway.public.response import span_headers
from gateway.server.telemetry.events import RequestEvent
from gateway.web import Header, Headers, Lease, Response

MAX_BYTES = 4096

# This is the method and the path, with a `?` if there is a query, and the essence of the headers.
# It has neither the query's text, nor the language, nor the value of `Range`.
Key = tuple[bytes, bytes]

# What is under `/o/` is nearly always for the proxy, so it goes to the app without delay.
_REQUEST_LINE = re.compile(rb"((?:GET|HEAD) /(?!o/)[!$->@-~]*+\??)([!$-~]*+) HTTP/1\.1\r(?=\n)")
_FRAMING = (b"content-length", b"transfer-encoding", b"expect", b"upgrade", b"proxy-connection")
# No replay depends on the values of these, so they are read only when an answer is decided.
_READ_LATE = {b"range", b"accept-language"}
_RANGE = re.compile(rb"\n[Rr](?i:ange):([^\r]*)")
_LANGUAGE = re.compile(rb"\n[Aa](?i:ccept-language):([^\r]*)")
_END = b"\r"  # This is the empty line, as `_LINES` finds it.
_NOT_PLAIN = 0  # No header line may hold this byte.
_MAX_KNOWN_LINES = 8192
_MAX_KNOWN_LINE_BYTES = 200


def _line_finder() -> re.Pattern[bytes]:
    """Finds the empty line, the deciding headers, and any that make a request not plain."""
    starts = [name + b":" for name in sorted({*DECIDING_HEADERS, *_FRAMING} - _READ_LATE)]
    starts.append(rb"connection:(?! keep-alive\r)")
    # With each first letter as a set of its two cases, the engine passes over most lines at once.
    groups = groupby(sorted(starts), key=lambda start: start[:1])
    branches = b"|".join(
        b"[%s%s](?i:%s)" % (first, first.upper(), b"|".join(start[1:] for start in group))
        for first, group in groups
    )
    return re.compile(rb"\n((?:%s|\r).*|[Rr](?i:ange):)" % branches)


_LINES = _line_finder()


@lru_cache(maxsize=512)
def _header(line: bytes) -> Header:
    name, _, value = line.partition(b":")
    name = name.lower()
    return name, essence(name, value.strip(b" \t\r"))


class _Shares(dict[bytes, bytes]):
    """What each line adds to a key. Most lines are the same for many visitors."""

    def __missing__(self, line: bytes) -> bytes:
        name, value = _header(line)
        # No share is empty, so a request that repeats a header has a key of its own.
        share = b"%s:%s\n" % (name, value) if name in DECIDING_HEADERS else bytes([_NOT_PLAIN])
        share = _END if line == _END else share
        if len(self) == _MAX_KNOWN_LINES:
            self.clear()
        if len(line) <= _MAX_KNOWN_LINE_BYTES:
            self[line] = share
        return share


class Recogniser:
    """Finds the lines that matter with one search, and has the real parser check the syntax."""

    def __init__(self) -> None:
        self._parser = httptools.HttpRequestParser(None)
        self._share_of = _Shares().__getitem__

    def read(self, data: bytes) -> tuple[Key, bytes, list[bytes]] | None:
        """The key, the query and the header lines of a plain request."""
        if len(data) > MAX_BYTES or not (start := _REQUEST_LINE.match(data)):
            return None
        lines = _LINES.findall(data)
        shares = b"".join(map(self._share_of, lines))
        # If the only empty line is at the end and no header announces a body, the parser is left
        # between two requests, ready for the next connection's.
        is_whole = data[-4:] == b"\r\n\r\n" and _END[0] not in shares[:-1]
        if not is_whole or _NOT_PLAIN in shares:
            return None
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self._parser = httptools.HttpRequestParser(None)
            return None
        return (start[1], shares), start[2], lines


def request_of(
    data: bytes, key: Key, query: bytes, lines: list[bytes]
) -> tuple[str, bytes, bytes, dict[bytes, bytes]] | None:
    """The method, path, query and deciding headers. None if `Host` is missing or a name repeats."""
    headers = dict(map(_header, lines))
    if len(headers) < len(lines) or b"host" not in headers:
        return None
    if b"range" in headers:
        headers[b"range"] = _range_of(data)
    if languages := _LANGUAGE.findall(data):
        headers[b"accept-language"] = b", ".join([each.strip(b" \t") for each in languages])
    method, _, path = key[0].removesuffix(b"?").partition(b" ")
    return "GET" if method == b"GET" else "HEAD", path, query, headers


def _range_of(data: bytes) -> bytes:
    line = _RANGE.search(data)
    return line[1].strip(b" \t") if line else b""


# A body up to this size is joined to its head, since one buffer is quicker to send than two. A
# larger one is shared with the app's own cache.
_JOINED_BYTES = 16 * 1024
_REPLAY_BYTES = 900
# A busy response is decided anew this often, so that the app's caches see that it is in use.
_REPLAY_SECONDS = 5
_MAX_SEEN = 30_000
_STATUS_LINES = {
    status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus
}


def head_of(status: int, headers: Headers) -> bytes:
    """The status line and the headers, as uvicorn would write them."""
    return (_STATUS_LINES.get(status) or b"HTTP/1.1 %d \r\n" % status) + _lines_of(headers)


def _lines_of(headers: Headers) -> bytes:
    return b"\r\n".join(map(b": ".join, headers)) + b"\r\n\r\n"


class Replay:
    """One response, to be sent as `wire` and then `body`.

    A 206 is kept with its whole file and without its last headers, so that it serves any span.
    """

    __slots__ = (
        *("body", "cache_entry", "ends_at", "event", "is_partial", "lease", "until", "weight"),
        "wire",
    )

    def __init__(
        self, head: bytes, body: Any, reply: Response, lease: Lease, event: RequestEvent
    ) -> None:
        self.is_partial = reply.status == 206
        if self.is_partial:
            head, body = head.removesuffix(_lines_of(reply.headers[-2:])), body.obj
        is_joined = len(body) <= _JOINED_BYTES and not self.is_partial
        self.wire: bytes = head + body if is_joined else head
        self.body: bytes = b"" if is_joined else body
        self.cache_entry = None if is_joined else reply.cache_entry
        self.lease = lease
        self.event = event
        self.weight = _REPLAY_BYTES + len(head) + len(body)
        self.until = self.ends_at = float("-inf")

    def part(self, data: bytes) -> tuple[bytes, memoryview] | None:
        """The head and body of a 206 for this request, unless its range needs another status."""
        if not (span := wanted_span(_range_of(data), len(self.body))):
            return None
        head = self.wire + _lines_of(span_headers(span, len(self.body)))
        return head, memoryview(self.body)[span.start : span.stop]

    def redate(self, server_headers: Headers, age: int) -> None:
        """The server's own headers, which have the date, are followed by `Age`."""
        status, _, rest = self.wire.partition(b"\r\n")
        rest = rest.split(b"\r\n", len(server_headers) + 1)[-1]
        dated = [status, *map(b": ".join, server_headers), b"age: %d" % age, rest]
        self.wire, self.event.age = b"\r\n".join(dated), age


class Replays:
    """The oldest are dropped to stay within a number of bytes, and are soon made again if needed.

    A key is admitted only the second time that it is seen, so made-up paths displace nothing.
    """

    def __init__(self, budget: int, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._free = self._budget = budget
        self._replays = OrderedDict[Key, Replay]()
        self._seen: set[int] = set()
        self.stats = CacheStats(lambda: budget - self._free)

    def find(self, key: Key, server_headers: Headers) -> Replay | None:
        if (replay := self._replays.get(key)) is None:
            return None
        lease, now = replay.lease, self._clock()
        if now < replay.until and lease.stamps[lease.slot] == lease.stamp:
            return replay
        if now < replay.ends_at and (term := lease.renew(now)):
            age, replay.until = term
            replay.redate(server_headers, age)
            return replay
        self._drop(key)
        self._seen.add(hash(key))
        return None

    def admits(self, key: Key) -> bool:
        self.stats.misses += 1
        if (mark := hash(key)) in self._seen:
            return True
        if len(self._seen) >= _MAX_SEEN:
            self._seen.clear()
        self._seen.add(mark)
        return False

    def keep(self, key: Key, replay: Replay) -> None:
        replay.weight += 2 * (len(key[0]) + len(key[1]))
        if replay.weight <= self._budget // 4 and key not in self._replays:
            replay.ends_at = self._clock() + _REPLAY_SECONDS
            self._replays[key] = replay
            self._free -= replay.weight
            while self._free < 0:
                self._drop(next(iter(self._replays)))

    def _drop(self, key: Key) -> None:
        self._free += self._replays.pop(key).weight


def bare_response(status: int) -> bytes:
    """The answer to a request that never reached the app."""
    return _STATUS_LINES[status] + b"content-length: 0\r\nconnection: close\r\n\r\n"
