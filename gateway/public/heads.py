"""Which version a site serves, and what its ledger says. The two are read and cached together.

No visitor gets a version more than sixty seconds after it was replaced, by these rules:

1. A cached head's age counts from the moment before the store was asked.
2. It is used only while it is under 60 s old and its site's stamp has not changed.
3. One that is in use is confirmed in the background. If another machine has changed the head or the
   ledger, the stamp is renewed, so that all workers switch together.
4. A read is cached only if the stamp held while it ran. There is one read at a time for each site
   and stamp, so a slow one cannot put an older head back.
5. A failed read changes nothing.
6. A ledger counts only if its version had been seen before it was asked for. So a version is never
   served without a password that was set before it.
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from gateway.errors import BackendError, InvalidRecord
from gateway.public.cache import Cache, CacheStats, Loaded, NotLoaded, SingleFlight, read_ahead
from gateway.public.versions import VersionId, Versions
from gateway.site.keys import Address
from gateway.site.ledger import Ledger
from gateway.stamps import Stamps
from gateway.storage.store import Store
from gateway.versions.direct import StoreRecords
from gateway.versions.site import SiteReader
from signer import Code

LIFETIME_SECONDS = 60
RECHECK_SECONDS = 5
# With thousands of busy sites, rechecks would crowd out visitors. Past this rate they wait, each
# until a random age, so that they do not all fall due together.
_RECHECK_GAP = 1 / 100
_OVERDUE_SECONDS = (20, 40)
_GATHER_SECONDS = 0.25  # Rechecks start on a common beat, so that the store can batch them.

_READ_SECONDS = 15
_HEAD_BYTES = 1200
_BYTES_PER_LEDGER_BYTE = 8
_ABSENT_SITES_BYTES = 6 * 2**20
_NO_LEDGER = Ledger()

log = logging.getLogger(__name__)


class Served(NamedTuple):
    version: VersionId | None = None  # None if the site is absent or deleted.
    ledger: Ledger = _NO_LEDGER
    fault: Code | None = None  # Set if a record is invalid, and then nothing is served.
    weight: int = _HEAD_BYTES


@dataclass(slots=True)
class CachedHead:
    """What the store said about one site. It is also the `Lease` on responses made from it."""

    heads: "Heads"
    address: Address
    stamps: memoryview
    slot: int
    stamp: int
    state: Served = Served()  # noqa: RUF009
    asked_at: float = 0
    recheck_at: float = 0
    overdue_at: float = 0

    def age(self, now: float) -> int | None:
        """Returns seconds, rounded up so that no cache keeps a reply too long. None if spent."""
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
        self,
        store: Store,
        stamps: Stamps,
        versions: Versions,
        budget: int,
        clock: Callable[[], float],
    ) -> None:
        self.clock = clock
        self._records = StoreRecords(store)
        self._stamps = stamps
        self._versions = versions
        self._flights = SingleFlight[CachedHead](_READ_SECONDS)
        self._next_recheck_at = float("-inf")
        self._live = Cache[CachedHead](budget)
        # These are kept apart, so that a scan of made-up addresses cannot push real sites out.
        self._absent = Cache[CachedHead](_ABSENT_SITES_BYTES)
        self.stats = CacheStats(lambda: self._live.size)

    def get(self, address: Address, loaded: Loaded) -> tuple[CachedHead, int]:
        """Returns the head and its age. A request keeps to its first head while that lasts."""
        now = self.clock()
        if (head := loaded.get(address)) and (age := head.age(now)):
            return head, age
        head = self._cached(address)
        if head is None or (term := head.renew(now)) is None:
            raise NotLoaded({address: partial(self._read, address)})
        self.stats.hits += 1
        loaded[address] = head
        return head, term[0]

    def was_live(self, address: Address) -> bool:
        """Returns whether the site had a version when its head was last read, however long ago."""
        return address in self._live

    def recheck(self, head: CachedHead, now: float) -> None:
        if now < self._next_recheck_at and now < head.overdue_at:
            return
        self._next_recheck_at = min(now, max(self._next_recheck_at, now - 1)) + _RECHECK_GAP
        head.recheck_at = now + RECHECK_SECONDS  # A failing store is not asked on every request.
        self._flights.start((head.address, head.stamp), lambda: self._confirm(head))

    async def notice_change(self, address: Address) -> None:
        """Asks the store now, and ends the cached head in every worker if it is out of date."""
        if (head := self._cached(address)) and await self._look_up(address) != head.state:
            await self._stamps.renew(address)

    def _cached(self, address: Address) -> CachedHead | None:
        return self._live.get(address) or self._absent.get(address)

    def _read(self, address: Address) -> asyncio.Future[CachedHead]:
        self.stats.misses += 1
        slots, slot = self._stamps.slots, self._stamps.slot(address)
        fresh = CachedHead(self, address, slots, slot, slots[slot])
        return self._flights.join((address, fresh.stamp), lambda: self._ask(fresh))

    async def _ask(self, head: CachedHead) -> CachedHead:
        asked_at = self.clock()
        head.state = await self._look_up(head.address)
        return self._keep(head, asked_at)

    async def _confirm(self, head: CachedHead) -> CachedHead:
        await asyncio.sleep(-time.monotonic() % _GATHER_SECONDS)
        asked_at, address = self.clock(), head.address
        try:
            if await self._look_up(address) == head.state:
                return self._keep(head, asked_at)
            await self._stamps.renew(address)
        except BackendError as error:
            log.warning("cannot confirm %s: %s", address.head_key, error)
            raise
        return await self._read(address)

    def _keep(self, head: CachedHead, asked_at: float) -> CachedHead:
        head.asked_at = asked_at
        head.recheck_at = asked_at + RECHECK_SECONDS
        head.overdue_at = asked_at + random.uniform(*_OVERDUE_SECONDS)
        if head.stamps[head.slot] == head.stamp:
            is_live = head.state.version is not None
            (self._absent if is_live else self._live).drop(head.address)
            (self._live if is_live else self._absent).put(head.address, head, head.state.weight)
        return head

    async def _look_up(self, address: Address) -> Served:
        """Reads a site's records, in one round trip if its version is still the cached one."""
        site, known = SiteReader(self._records, address), self._cached(address)
        try:
            if known:
                head, _, ledger = await site.state()
            else:
                head, _ = await site.head()
            digest = None if head else await site.pointer()
            version = VersionId.of(head) if head else VersionId(address, digest) if digest else None
            if not known or version != known.state.version:
                if version:
                    read_ahead(partial(self._versions.get, version))
                ledger = await site.ledger()
        except InvalidRecord as error:
            log.error("%s is not served: %s", address.path, error)
            return Served(fault=error.code)
        if (ledger := ledger.current(head, time.time())) == _NO_LEDGER:
            return Served(version)
        weight = _HEAD_BYTES + _BYTES_PER_LEDGER_BYTE * len(ledger.encode())
        return Served(version, ledger, weight=weight)
