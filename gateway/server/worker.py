"""One process that accepts connections on a socket that is already listening."""

import asyncio
import gc
import logging
import math
import os
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import partial
from typing import Protocol, cast

import uvicorn
from starlette.types import ASGIApp

from gateway.errors import BackendError
from gateway.proxy.app import Proxy
from gateway.public.app import Public
from gateway.public.cache import CacheStats
from gateway.server.connection_pool import ConnectionPool
from gateway.server.fast_path import FastConnection
from gateway.server.limits import Limits, raise_descriptor_limit
from gateway.server.recogniser import Recogniser
from gateway.server.replays import Replays
from gateway.server.telemetry.events import Observer, watched
from gateway.server.telemetry.traffic import TrafficRecorder

log = logging.getLogger(__name__)


class Servable(Protocol):
    @property
    def app(self) -> ASGIApp: ...

    @property
    def replay_budget(self) -> int: ...

    @property
    def public(self) -> Public | None: ...

    @property
    def proxy(self) -> Proxy | None: ...


def configure_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("uvicorn.error").addFilter(_shorten_store_errors)


def _shorten_store_errors(record: logging.LogRecord) -> bool:
    """Drops the traceback of a store error, which the app raises to cut a body short."""
    if record.exc_info and isinstance(error := record.exc_info[1], BackendError):
        record.msg, record.args, record.exc_info = "a response was cut short: %s", (error,), None
    return True


def stop_signal() -> asyncio.Event:
    """Returns an event that SIGINT and SIGTERM set. A second Ctrl-C ends the process at once.

    SIGHUP sets it only in a terminal, where it means that the window has closed. Elsewhere it comes
    from a tool that expects a reload, such as logrotate, and must not take the sites down.
    """
    stop = asyncio.Event()

    def interrupted() -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def hung_up() -> None:
        if in_terminal:
            log.warning("stopping on SIGHUP")
            stop.set()
        else:
            log.warning("ignoring SIGHUP, since there is nothing to reload")

    in_terminal, loop = any(map(os.isatty, range(3))), asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, hung_up)
    loop.add_signal_handler(signal.SIGINT, interrupted)
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    return stop


@asynccontextmanager
async def accepting(
    gateway: Servable,
    listener: socket.socket,
    limits: Limits | None = None,
    clock: Callable[[], float] = time.monotonic,
    watch: Observer | None = None,
    traffic: TrafficRecorder | None = None,
) -> AsyncIterator[CacheStats]:
    """Serves for the length of the block, then lets the requests under way finish."""
    limits = limits or Limits(connections=raise_descriptor_limit())
    tally = traffic.recent if traffic else None
    replays, pool = Replays(gateway.replay_budget, clock, tally), ConnectionPool(limits)
    parts = gateway.public, gateway.proxy, Recogniser(), replays, pool, watch
    config = uvicorn.Config(
        watched(gateway.app, watch, tally) if watch or traffic else gateway.app,
        http=cast(type[FastConnection], partial(FastConnection, *parts)),
        ws="none",
        lifespan="off",
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,  # It would hold signatures.
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=math.ceil(limits.drain) + 2,  # Connections are cut first.
    )
    # The caches are many small objects in no cycle, which the collector would keep walking.
    gc.set_threshold(20_000, 20, 20)
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    checking = asyncio.create_task(pool.keep_checking())
    async with traffic.recording(replays.count_all) if traffic else nullcontext():
        try:
            yield replays.stats
        finally:
            server.should_exit = True
            if not (await asyncio.wait([serving], timeout=1))[0]:
                log.warning("waiting up to %d s for the requests under way", limits.drain)
            await serving
            checking.cancel()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn's handlers would kill the process before the store is closed.
