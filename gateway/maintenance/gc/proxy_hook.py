"""What the proxy asks of the collector: to admit a head, and to run the API's gc or purge."""

import asyncio
import time
from collections.abc import Callable

from pydantic import ValidationError

from gateway.errors import BackendError
from gateway.maintenance.gc.deletion_marks import Mark
from gateway.maintenance.gc.old_versions import collect_namespace
from gateway.maintenance.gc.purge import purge
from gateway.maintenance.gc.run import Run
from gateway.maintenance.layout import read_layout
from gateway.maintenance.site_history import head_in, index_id_of
from gateway.site.collection import Order
from gateway.site.keys import INDEX, Address, site_decided_by
from gateway.site.records import parse_pointer
from gateway.stamps import Stamps
from gateway.storage.spool import Spool
from gateway.storage.store import Store
from signer import Code, Refusal


class Collector:
    def __init__(
        self, store: Store, stamps: Stamps, clock: Callable[[], float] = time.time
    ) -> None:
        self._store = store
        self._stamps = stamps
        self._clock = clock
        self._turn = asyncio.Lock()  # This bounds the memory, however many tokens ask.

    async def admit(self, key: str, body: Spool) -> None:
        """A body that is no valid head or pointer names nothing, and is the writer's business."""
        address, record = site_decided_by(key), b"" if body.path else bytes(body.held)
        assert address
        if key == address.pointer_key:
            try:
                digest = parse_pointer(record)
            except Refusal:
                return
            await (await self._mark(address, digest)).clear(None)
        elif (head := head_in(key, record)) and head.site:
            mark = await self._mark(address, head.site.digest)
            if mark.state != "cleared" and await self._serves_flat(address, index_id_of(head)):
                await mark.clear(head.site)

    async def run(self, key8: str, order: bytes) -> bytes:
        try:
            asked = Order.model_validate_json(order, by_name=False)
        except ValidationError:
            raise Refusal(Code.INVALID_COLLECT, "the body is not an order to collect") from None
        grace = 0 if asked.purge else asked.grace
        run = Run(self._store, grace, asked.dry_run, self._stamps, self._clock)
        async with self._turn:
            layout = await read_layout(self._store)
            try:
                if asked.purge:
                    address = Address(key8, asked.purge.slug)
                    await purge(run, address, asked.purge.revisions, layout)
                else:
                    await collect_namespace(run, key8, layout)
            except BackendError as error:
                run.report.problems.append(str(error))
        return run.report.model_dump_json().encode()

    async def _mark(self, address: Address, digest: str) -> Mark:
        return await Mark(self._store, address.key8, digest, self._clock).read()

    async def _serves_flat(self, address: Address, index_id: str | None) -> bool:
        is_packed = index_id and await self._store.stat(INDEX(*address, index_id))
        return not is_packed or await read_layout(self._store) == "worker"
