"""One process that accepts connections on a socket that is already listening."""

import asyncio
import gc
import logging
import math
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Protocol, cast

import uvicorn
from starlette.types import ASGIApp

from gateway.public.stats import CacheStats
from gateway.server.connection import Connection
from gateway.server.limits import Deadlines
from gateway.server.replays import Replays
from gateway.server.watching import Watch, watched
from gateway.storage.errors import StoreError

_DEADLINES = Deadlines()

log = logging.getLogger(__name__)


class Servable(Protocol):
    @property
    def app(self) -> ASGIApp: ...

    @property
    def replay_budget(self) -> int: ...


def configure_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("uvicorn.error").addFilter(_shorten_store_errors)


def _shorten_store_errors(record: logging.LogRecord) -> bool:
    """The app raises one to have a connection cut in mid-body. That is no bug to trace."""
    if record.exc_info and isinstance(error := record.exc_info[1], StoreError):
        record.msg, record.args, record.exc_info = "a response was cut short: %s", (error,), None
    return True


def stop_signal() -> asyncio.Event:
    """An event that SIGINT and SIGTERM set. A second Ctrl-C ends the process at once."""
    stop = asyncio.Event()

    def interrupted() -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, interrupted)
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    return stop


@asynccontextmanager
async def accepting(
    gateway: Servable,
    listener: socket.socket,
    deadlines: Deadlines = _DEADLINES,
    clock: Callable[[], float] = time.monotonic,
    watch: Watch | None = None,
) -> AsyncIterator[CacheStats]:
    """Serve for the length of the block, then let the requests under way finish."""
    replays = Replays(gateway.replay_budget, clock)
    config = uvicorn.Config(
        watched(gateway.app, watch) if watch else gateway.app,
        http=cast(type[Connection], partial(Connection, replays, deadlines, watch)),
        ws="none",
        lifespan="off",
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,  # it would hold signatures
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=math.ceil(deadlines.drain) + 2,  # connections are cut first
    )
    # The caches are many small objects in no cycle, which the collector would keep walking.
    gc.set_threshold(20_000, 20, 20)
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield replays.stats
    finally:
        server.should_exit = True
        if not (await asyncio.wait([serving], timeout=1))[0]:
            log.warning("waiting up to %d s for the requests under way", deadlines.drain)
        await serving


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn's handlers would kill the process before the store is closed
