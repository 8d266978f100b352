"""Whole responses, kept as bytes for as long as their leases allow."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from gateway.public.cache import CacheStats
from gateway.server.connection import lines_of
from gateway.server.recogniser import Key
from gateway.server.telemetry.events import RequestEvent
from gateway.site.traffic import Tally
from gateway.web import Headers, Response, wanted_span

# A body up to this size is joined to its head, since one buffer is quicker to send than two. A
# larger one is shared with the app's own cache.
_JOINED_BYTES = 16 * 1024
_REPLAY_BYTES = 900
_HEADER_BYTES = 100
# A busy response is decided anew this often, so that the app's caches see that it is in use.
_REPLAY_SECONDS = 10
_MAX_SEEN = 30_000
_PART_HEAD = b"%scontent-length: %d\r\ncontent-range: bytes %d-%d/%d\r\n\r\n"


class Replay:
    """One response, to be sent as `wire` and then `body`.

    A 206 is kept with its whole file and without its last headers, so that it serves any span.
    """

    __slots__ = (
        *("body", "cache_entry", "ends_at", "event", "is_partial", "lease", "until", "weight"),
        *("also_misses", "hit", "may_replay_to", "part_bytes", "uses", "wire"),
    )

    def __init__(
        self, head: bytes, body: Any, reply: Response, event: RequestEvent, is_shared: bool
    ) -> None:
        """Keeps a reply that was sent. With `is_shared`, it is for all paths with this 404."""
        assert reply.lease
        self.is_partial = reply.status == 206
        if self.is_partial:
            head, body = head.removesuffix(lines_of(reply.headers[-2:])), body.obj
        is_joined = len(body) <= _JOINED_BYTES and not self.is_partial
        self.wire: bytes = head + body if is_joined else head
        self.body: bytes = b"" if is_joined else body
        self.cache_entry = None if is_joined else reply.cache_entry
        self.lease = reply.lease
        self.may_replay_to = reply.may_replay_to
        self.event = event
        self.also_misses = reply.also_misses if is_shared else None
        self.hit = reply.hit._replace(path=None) if reply.hit and is_shared else reply.hit
        self.uses = self.part_bytes = 0  # since it was last counted
        self.weight = _REPLAY_BYTES + len(head) + len(body)
        self.until = self.ends_at = float("-inf")

    def part(self, range_header: bytes) -> tuple[bytes, memoryview] | None:
        """Returns the head and body of a 206, unless the range needs another status."""
        if not (span := wanted_span(range_header, len(self.body))):
            return None
        start, stop, size = span.start, span.stop, len(self.body)
        self.part_bytes += stop - start
        head = _PART_HEAD % (self.wire, stop - start, start, stop - 1, size)
        return head, memoryview(self.body)[start:stop]

    def redate(self, server_headers: Headers, age: int) -> None:
        """Replaces the server's own headers, which have the date, and the `Age` after them."""
        status, _, rest = self.wire.partition(b"\r\n")
        rest = rest.split(b"\r\n", len(server_headers) + 1)[-1]
        dated = [status, *map(b": ".join, server_headers), b"age: %d" % age, rest]
        self.wire, self.event.age = b"\r\n".join(dated), age


class Replays:
    """Keeps replays within a number of bytes, by dropping the oldest.

    A key is admitted only the second time that it is seen, so made-up paths displace nothing.
    """

    def __init__(self, budget: int, clock: Callable[[], float], tally: Tally | None) -> None:
        self.tally = tally
        self._clock = clock
        self._free = self._budget = budget
        self._replays = OrderedDict[Key, Replay]()
        self._seen: set[int] = set()
        self.stats = CacheStats(lambda: budget - self._free)

    def __contains__(self, key: Key) -> bool:
        return key in self._replays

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
        replay.weight += 2 * len(key[0]) + sum(_HEADER_BYTES + 2 * len(each) for _, each in key[1])
        if replay.weight <= self._budget // 4 and key not in self._replays:
            replay.ends_at = self._clock() + _REPLAY_SECONDS
            self._replays[key] = replay
            self._free -= replay.weight
            while self._free < 0:
                self._drop(next(iter(self._replays)))

    def count_missing(self, shared: Replay, path: str) -> None:
        if shared.hit and (tally := self.tally) is not None:
            tally.count_path(tally[shared.hit.address].missing, path, 1)

    def count_all(self) -> None:
        """Brings the tally up to date. Counting each use as it happens would slow a replay."""
        for replay in self._replays.values():
            self._count(replay)

    def _count(self, replay: Replay) -> None:
        if replay.uses and replay.hit and self.tally is not None:
            size = replay.part_bytes or replay.uses * replay.event.size
            self.tally.count(replay.hit, replay.uses, size)
        replay.uses = replay.part_bytes = 0

    def _drop(self, key: Key) -> None:
        self._count(replay := self._replays.pop(key))
        self._free += replay.weight
