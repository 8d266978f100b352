"""Binds the socket and keeps the workers running. It answers no request itself.

A worker reads its settings from standard input, writes to a socket of its own when it is serving,
and stops when its input closes. So it stops with its supervisor, even one that was killed outright.
It shares the supervisor's standard output, to which an access log may go.
"""

import asyncio
import json
import logging
import os
import socket
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import uvloop

from gateway.app import Gateway, open_api, open_gateway
from gateway.data_folder import DataFolder
from gateway.maintenance.daily import collecting_daily
from gateway.server.tasks import until_first
from gateway.server.telemetry.access_log import access_log
from gateway.server.telemetry.events import Observer, RequestEvent
from gateway.server.telemetry.metrics import WorkerMetrics
from gateway.server.telemetry.traffic import TrafficRecorder
from gateway.server.worker import accepting, configure_logging, stop_signal
from gateway.settings import Settings
from gateway.web import Sender

WhenServing = Callable[[Gateway, str], Coroutine[object, object, None]]

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class CannotListen(OSError):
    pass


def run(settings: Settings, when_serving: WhenServing) -> None:
    """Runs the workers. `when_serving` gets a gateway on their store, and their local URL.

    If it raises, the server stops.
    """
    configure_logging()
    with _listen(settings.host, settings.port) as listener:
        uvloop.run(_supervise(settings, listener, when_serving))


def run_api(settings: Settings, gateway_url: str, when_serving: Callable[[str], None]) -> None:
    """Serves the API alone, in one process."""

    async def serve(listener: socket.socket) -> None:
        stop = stop_signal()
        async with open_api(settings, gateway_url) as api, accepting(api, listener):
            when_serving(_local_url(listener))
            await stop.wait()

    configure_logging()
    with _listen(settings.host, settings.port) as listener:
        uvloop.run(serve(listener))


async def _supervise(
    settings: Settings, listener: socket.socket, when_serving: WhenServing
) -> None:
    stop, url = stop_signal(), _local_url(listener)
    async with AsyncExitStack() as running, AsyncExitStack() as starting:
        await running.enter_async_context(exporting_metrics(settings))
        # It is opened first, so that a bad setting is reported once, and not by every worker.
        gateway, _ = await starting.enter_async_context(observed_gateway(settings, WorkerMetrics()))
        DataFolder(settings.data).replace("url", url)
        await running.enter_async_context(workers(settings, listener, stop))
        if not stop.is_set():
            await until_first(when_serving(gateway, url), stop.wait())
        await starting.aclose()
        await running.enter_async_context(
            collecting_daily(settings.store, DataFolder(settings.data))
        )
        await stop.wait()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise CannotListen(f"cannot listen on {host} port {port}: {reason}") from error


def _local_url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = _LOOPBACK.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


_RESTART_SECONDS = 1  # A worker that keeps ending is started no more often than this.

log = logging.getLogger(__name__)


@asynccontextmanager
async def workers(
    settings: Settings, listener: socket.socket, stop: asyncio.Event
) -> AsyncIterator[None]:
    """Runs them during the block, which starts once all are serving or `stop` is set."""
    started = [asyncio.Event() for _ in range(settings.workers)]
    keepers = asyncio.gather(*(_keep_one(settings, listener, each, stop) for each in started))
    keepers.add_done_callback(lambda _: stop.set())  # A keeper's failure is raised below.
    try:
        for each in started:
            await until_first(each.wait(), stop.wait())
        yield
    finally:
        stop.set()
        listener.close()  # New clients are then refused, and do not wait while the workers finish.
        await keepers


async def _keep_one(
    settings: Settings, listener: socket.socket, started: asyncio.Event, stop: asyncio.Event
) -> None:
    while not stop.is_set():
        pause = asyncio.create_task(asyncio.sleep(_RESTART_SECONDS))
        try:
            pid, status = await _run_one(settings, listener, started, stop)
        except OSError as error:
            if not started.is_set():
                raise
            log.error("cannot start a worker, and will try again: %s", error)
        else:
            # A worker that was killed has a status below 0.
            if status > 0 and not started.is_set():
                raise ChildProcessError(f"a worker could not start, and ended with status {status}")
            if not stop.is_set():
                log.error("worker %d ended with status %d; starting another", pid, status)
        await until_first(asyncio.wait([pause]), stop.wait())


