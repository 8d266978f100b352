"""The stored domains, which are cached whole and by the same rules as a head."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from gateway.errors import BackendError
from gateway.public.cache import Loaded, NotLoaded, SingleFlight
from gateway.public.heads import LIFETIME_SECONDS, RECHECK_SECONDS
from gateway.site.domains import DomainTable
from gateway.site.keys import DOMAINS, Address
from gateway.stamps import OF_DOMAINS, Stamps
from gateway.storage.store import Store
from gateway.versions.direct import StoreRecords

_READ_SECONDS = 15

log = logging.getLogger(__name__)


class _Table(NamedTuple):
    sites: Mapping[str, Address]
    identity: str | None
    stamp: int
    asked_at: float


class Domains:
    def __init__(self, store: Store, stamps: Stamps, clock: Callable[[], float]) -> None:
        self._store = store
        self._stamps = stamps
        self._slot = stamps.slot(OF_DOMAINS)
        self._clock = clock
        self._flights = SingleFlight[Mapping[str, Address]](_READ_SECONDS)
        self._table = _Table({}, None, 0, float("-inf"))
        self._recheck_at = float("-inf")

    def get(self, loaded: Loaded) -> Mapping[str, Address]:
        """Returns each domain's site. It raises `NotLoaded` if the table may be out of date."""
        table, now, stamp = self._table, self._clock(), self._stamps.slots[self._slot]
        if table.stamp == stamp and now - table.asked_at < LIFETIME_SECONDS:
            if now >= self._recheck_at:
                self._recheck_at = now + RECHECK_SECONDS
                self._flights.start(stamp, partial(self._read, stamp))
            return table.sites
        if DOMAINS not in loaded:
            read = partial(self._read, stamp)
            raise NotLoaded({DOMAINS: partial(self._flights.join, stamp, read)})
        sites: Mapping[str, Address] = loaded[DOMAINS]
        return sites

    @property
    def last_known(self) -> Mapping[str, Address]:
        return self._table.sites

    async def _read(self, stamp: int) -> Mapping[str, Address]:
        known, asked_at = self._table, self._clock()
        try:
            sites, identity = await self._look_up(known)
        except BackendError as error:
            log.warning("cannot read the domains: %s", error)
            raise
        for _, address in known.sites.items() - sites.items():
            await self._stamps.renew(address)  # This ends the replays at a name that it has lost.
        if self._stamps.slots[self._slot] == stamp:
            self._table = _Table(sites, identity, stamp, asked_at)
            self._recheck_at = asked_at + RECHECK_SECONDS
        return sites

    async def _look_up(self, known: _Table) -> tuple[Mapping[str, Address], str | None]:
        info = await self._store.stat(DOMAINS) if known.identity else None
        if info and info.identity == known.identity:
            return known.sites, known.identity
        table, unchanged = await StoreRecords(self._store).read_versioned(DOMAINS, DomainTable)
        return table.addresses() if table else {}, unchanged.identity
