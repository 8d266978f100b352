"""Repeats the app's responses to plain requests, without the cost of ASGI.

This is no HTTP parser. It accepts a strict subset of what the real one does, and leaves it all the
rest: exactly one whole HTTP/1.1 GET or HEAD, with no body, on a connection that stays open.

No serving rule lives here. The app says which responses may be repeated, and its lease says for
how long and with which `Age`.
"""

import re
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache, partial
from http import HTTPStatus

from gateway.public.cache import CacheStats
from gateway.public.response import DECIDING_HEADERS
from gateway.server.telemetry.events import RequestEvent
from gateway.web import Headers, Lease, Response

MAX_BYTES = 4096

Key = tuple[bytes, bytes]  # the method and path, and the header lines that decide the answer

_REQUEST_LINE = re.compile(rb"((?:GET|HEAD) /[!$->@-~]*+)(?:\?[!$-~]*+)? HTTP/1\.1\r\n")
_HEADER_LINE = re.compile(rb"([-0-9A-Za-z_]++):([\t -~\x80-\xff]*+)")
_FRAMING = (b"content-length", b"transfer-encoding", b"expect", b"upgrade", b"proxy-connection")
_NOT_PLAIN = 0  # a byte that no header line holds


def key_of(data: bytes) -> Key | None:
    """What the answer depends on. The query is no part of it, so queries cannot fill the cache."""
    if len(data) <= MAX_BYTES and (line := _REQUEST_LINE.match(data)):
        deciding = _deciding_lines(data[line.end() :])
        if deciding is not None:
            return line[1], deciding
    return None


def host_of(key: Key) -> bytes:
    return (b"\n" + key[1]).partition(b"\nhost:")[2].partition(b"\n")[0]


@lru_cache(maxsize=256)  # a browser sends the same headers for one file after another
def _deciding_lines(headers: bytes) -> bytes | None:
    deciding = b"".join(map(_share_of_key, headers[:-4].split(b"\r\n")))
    return deciding if headers.endswith(b"\r\n\r\n") and _NOT_PLAIN not in deciding else None


@lru_cache(maxsize=1024)  # and most lines are the same for every visitor
def _share_of_key(line: bytes) -> bytes:
    header = _HEADER_LINE.fullmatch(line)
    if header is None or (name := header[1].lower()) in _FRAMING:
        return bytes([_NOT_PLAIN])
    if name == b"connection" and header[2].strip().lower() != b"keep-alive":
        return bytes([_NOT_PLAIN])
    return b"%s:%s\n" % (name, header[2]) if name in DECIDING_HEADERS else b""


# A body up to this size is joined to its head: one buffer is quicker to send than two. A larger
# one is shared with the app's own cache.
_JOINED_BYTES = 16 * 1024
_REPLAY_BYTES = 600
_KEY_BYTES = 400
_MAX_KEYS = 16  # for one response
_STATUS_LINES = {
    status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus
}

# A response's lease, header lines, status and size. The lines have its ETag, which fixes the body.
_Name = tuple[int, bytes, int, int]


class Replay:
    """One response, to be sent as `wire` and then `body`. Several keys may lead to it."""

    __slots__ = (
        "_dated",
        "age",
        "body",
        "cache_entry",
        "keys",
        "lease",
        "name",
        "status",
        "until",
        "weight",
        "wire",
    )

    def __init__(self, name: _Name, reply: Response, body: bytes, lease: Lease) -> None:
        joined = len(body) <= _JOINED_BYTES
        self.name = name
        self.keys: list[Key] = []
        self.status = reply.status
        self.lease = lease
        self.until = float("-inf")
        self.age = 0
        self.wire = b"%s\r\n%s" % (name[1], body if joined else b"")
        self.body = b"" if joined else body
        self.cache_entry = None if joined else reply.cache_entry
        self.weight = _REPLAY_BYTES + len(name[1]) + len(self.wire) + len(self.body)
        self._dated = 0  # how much of `wire` is written anew each second

    def date(self, server_lines: bytes, age: int) -> None:
        start = b"%s%sage: %d\r\n" % (_STATUS_LINES[self.status], server_lines, age)
        self.wire = start + memoryview(self.wire)[self._dated :]
        self.age, self._dated = age, len(start)


class Replays:
    """Bounded in bytes. Not cachetools, whose bookkeeping would cost a hit more than its lookup.

    A replay counts as used when its lease is renewed, which for a busy one is every second.
    A client can make up any number of keys for one response, so those keys share the response, and
    displace only each other.
    """

    def __init__(self, budget: int, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._free = self._budget = budget
        self._by_key: dict[Key, tuple[Replay, RequestEvent]] = {}
        self._replays = OrderedDict[_Name, Replay]()
        self._server_headers: Headers = []
        self._server_lines = b""
        self.stats = CacheStats(lambda: budget - self._free)

    def find(self, key: Key, server_headers: Headers) -> tuple[Replay, RequestEvent] | None:
        found = self._by_key.get(key)
        if found is None:
            return None
        replay = found[0]
        lease, now = replay.lease, self._clock()
        if now < replay.until and lease.stamps[lease.slot] == lease.stamp:
            return found
        if term := lease.renew(now):
            age, replay.until = term
            if server_headers is not self._server_headers:  # replaced once a second, for the date
                self._server_headers, self._server_lines = server_headers, _lines(server_headers)
            replay.date(self._server_lines, age)
            self._replays.move_to_end(replay.name)
            return found
        self._drop(replay)
        return None

    def taker(self, key: Key) -> Callable[[Response, bytes, Lease], None]:
        """What the app calls to offer its answer to the request with this key."""
        return partial(self._keep, key)

    def _keep(self, key: Key, reply: Response, body: bytes, lease: Lease) -> None:
        self.stats.misses += 1
        if key in self._by_key:
            self._drop_key(key)
        lines = _lines([header for header in reply.headers if header[0] != b"age"])
        name = (id(lease), lines, reply.status, len(body))
        if (replay := self._replays.get(name)) is None:
            replay = Replay(name, reply, body, lease)
            if replay.weight > self._budget // 4:
                return
            self._replays[name] = replay
            self._free -= replay.weight
        if len(replay.keys) == _MAX_KEYS:
            self._drop_key(replay.keys[0])
        replay.keys.append(key)
        self._by_key[key] = (
            replay,
            RequestEvent(key[0], host_of(key), "public", reply.status, len(body)),
        )
        self._free -= _weight_of(key)
        while self._free < 0:
            self._drop(next(iter(self._replays.values())))

    def _drop(self, replay: Replay) -> None:
        while replay.keys:
            self._drop_key(replay.keys[0])
        del self._replays[replay.name]
        self._free += replay.weight

    def _drop_key(self, key: Key) -> None:
        replay, _ = self._by_key.pop(key)
        replay.keys.remove(key)
        self._free += _weight_of(key)


def bare_response(status: int) -> bytes:
    """The answer to a request that never reached the app."""
    return _STATUS_LINES[status] + b"content-length: 0\r\nconnection: close\r\n\r\n"


def _weight_of(key: Key) -> int:
    return _KEY_BYTES + len(key[0]) + 2 * len(key[1])


def _lines(headers: Headers) -> bytes:
    return b"".join([b"%s: %s\r\n" % header for header in headers])
