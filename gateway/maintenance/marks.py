"""Marks, which keep a head from naming a flat artifact that a collector is deleting.

Sites share flat artifacts, and an outside API server can write the same digest again at any time.
It knows nothing of marks, but it stores `prepared.json` first, and its head passes the proxy.

1. A collector marks a digest. Then it scans the namespace, prepared operations included. If nothing
   needs the artifact, it swaps the mark to "deleting", and only the winner of that swap deletes.
2. The proxy reads the mark before it writes a head. It refuses during a deletion. Under any other
   mark it confirms that the artifact is whole, and clears the mark by compare-and-swap.

So either the scan sees the operation, or the head meets the mark. A deletion is a lease, so that a
collector that has died does not block a digest for ever.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from gateway.concurrency import swap_attempts
from gateway.errors import BackendError, DamagedObject
from gateway.site.keys import MARK, Address, artifact_prefix
from gateway.site.records import V1, Record, SiteRecord
from gateway.storage.store import Entry
from gateway.versions.direct import StoreRecords
from gateway.versions.site import SiteReader
from signer import Code, Condition, Refusal

LEASE_SECONDS = 900
_BATCH = 500
_BATCH_SECONDS = 300  # The rest of the lease allows for clocks that differ, and for late requests.

State = Literal["marked", "deleting", "deleted", "cleared"]


class MarkRecord(Record):
    v: V1
    state: State
    since: float
    nonce: str  # An ETag follows the bytes, and a swap must notice a state that came back.


@dataclass
class Mark:
    """One digest's mark, as it was last read or written."""

    records: StoreRecords
    key8: str
    digest: str
    clock: Callable[[], float]
    state: State
    since: float
    unchanged: Condition

    @classmethod
    async def read(
        cls, records: StoreRecords, key8: str, digest: str, clock: Callable[[], float]
    ) -> Self:
        record, unchanged = await records.read_versioned(MARK(key8, digest), MarkRecord)
        if record is None:
            return cls(records, key8, digest, clock, "cleared", 0, unchanged)
        return cls(records, key8, digest, clock, record.state, record.since, unchanged)

    @property
    def prefix(self) -> str:
        return artifact_prefix(self.key8, self.digest)

    @property
    def is_leased(self) -> bool:
        return self.state == "deleting" and self.clock() < self.since + LEASE_SECONDS

    async def become(self, state: State) -> bool:
        """Changes the mark. Returns False if another writer has changed it since it was read."""
        record = MarkRecord(v=1, state=state, since=self.clock(), nonce=secrets.token_hex(8))
        key = MARK(self.key8, self.digest)
        if unchanged := await self.records.swap(key, record, self.unchanged):
            self.state, self.since, self.unchanged = state, record.since, unchanged
        return unchanged is not None

    async def delete_artifact(self, remove: Callable[[Sequence[Entry]], Awaitable[None]]) -> None:
        """Deletes the files, once the caller has scanned the namespace since reading the mark.

        After a failure the lease has to run out, because a DELETE may still be on its way.
        """
        files = await self.records.entries(self.prefix)
        for start in range(0, len(files), _BATCH):
            try:
                async with asyncio.timeout(_BATCH_SECONDS):
                    if not await self.become("deleting"):
                        return
                    await remove(files[start : start + _BATCH])
            except TimeoutError:
                raise BackendError(f"deleting {self.prefix} took too long") from None
        if files:
            await self.become("deleted")

    async def clear(self, site: SiteRecord | None) -> None:
        """Clears the mark, or refuses unless the artifact is whole. A pointer has no `site`."""
        mark = self
        async for _ in swap_attempts():
            if mark.state == "cleared":
                return
            if mark.is_leased or not await mark.is_whole(site):
                break
            if await mark.become("cleared"):
                return
            mark = await self.read(self.records, self.key8, self.digest, self.clock)
        raise Refusal(Code.ARTIFACT_COLLECTED)

    async def is_whole(self, site: SiteRecord | None) -> bool:
        if site:
            return len(await self.records.keys(self.prefix)) >= site.files
        artifact = SiteReader(self.records, Address(self.key8, "")).open_artifact(self.digest)
        try:
            return await artifact.verify(set()) is None
        except DamagedObject:
            return False
