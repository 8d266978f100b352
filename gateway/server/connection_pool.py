"""All of a worker's connections, held to their deadlines, their number and their memory.

Past a bound, those who are least likely to mind are closed: first idle connections, then clients
that keep the worker waiting, and last clients that are waiting for it. Within each group, whoever
has made no progress for longest goes first. For memory, those that have done nothing for a second
go before the others, so that a visitor between two requests outlasts a reader who has stopped.

Streamed files share half of the memory. When that is taken, a stream waits for its next chunk
instead of being closed, and only readers that have stopped are cut to make room. The turns are
fair in time and not in chunks, since slow readers would otherwise set the pace for all.
"""

import asyncio
import heapq
import itertools
import logging
import time
from collections import Counter
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple, Protocol

from gateway.server.limits import Limits
from gateway.web import CHUNK_BYTES

_CONNECTION_BYTES = 6 * 1024  # An idle one takes this much, as measured.
_MIN_RECOUNT_BYTES = 4 * 2**20
# Shedding goes this far below a bound, so that it does not run for every client.
_HEADROOM = 1 / 16
# While there is plenty of room, larger chunks make fewer requests to a bucket.
_LARGE_CHUNK_BYTES = 8 * CHUNK_BYTES
_ACTIVE_SECONDS = 1
_WARNING_SECONDS = 60

log = logging.getLogger(__name__)


class Waiting(IntEnum):
    """Whom a connection is waiting for, in the order in which connections are shed."""

    NOBODY = 0
    CLIENT = 1
    SERVER = 2


class Member(Protocol):
    progress_at: float

    def waiting_for(self) -> Waiting: ...

    def held_bytes(self) -> int:
        """Returns the memory that only this connection keeps alive."""

    def held_bodies(self) -> Mapping[int, int]:
        """Returns the sizes of unsent bodies that no cache holds. Readers share them, by id."""

    def check_deadlines(self) -> None: ...

    def abort(self) -> None: ...


class _Turn(NamedTuple):
    """A stream that waits for room. The longer it held its last chunk, the later it is due."""

    due: float
    arrival: int
    member: Member
    size: asyncio.Future[int]


class ConnectionPool:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._members: set[Member] = set()
        self._until_recount = max(limits.memory // 2, _MIN_RECOUNT_BYTES)
        self._noted_bodies: set[tuple[int, int]] = set()
        self._warned_at = float("-inf")
        self._free_room = self._all_room = max(limits.memory // 2, CHUNK_BYTES)
        self._room_held: dict[Member, tuple[int, float]] = {}  # It has how much, and since when.
        self._awaiting_room: list[_Turn] = []
        self._arrivals = itertools.count()
        self._last_due = 0.0

    def add(self, member: Member) -> None:
        self._members.add(member)
        if len(self._members) > self.limits.connections:
            keep = int(self.limits.connections * (1 - _HEADROOM))
            for each in sorted(self._members, key=_shedding_order)[:-keep]:
                self._shed(each, f"{self.limits.connections:,} are open")

    def discard(self, member: Member) -> None:
        self._members.discard(member)
        self.release_room(member)

    async def wait_for_room(self, member: Member) -> int:
        """Returns how many bytes a stream may hold next. What it held before has been sent."""
        held = self._room_held.get(member)
        due = self._last_due + (time.monotonic() - held[1] if held else 0)
        turn = _Turn(due, next(self._arrivals), member, asyncio.get_running_loop().create_future())
        heapq.heappush(self._awaiting_room, turn)
        self.release_room(member)
        return await turn.size

    def release_room(self, member: Member) -> None:
        if held := self._room_held.pop(member, None):
            self._free_room += held[0]
        while self._awaiting_room and self._free_room >= CHUNK_BYTES:
            self._last_due, _, member, turn = heapq.heappop(self._awaiting_room)
            if turn.cancelled():
                continue
            is_plenty = self._free_room - _LARGE_CHUNK_BYTES >= self._all_room * 3 // 4
            size = 0
            if member in self._members:
                size = _LARGE_CHUNK_BYTES if is_plenty else CHUNK_BYTES
                self._room_held[member] = size, time.monotonic()
                self._free_room -= size
            turn.set_result(size)

    def note_growth(self, size: int) -> None:
        """Notes that a connection may hold this much more. Counting all of them is seldom due."""
        self._until_recount -= size
        if self._until_recount < 0:
            self._bound_memory()

    def note_unsent(self, identity: int, size: int) -> None:
        """Counts a body once, however many connections are still sending it."""
        if (identity, size) not in self._noted_bodies:
            self._noted_bodies.add((identity, size))
            self.note_growth(size)

    async def keep_checking(self) -> None:
        while True:
            await asyncio.sleep(self.limits.tick)
            for member in [*self._members]:
                member.check_deadlines()
            self._cut_stalled_streams()
            self._bound_memory()

    def _cut_stalled_streams(self) -> None:
        stalled_at = asyncio.get_running_loop().time() - self.limits.crowded_stall
        for member in sorted(self._room_held, key=_shedding_order):
            is_stalled = member.waiting_for() is Waiting.CLIENT and member.progress_at < stalled_at
            if self._awaiting_room and is_stalled:
                self._shed(member, "other downloads are waiting for their memory")

    def _bound_memory(self) -> None:
        self._noted_bodies.clear()
        held = {each: (each.held_bytes(), each.held_bodies()) for each in self._members}
        readers = Counter(body for _, bodies in held.values() for body in bodies)
        sizes = {body: size for _, bodies in held.values() for body, size in bodies.items()}
        total = sum(own for own, _ in held.values()) + sum(sizes.values())
        total += _CONNECTION_BYTES * len(self._members)
        self._until_recount = max((self.limits.memory - total) // 2, _MIN_RECOUNT_BYTES)
        if total <= self.limits.memory:
            return
        active_at = asyncio.get_running_loop().time() - _ACTIVE_SECONDS

        def is_active(member: Member) -> bool:
            return member.progress_at > active_at or member.waiting_for() is Waiting.SERVER

        for member in sorted(held, key=lambda each: (is_active(each), _shedding_order(each))):
            own, bodies = held[member]
            readers.subtract(bodies.keys())
            total -= _CONNECTION_BYTES + own + sum(sizes[b] for b in bodies if not readers[b])
            self._shed(member, f"they hold {self.limits.memory // 2**20} MiB")
            if total <= self.limits.memory * (1 - _HEADROOM):
                return

    def _shed(self, member: Member, reason: str) -> None:
        self.discard(member)
        member.abort()
        now = asyncio.get_running_loop().time()
        if now - self._warned_at >= _WARNING_SECONDS:
            self._warned_at = now
            log.warning("closing the idlest and slowest connections, since %s", reason)


def _shedding_order(member: Member) -> tuple[Waiting, float]:
    return member.waiting_for(), member.progress_at
