"""The collector within a running gateway: what the proxy asks of it, and the daily run."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from pydantic import ValidationError

from gateway.data_folder import DataFolder
from gateway.errors import BackendError
from gateway.maintenance.gc import collect_namespace, collect_store
from gateway.maintenance.heads import head_in
from gateway.maintenance.history import index_id_of
from gateway.maintenance.layout import read_layout
from gateway.maintenance.marks import Mark
from gateway.maintenance.purge import purge
from gateway.maintenance.run import Run
from gateway.site.collection import Order
from gateway.site.keys import INDEX, Address, site_decided_by
from gateway.site.records import parse_pointer
from gateway.stamps import Stamps
from gateway.storage import open_store
from gateway.storage.spool import Spool
from gateway.storage.store import Store
from signer import Code, Refusal

_DAY = 86_400
_FIRST_RUN_SECONDS = 600  # A server that is only being tried out collects nothing.
_LAST_RUN = "collected"

log = logging.getLogger(__name__)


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
            raise Refusal(Code.INVALID_COLLECT) from None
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


@asynccontextmanager
async def collecting_daily(url: str | None, data: DataFolder) -> AsyncIterator[None]:
    """The time of the last run is kept in the data folder, so restarts do not put it off."""

    async def collect() -> None:
        with Stamps.open(data.stamps) as stamps:
            async with open_store(url, data.store) as store:
                run = Run(store, stamps=stamps)
                await collect_store(run, await read_layout(store))
        for problem in run.report.problems:
            log.warning("gc kept what it could not read or remove: %s", problem)

    async def repeat() -> None:
        last = 0.0
        with suppress(OSError, ValueError):
            last = float(data.read(_LAST_RUN) or 0)
        await asyncio.sleep(max(_FIRST_RUN_SECONDS, min(_DAY, last + _DAY - time.time())))
        while True:
            try:
                await collect()
                await asyncio.to_thread(data.replace, _LAST_RUN, str(time.time()))
            except (BackendError, OSError) as error:
                log.warning("gc failed: %s", error)
            except Exception:
                log.exception("gc failed")
            await asyncio.sleep(_DAY)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
