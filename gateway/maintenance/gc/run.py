"""One run of the collector: its settings, its report, and the changes that a dry run leaves out."""

import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field

from gateway.concurrency import for_each, until_swapped
from gateway.errors import BackendError
from gateway.maintenance.inventory import swap
from gateway.maintenance.site_history import read_ledger
from gateway.site.collection import GRACE_SECONDS, Report
from gateway.site.keys import LEDGER, Address
from gateway.site.ledger import Ledger
from gateway.stamps import Stamps
from gateway.storage.store import Entry, Store


@dataclass
class Run:
    store: Store
    grace: float = GRACE_SECONDS
    dry_run: bool = False
    stamps: Stamps | None = None  # Without them, gateways see a new ledger within a minute.
    clock: Callable[[], float] = time.time
    report: Report = field(default_factory=Report)
    _unwritten: dict[Address, Ledger] = field(default_factory=dict)

    def is_past_grace(self, moment: float) -> bool:
        """Without a grace this always holds, even if the store's clock is ahead of ours."""
        return max(0, self.clock() - moment) >= self.grace

    async def ledger(self, address: Address) -> Ledger:
        return self._unwritten.get(address) or (await read_ledger(self.store, address))[0]

    async def change_ledger(
        self, address: Address, change: Callable[[Ledger], Awaitable[Ledger]]
    ) -> None:
        async def attempt() -> bool:
            old, unchanged = await read_ledger(self.store, address)
            new = await change(old)
            if self.dry_run:
                self._unwritten[address] = new
            elif new != old:
                try:
                    if not await swap(self.store, LEDGER(*address), new, unchanged):
                        return False
                finally:  # A write whose reply was lost may still have applied.
                    if self.stamps:
                        await self.stamps.renew(address)
            self.report.expired_versions += new.count_expired() - old.count_expired()
            return True

        await until_swapped(attempt, BackendError(f"{LEDGER(*address)} keeps changing"))

    async def remove(self, entries: Collection[Entry]) -> None:
        async def remove(entry: Entry) -> None:
            if not self.dry_run:
                await self.store.delete(entry.key)
            self.report.removed_objects += 1
            self.report.removed_bytes += entry.size

        await for_each(entries, remove)
