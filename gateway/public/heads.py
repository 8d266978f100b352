"""Which artifact a site serves. The sixty-second promise is kept here, by these rules:

1. A reading's age counts from the moment before the store was asked.
2. A reading is used only while it is under 60 s old and its site's stamp has not changed.
3. One that is used after `RECHECK_SECONDS` is renewed in the background.
4. A read is cached only if the stamp held while it ran. There is one read at a time for each site
   and stamp, so a slow one cannot put an older head back.
5. A failed read changes nothing.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from cachetools import LRUCache

from gateway.public.flights import Flights
from gateway.public.stamps import Stamps
from gateway.site.address import Address, artifact_prefix
from gateway.site.records import MAX_RECORD_BYTES, parse_head, parse_pointer
from gateway.storage.errors import StoreError
from gateway.storage.store import Store
from signer import Code, Refusal

LIFETIME_SECONDS = 60
RECHECK_SECONDS = 5

_READING_BYTES = 700
_MAX_ABSENT_SITES = 10_000

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Reading:
    """What the store said about one site at one time."""

    address: Address
    slot: int
    stamp: int
    asked_at: float
    recheck_at: float
    artifact: str | None = None  # the live artifact's key prefix
    fault: Code | None = None  # set if the head is invalid


class Heads:
    def __init__(
        self, store: Store, stamps: Stamps, budget: int, clock: Callable[[], float]
    ) -> None:
        self._store = store
        self._stamps = stamps
        self._clock = clock
        self._flights = Flights[Reading]()
        self._live = LRUCache[Address, Reading](budget, lambda _: _READING_BYTES)
        # Kept apart, so that a scan of made-up addresses cannot push real sites out.
        self._absent = LRUCache[Address, Reading](_MAX_ABSENT_SITES)

    async def read(self, address: Address) -> Reading:
        """The caller checks `age` as it answers, since the store may have been slow."""
        known = self._live.get(address) or self._absent.get(address)
        if known and self._is_current(known):
            self._recheck_if_due(known)
            return known
        slot = self._stamps.slot(address)
        stamp = self._stamps.slots[slot]
        return await self._flights.join((address, stamp), lambda: self._ask(address, slot, stamp))

    def age(self, reading: Reading) -> float:
        return self._clock() - reading.asked_at

    def _is_current(self, reading: Reading) -> bool:
        stamp = self._stamps.slots[reading.slot]
        return stamp == reading.stamp and self.age(reading) < LIFETIME_SECONDS

    def _recheck_if_due(self, reading: Reading) -> None:
        if (now := self._clock()) >= reading.recheck_at:
            reading.recheck_at = now + RECHECK_SECONDS  # a failing store is not asked every request
            address, slot, stamp = reading.address, reading.slot, reading.stamp
            self._flights.start((address, stamp), lambda: self._ask(address, slot, stamp))

    async def _ask(self, address: Address, slot: int, stamp: int) -> Reading:
        now = self._clock()
        reading = Reading(address, slot, stamp, now, now + RECHECK_SECONDS)
        try:
            if digest := await self._live_digest(address):
                reading.artifact = artifact_prefix(address.key8, digest)
        except Refusal as invalid:
            log.error("%s is not served: %s", address.path, invalid.code.text)
            reading.fault = invalid.code
        except StoreError as error:
            log.warning("cannot confirm %s: %s", address.head_key, error)
            raise
        if self._stamps.slots[slot] == stamp:
            (self._absent if reading.artifact else self._live).pop(address, None)
            (self._live if reading.artifact else self._absent)[address] = reading
        return reading

    async def _live_digest(self, address: Address) -> str | None:
        if (head := await self._record(address.head_key)) is not None:
            site = parse_head(head, address).site
            return site.digest if site else None
        pointer = await self._record(address.pointer_key)
        return None if pointer is None else parse_pointer(pointer)

    async def _record(self, key: str) -> bytes | None:
        stored = await self._store.read(key)
        if stored is None:
            return None
        if stored.info.size > MAX_RECORD_BYTES:
            raise Refusal(Code.INVALID_SITE_METADATA)
        return await stored.body()
