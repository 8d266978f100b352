"""Rendering, each time in a process of its own, so that it cannot stall or crash ours."""

import asyncio
import pickle
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any

from gateway.concurrency import Semaphores, in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.access.actor import Shares, Tenant
from gateway.render.errors import RenderError

MAX_RUNNING = 2
MAX_SECONDS = 180

# -P: a `gateway` folder in the working directory must not stand in for this package.
_COMMAND = (sys.executable, "-P", "-m", "gateway.publishing.child")


class RenderQueue:
    def __init__(self, scratch: Path | None = None) -> None:
        self.scratch = scratch  # for temporary files, if not the system's folder
        self._places = Shares("renders", trusted=36, untrusted=16)
        self._turns = Semaphores()
        self._untrusted = asyncio.Semaphore(MAX_RUNNING - 1)
        self._running = asyncio.Semaphore(MAX_RUNNING)

    @asynccontextmanager
    async def turn(self, tenant: Tenant) -> AsyncIterator[None]:
        """Waits for a turn, which is held while a site is read as well as rendered, to bound both.

        A tenant has no more in the common line than could run at once, so tenants take turns.
        """
        own_line = self._turns.of(tenant.name, MAX_RUNNING if tenant.trusted else 1)
        with self._places.hold(tenant):
            async with (
                own_line,
                nullcontext() if tenant.trusted else self._untrusted,
                self._running,
            ):
                yield


async def in_child(
    function: str, arguments: Sequence[object], descriptors: Sequence[int] = ()
) -> Any:
    """Calls a function in a new process. It is given by name, so only that process imports it."""
    job = await in_thread(pickle.dumps, (function, arguments))
    try:
        # A session of its own keeps Ctrl-C from it, while the server finishes what is under way.
        child = await asyncio.create_subprocess_exec(
            *_COMMAND,
            str(MAX_SECONDS),
            stdin=PIPE,
            stdout=PIPE,
            pass_fds=descriptors,
            start_new_session=True,
        )
    except OSError as error:  # out of processes, memory or descriptors
        raise PublishError(Problem.BUSY, f"The renderer cannot start: {error.strerror}") from error
    assert child.stdin
    assert child.stdout
    try:
        if not child.stdin.is_closing():  # uvloop would raise, for a child that is dead already
            child.stdin.write(job)
        output = await child.stdout.read()
    finally:
        child.stdin.close()  # which ends a child that is still at work
        status = await child.wait()
    if status != 0:
        message = f"The renderer crashed, or needed over {MAX_SECONDS} s (status {status})"
        raise PublishError(Problem.RENDER_FAILED, message)
    outcome = await in_thread(pickle.loads, output)
    if isinstance(outcome, RenderError):
        raise PublishError(Problem.RENDER_FAILED, outcome.message, outcome.code)
    return outcome
