"""Responses that the app produced, kept as the bytes that go on the wire.

No serving rule lives here. The app says which responses may be repeated, and its lease says for
how long and with which `Age`.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from gateway.public.stats import CacheStats
from gateway.server.plain_reads import Key, host_of
from gateway.server.watching import Served
from gateway.web import Headers, Lease, Reply

# A body up to this size is joined to its head: one buffer is quicker to send than two. A larger
# one is shared with the app's own cache.
_JOINED_BYTES = 16 * 1024
_OVERHEAD_BYTES = 800
_STATUS_LINES = {
    status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus
}


class Replay:
    """To be sent as `wire`, then `body`."""

    __slots__ = ("_dated", "body", "lease", "served", "until", "weight", "wire")

    def __init__(self, key: Key, reply: Reply, body: bytes, lease: Lease) -> None:
        joined = len(body) <= _JOINED_BYTES
        lines = _lines([header for header in reply.headers if header[0] != b"age"])
        self.served = Served(key[0], host_of(key), "public", reply.status, len(body))
        self.lease = lease
        self.until = float("-inf")
        self.wire = b"%s\r\n%s" % (lines, body if joined else b"")
        self.body = b"" if joined else body
        self.weight = _OVERHEAD_BYTES + sum(map(len, (*key, self.wire, self.body)))
        self._dated = 0  # how much of `wire` is written anew each second

    def date(self, server_lines: bytes, age: int) -> None:
        start = b"%s%sage: %d\r\n" % (_STATUS_LINES[self.served.status], server_lines, age)
        self.wire = start + memoryview(self.wire)[self._dated :]
        self.served.age, self._dated = age, len(start)


class Replays:
    """Bounded in bytes. Not cachetools, whose bookkeeping would cost a hit more than its lookup.

    A replay counts as used when its lease is renewed, which for a busy one is every second.
    """

    def __init__(self, budget: int, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._free = self._budget = budget
        self._replays = OrderedDict[Key, Replay]()
        self._server_headers: Headers = []
        self._server_lines = b""
        self.stats = CacheStats(lambda: budget - self._free)

    def find(self, key: Key, server_headers: Headers) -> Replay | None:
        replay = self._replays.get(key)
        if replay is None:
            return None
        lease, now = replay.lease, self._clock()
        if now < replay.until and lease.stamps[lease.slot] == lease.stamp:
            return replay
        if term := lease.renew(now):
            age, replay.until = term
            if server_headers is not self._server_headers:  # replaced once a second, for the date
                self._server_headers, self._server_lines = server_headers, _lines(server_headers)
            replay.date(self._server_lines, age)
            self._replays.move_to_end(key)
            return replay
        self._drop(key)
        return None

    def taker(self, key: Key) -> Callable[[Reply, bytes, Lease], None]:
        """What the app calls to offer its answer to the request with this key."""
        return partial(self._keep, key)

    def _keep(self, key: Key, reply: Reply, body: bytes, lease: Lease) -> None:
        self._drop(key)
        self.stats.misses += 1
        replay = Replay(key, reply, body, lease)
        if replay.weight <= self._budget // 4:
            self._replays[key] = replay
            self._free -= replay.weight
            while self._free < 0:
                self._drop(next(iter(self._replays)))

    def _drop(self, key: Key) -> None:
        if replay := self._replays.pop(key, None):
            self._free += replay.weight


def last_words(status: int) -> bytes:
    """The answer to a request that never reached the app."""
    return _STATUS_LINES[status] + b"content-length: 0\r\nconnection: close\r\n\r\n"


def _lines(headers: Headers) -> bytes:
    return b"".join([b"%s: %s\r\n" % header for header in headers])
