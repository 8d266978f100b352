"""Which artifact a site serves. The sixty-second promise is kept here, by these rules:

1. A reading's age counts from the moment before the store was asked.
2. A reading is used only while it is under 60 s old and its site's stamp has not changed.
3. One that is in use is confirmed in the background. If it turns out that another machine has moved
   the head, the stamp is renewed, so that all workers switch together.
4. A read is cached only if the stamp held while it ran. There is one read at a time for each site
   and stamp, so a slow one cannot put an older head back.
5. A failed read changes nothing.
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from cachetools import LRUCache

from gateway.errors import BackendError
from gateway.public.cache import CacheStats, SingleFlight
from gateway.site.keys import Address, artifact_prefix
from gateway.site.records import MAX_RECORD_BYTES, parse_head, parse_pointer
from gateway.stamps import Stamps
from gateway.storage.store import Store
from signer import Code, Refusal

LIFETIME_SECONDS = 60
RECHECK_SECONDS = 5
# With thousands of busy sites, rechecks would crowd out visitors. Past this rate they wait, each
# until a random age, so that they do not all fall due together.
_RECHECK_GAP = 1 / 100
_OVERDUE_SECONDS = (20, 40)
_GATHER_SECONDS = 0.25  # rechecks start on a common beat, so that the store can batch them

_READ_SECONDS = 15
_READING_BYTES = 700
_MAX_ABSENT_SITES = 10_000

log = logging.getLogger(__name__)


@dataclass(slots=True)
class CachedHead:
    """What the store said about one site. It is also the `Lease` on responses made from it."""

    heads: "Heads"
    address: Address
    stamps: memoryview
    slot: int
    stamp: int
    artifact: str | None = None  # the live artifact's key prefix
    fault: Code | None = None  # set if the head is invalid
    asked_at: float = 0
    recheck_at: float = 0
    overdue_at: float = 0

    def age(self, now: float) -> int | None:
        """Whole seconds, rounded up so that no cache keeps a response too long. None if spent."""
        seconds = now - self.asked_at
        return int(seconds) + 1 if seconds < LIFETIME_SECONDS else None

    def renew(self, now: float) -> tuple[int, float] | None:
        age = self.age(now)
        if age is None or self.stamps[self.slot] != self.stamp:
            return None
        if now >= self.recheck_at:
            self.heads.recheck(self, now)
        return age, self.asked_at + age


class Heads:
    def __init__(
        self, store: Store, stamps: Stamps, budget: int, clock: Callable[[], float]
    ) -> None:
        self.clock = clock
        self._store = store
        self._stamps = stamps
        self._flights = SingleFlight[CachedHead](_READ_SECONDS)
        self._next_recheck_at = float("-inf")
        self._live = LRUCache[Address, CachedHead](budget, lambda _: _READING_BYTES)
        # Kept apart, so that a scan of made-up addresses cannot push real sites out.
        self._absent = LRUCache[Address, CachedHead](_MAX_ABSENT_SITES)
        self.stats = CacheStats(lambda: self._live.currsize)

    async def read(self, address: Address) -> CachedHead:
        """The caller checks its `age` as it answers, since the store may have been slow."""
        known = self._live.get(address) or self._absent.get(address)
        if known and known.renew(self.clock()):
            self.stats.hits += 1
            return known
        self.stats.misses += 1
        slots, slot = self._stamps.slots, self._stamps.slot(address)
        fresh = CachedHead(self, address, slots, slot, slots[slot])
        return await self._flights.join((address, fresh.stamp), lambda: self._ask(fresh))

    def recheck(self, reading: CachedHead, now: float) -> None:
        if now < self._next_recheck_at and now < reading.overdue_at:
            return
        self._next_recheck_at = min(now, max(self._next_recheck_at, now - 1)) + _RECHECK_GAP
        reading.recheck_at = now + RECHECK_SECONDS  # a failing store is not asked every request
        self._flights.start((reading.address, reading.stamp), lambda: self._confirm(reading))

    async def _ask(self, reading: CachedHead) -> CachedHead:
        asked_at = self.clock()
        reading.artifact, reading.fault = await self._look_up(reading.address)
        return self._keep(reading, asked_at)

    async def _confirm(self, reading: CachedHead) -> CachedHead:
        await asyncio.sleep(-time.monotonic() % _GATHER_SECONDS)
        asked_at, address = self.clock(), reading.address
        try:
            if await self._look_up(address) == (reading.artifact, reading.fault):
                return self._keep(reading, asked_at)
            await self._stamps.renew(address)
        except BackendError as error:
            log.warning("cannot confirm %s: %s", address.head_key, error)
            raise
        return await self.read(address)

    def _keep(self, reading: CachedHead, asked_at: float) -> CachedHead:
        reading.asked_at = asked_at
        reading.recheck_at = asked_at + RECHECK_SECONDS
        reading.overdue_at = asked_at + random.uniform(*_OVERDUE_SECONDS)
        if reading.stamps[reading.slot] == reading.stamp:
            (self._absent if reading.artifact else self._live).pop(reading.address, None)
            (self._live if reading.artifact else self._absent)[reading.address] = reading
        return reading

    async def _look_up(self, address: Address) -> tuple[str | None, Code | None]:
        """The live artifact's prefix, or what is wrong with the head."""
        digest = None
        try:
            if (head := await self._record(address.head_key)) is not None:
                site = parse_head(head, address).site
                digest = site.digest if site else None
            elif (pointer := await self._record(address.pointer_key)) is not None:
                digest = parse_pointer(pointer)
        except Refusal as invalid:
            log.error("%s is not served: %s", address.path, invalid.code.text)
            return None, invalid.code
        return digest and artifact_prefix(address.key8, digest), None

    async def _record(self, key: str) -> bytes | None:
        stored = await self._store.read(key)
        if stored is None:
            return None
        if stored.info.size > MAX_RECORD_BYTES:
            raise Refusal(Code.INVALID_SITE_METADATA)
        return await stored.body()
