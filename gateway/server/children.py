"""The workers: child processes that share the supervisor's socket, and are replaced if they end.

A worker reads its settings from standard input, says on standard output when it is serving, and
stops when its input closes. So it stops with its supervisor, even one that was killed outright.
"""

import asyncio
import json
import logging
import os
import socket
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import uvloop

from gateway.server.observing import observed_gateway
from gateway.server.tallies import Tallies
from gateway.server.tasks import until_first
from gateway.server.worker import accepting, configure_logging, stop_signal
from gateway.settings import Settings

_RESTART_SECONDS = 1  # the least time between two starts in one place

log = logging.getLogger(__name__)


@asynccontextmanager
async def workers(
    settings: Settings, listener: socket.socket, stop: asyncio.Event
) -> AsyncIterator[None]:
    """The block starts once all are serving, or `stop` is set. Leaving it stops them."""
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
            if (
                status > 0 and not started.is_set()
            ):  # A worker that was killed has a status below 0.
                raise ChildProcessError(f"a worker could not start, and ended with status {status}")
            if not stop.is_set():
                log.error("worker %d ended with status %d; starting another", pid, status)
        await until_first(asyncio.wait([pause]), stop.wait())


async def _run_one(
    settings: Settings, listener: socket.socket, started: asyncio.Event, stop: asyncio.Event
) -> tuple[int, int]:
    """Returns the worker's process id and exit status."""
    # With -P, a `gateway` folder in the working directory cannot stand in for this package.
    command = (sys.executable, "-P", "-m", __name__, str(listener.fileno()))
    # The secrets are inherited, in the environment or the data folder.
    orders = json.dumps(settings.model_dump(exclude={"secret", "previous_secret"}), default=str)
    # Otherwise glibc gives each thread a heap of its own, and what one frees another cannot use.
    variables = {"MALLOC_ARENA_MAX": "1", **os.environ}
    worker = await asyncio.create_subprocess_exec(
        *command,
        stdin=PIPE,
        stdout=PIPE,
        pass_fds=[listener.fileno()],
        env=variables,
        start_new_session=True,  # Ctrl-C must reach it only through the supervisor.
    )
    assert worker.stdin
    assert worker.stdout
    with suppress(RuntimeError):  # uvloop raises this if the worker has been killed already.
        worker.stdin.write(f"{orders}\n".encode())
    if await worker.stdout.readline():
        started.set()
    await until_first(worker.wait(), stop.wait())
    worker.stdin.close()
    return worker.pid, await worker.wait()


async def _serve(settings: Settings, listener: socket.socket) -> None:
    stop, tallies, loop = stop_signal(), Tallies(), asyncio.get_running_loop()
    async with (
        observed_gateway(settings, tallies) as (gateway, watch),
        accepting(gateway, listener, watch=watch) as replays,
    ):
        tallies.caches = {**gateway.caches, "replays": replays}
        loop.add_reader(sys.stdin, stop.set)
        print("serving", flush=True)
        await stop.wait()
        loop.remove_reader(sys.stdin)


if __name__ == "__main__":
    configure_logging()
    uvloop.run(_serve(Settings(**json.loads(input())), socket.socket(fileno=int(sys.argv[1]))))
