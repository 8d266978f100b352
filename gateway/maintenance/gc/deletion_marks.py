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
from collections.abc import Callable
from typing import Literal

from gateway.concurrency import until_swapped
from gateway.errors import BackendError
from gateway.maintenance.gc.run import Run
from gateway.maintenance.inventory import entries_under, keys_under, read_record, swap
from gateway.maintenance.verify import Verdict, judge_artifact
from gateway.site.keys import MARK, artifact_prefix
from gateway.site.records import V1, Record, SiteRecord
from gateway.storage.store import Store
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


class Mark:
    """One digest's mark, as it was last read or written."""

    def __init__(self, store: Store, key8: str, digest: str, clock: Callable[[], float]) -> None:
        self.state: State = "cleared"
        self.since = 0.0
        self.prefix = artifact_prefix(key8, digest)
        self._store = store
        self._artifact = (key8, digest)
        self._clock = clock
        self._unchanged = Condition(None)

    async def read(self) -> "Mark":
        record, self._unchanged = await read_record(self._store, MARK(*self._artifact), MarkRecord)
        self.state, self.since = (record.state, record.since) if record else ("cleared", 0)
        return self

    @property
    def is_leased(self) -> bool:
        return self.state == "deleting" and self._clock() < self.since + LEASE_SECONDS

    async def become(self, state: State) -> bool:
        """False if another writer has changed the mark since it was read."""
        record = MarkRecord(v=1, state=state, since=self._clock(), nonce=secrets.token_hex(8))
        if unchanged := await swap(self._store, MARK(*self._artifact), record, self._unchanged):
            self.state, self.since, self._unchanged = state, record.since, unchanged
        return unchanged is not None

    async def delete_artifact(self, run: Run) -> None:
        """The caller has scanned since reading the mark. After a failure the lease has to run out,
        because a DELETE may still be on its way."""
        files = await entries_under(self._store, self.prefix)
        for start in range(0, len(files), _BATCH):
            try:
                async with asyncio.timeout(_BATCH_SECONDS):
                    if not await self.become("deleting"):
                        return
                    await run.remove(files[start : start + _BATCH])
            except TimeoutError:
                raise BackendError(f"deleting {self.prefix} took too long") from None
        if files:
            await self.become("deleted")

    async def clear(self, site: SiteRecord | None) -> None:
        """Refuses unless the artifact is whole. `site` is None for a legacy pointer."""

        async def attempt() -> bool:
            if self.state == "cleared":
                return True
            if self.is_leased or not await self._is_whole(site):
                raise Refusal(Code.ARTIFACT_COLLECTED)
            if await self.become("cleared"):
                return True
            await self.read()
            return False

        await until_swapped(attempt, Refusal(Code.ARTIFACT_COLLECTED))

    async def _is_whole(self, site: SiteRecord | None) -> bool:
        if site:
            return len(await keys_under(self._store, self.prefix)) >= site.files
        verdict, _ = await judge_artifact(self._store, *self._artifact, None)
        return verdict is Verdict.WHOLE
