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

    def __init__(self, name: _Name, reply: Reply, body: bytes, lease: Lease) -> None:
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
        self._by_key: dict[Key, tuple[Replay, Served]] = {}
        self._replays = OrderedDict[_Name, Replay]()
        self._server_headers: Headers = []
        self._server_lines = b""
        self.stats = CacheStats(lambda: budget - self._free)

    def find(self, key: Key, server_headers: Headers) -> tuple[Replay, Served] | None:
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

    def taker(self, key: Key) -> Callable[[Reply, bytes, Lease], None]:
        """What the app calls to offer its answer to the request with this key."""
        return partial(self._keep, key)

    def _keep(self, key: Key, reply: Reply, body: bytes, lease: Lease) -> None:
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
        self._by_key[key] = replay, Served(key[0], host_of(key), "public", reply.status, len(body))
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
