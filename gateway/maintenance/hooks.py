"""What the proxy asks of the collector: to admit a head, and to run the API's gc or purge."""

import asyncio
import time
from collections.abc import Callable

from gateway.errors import BackendError
from gateway.maintenance.gc import Rehearsal, Run, collect_namespace, due_to_expire
from gateway.maintenance.marks import Mark
from gateway.maintenance.purge import purge
from gateway.site.collection import Order
from gateway.site.index import index_id
from gateway.site.keys import INDEX, Address, site_decided_by
from gateway.site.records import AnyHead, Head, Pointer, decode_head
from gateway.stamps import Stamps
from gateway.storage.spool import Spool
from gateway.storage.store import Store
from gateway.versions.direct import StoreRecords
from gateway.versions.site import SiteReader
from signer import Code, Refusal


class StoreCollector:
    def __init__(
        self, store: Store, stamps: Stamps, clock: Callable[[], float] = time.time
    ) -> None:
        self._records = StoreRecords(store)
        self._stamps = stamps
        self._clock = clock
        self._turn = asyncio.Lock()  # bounds the memory, however many tokens ask

    async def admit(self, key: str, body: Spool) -> None:
        """Refuses a head or a pointer whose flat artifact has been collected."""
        address, record = site_decided_by(key), b"" if body.path else bytes(body.held)
        assert address
        try:
            head = None if key == address.pointer_key else decode_head(record, address)
            named = head.site if head else Pointer.decode(record)
        except ValueError:
            return  # It names nothing, and is the writer's business.
        if named:
            mark = await Mark.read(self._records, address.key8, named.digest, self._clock)
            if mark.state != "cleared" and await self._serves_flat(head):
                await mark.clear(head.site if head else None)

    async def run(self, key8: str, order: bytes) -> bytes:
        try:
            asked = Order.decode(order)
        except ValueError:
            raise Refusal(Code.INVALID_COLLECT, "the body is not an order to collect") from None
        records = Rehearsal(self._records) if asked.dry_run else self._records
        async with self._turn:
            run = Run(records, 0 if asked.purge else asked.grace, self._stamps, self._clock)
            try:
                if asked.purge:
                    await purge(run, key8, asked.purge)
                elif asked.proposal:
                    site = SiteReader(records, Address(key8, asked.proposal.slug))
                    ledger = await site.ledger()
                    proposed = ledger.model_copy(update={"retention": asked.proposal.policy})
                    run.report.expiring = await due_to_expire(run, site.address, proposed)
                else:
                    await collect_namespace(run, key8)
            except BackendError as error:
                run.report.problems.append(str(error))
        return run.report.model_dump_json().encode()

    async def _serves_flat(self, head: AnyHead | None) -> bool:
        key = INDEX(head.key8, head.slug, index_id(head)) if isinstance(head, Head) else None
        is_packed = key and await self._records.store.stat(key)
        return not is_packed or await self._records.layout() == "worker"