async def _run_one(
    settings: Settings, listener: socket.socket, started: asyncio.Event, stop: asyncio.Event
) -> tuple[int, int]:
    """Returns the worker's process id and exit status."""
    # With -P, a `gateway` folder in the working directory cannot stand in for this package.
    command = (sys.executable, "-P", "-m", __name__)
    # The secrets are inherited, in the environment or the data folder.
    orders = json.dumps(settings.model_dump(exclude={"secret", "previous_secret"}), default=str)
    # Otherwise glibc gives each thread a heap of its own, and what one frees another cannot use.
    variables = {"MALLOC_ARENA_MAX": "1", **os.environ}
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            descriptors = [listener.fileno(), theirs.fileno()]
            worker = await asyncio.create_subprocess_exec(
                *command,
                *map(str, descriptors),
                stdin=PIPE,
                pass_fds=descriptors,
                env=variables,
                start_new_session=True,  # Ctrl-C must reach it only through the supervisor.
            )
        assert worker.stdin
        with suppress(RuntimeError):  # uvloop raises this if the worker has been killed already.
            worker.stdin.write(f"{orders}\n".encode())
        ours.setblocking(False)
        if await asyncio.get_running_loop().sock_recv(ours, 1):
            started.set()
    await until_first(worker.wait(), stop.wait())
    worker.stdin.close()
    return worker.pid, await worker.wait()


@asynccontextmanager
async def observed_gateway(
    settings: Settings, tallies: WorkerMetrics
) -> AsyncIterator[tuple[Gateway, Observer | None]]:
    """Opens the gateway, and gives it with what to tell of each request."""
    watches: list[Observer] = []

    def watch_all(served: RequestEvent, sender: Sender) -> None:
        for each in watches:
            each(served, sender)

    async with AsyncExitStack() as running:
        enter, port = running.enter_async_context, settings.metrics_port
        gateway = await enter(open_gateway(settings, wrap=tallies.timed if port else None))
        if settings.access_log:
            watches.append(await enter(access_log(settings.access_log, settings.trusted_proxy)))
        if port:
            from gateway.server.telemetry import (
                prometheus,  # so that only its users load prometheus_client
            )

            await enter(prometheus.sharing(tallies, settings.data / f"metrics-{port}"))
            watches.append(tallies.watch)
        yield gateway, watch_all if len(watches) > 1 else next(iter(watches), None)


@asynccontextmanager
async def exporting_metrics(settings: Settings) -> AsyncIterator[None]:
    async with AsyncExitStack() as running:
        if port := settings.metrics_port:
            from gateway.server.telemetry import prometheus

            DataFolder(settings.data).create()
            folder = settings.data / f"metrics-{port}"
            await running.enter_async_context(
                prometheus.exporting(settings.metrics_host, port, folder)
            )
        yield


def _recorder(settings: Settings, gateway: Gateway) -> TrafficRecorder | None:
    return TrafficRecorder(gateway.store) if gateway.store and not settings.no_traffic else None


async def _serve(settings: Settings, listener: socket.socket, readiness: socket.socket) -> None:
    stop, tallies, loop = stop_signal(), WorkerMetrics(), asyncio.get_running_loop()
    async with (
        observed_gateway(settings, tallies) as (gateway, watch),
        accepting(gateway, listener, watch=watch, traffic=_recorder(settings, gateway)) as replays,
    ):
        tallies.caches = {**gateway.caches, "replays": replays}
        loop.add_reader(sys.stdin, stop.set)
        with readiness, suppress(ConnectionError):  # The supervisor may have gone already.
            readiness.send(b"1")
        await stop.wait()
        loop.remove_reader(sys.stdin)


if __name__ == "__main__":
    configure_logging()
    sockets = [socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:]]
    uvloop.run(_serve(Settings(**json.loads(input())), *sockets))
