"""The timer with which a running gateway collects once a day."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from gateway.data_folder import DataFolder
from gateway.errors import BackendError
from gateway.maintenance.gc import Run, collect_store
from gateway.stamps import Stamps
from gateway.storage import open_store
from gateway.versions.direct import StoreRecords

_DAY = 86_400
_FIRST_RUN_SECONDS = 600  # A server that is only being tried out collects nothing.
_LAST_RUN = "collected"

log = logging.getLogger(__name__)


@asynccontextmanager
async def collecting_daily(url: str | None, data: DataFolder) -> AsyncIterator[None]:
    """Collects during the block. The data folder has the last run's time, for after a restart."""

    async def collect() -> None:
        with Stamps.open(data.stamps) as stamps:
            async with open_store(url, data.store) as store:
                run = Run(StoreRecords(store), stamps=stamps)
                await collect_store(run, forecast=False)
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
