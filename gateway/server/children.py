"""The workers beyond the first, as child processes that share its socket.

A child reads its settings from standard input, says on standard output when it is serving, and
stops when its input closes. So it stops with its parent, even one that was killed outright.
"""

import asyncio
import json
import logging
import socket
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvloop

from gateway.server.observing import serving
from gateway.server.tasks import until_first
from gateway.server.worker import configure_logging, stop_signal
from gateway.settings import Settings

_RESTART_SECONDS = 1

log = logging.getLogger(__name__)


@asynccontextmanager
async def children(
    settings: Settings, listener: socket.socket, stop: asyncio.Event
) -> AsyncIterator[None]:
    """Keep `workers - 1` children running until `stop` is set."""
    started = [asyncio.Event() for _ in range(settings.workers - 1)]
    keepers = asyncio.gather(*(_keep_one(settings, listener, each, stop) for each in started))
    if started:
        keepers.add_done_callback(lambda _: stop.set())  # one that fails is raised below
    try:
        for each in started:
            await until_first(each.wait(), stop.wait())
        yield
    finally:
        stop.set()
        await keepers


async def _keep_one(
    settings: Settings, listener: socket.socket, started: asyncio.Event, stop: asyncio.Event
) -> None:
    # -P: a `gateway` folder in the working directory must not stand in for this package.
    command = (sys.executable, "-P", "-m", __name__, str(listener.fileno()))
    # The secrets are inherited, in the environment or the data folder.
    orders = json.dumps(settings.model_dump(exclude={"secret", "previous_secret"}), default=str)
    while not stop.is_set():
        # Away from the terminal, so that Ctrl-C reaches it only through its parent.
        child = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, pass_fds=[listener.fileno()], start_new_session=True
        )
        assert child.stdin
        assert child.stdout
        child.stdin.write(f"{orders}\n".encode())
        await child.stdout.readline()
        started.set()
        await until_first(child.wait(), stop.wait())
        child.stdin.close()
        status = await child.wait()
        await until_first(asyncio.sleep(_RESTART_SECONDS), stop.wait())
        if not stop.is_set():
            log.error("worker %d ended with status %d; starting another", child.pid, status)


async def _run_child(settings: Settings, listener: socket.socket) -> None:
    stop = stop_signal()
    async with serving(settings, listener, first=False):
        loop = asyncio.get_running_loop()
        loop.add_reader(sys.stdin, stop.set)
        print("serving", flush=True)
        await stop.wait()
        loop.remove_reader(sys.stdin)


if __name__ == "__main__":
    configure_logging()
    uvloop.run(_run_child(Settings(**json.loads(input())), socket.socket(fileno=int(sys.argv[1]))))
