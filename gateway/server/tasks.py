"""Waiting for, and repeating, background work."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

_LAST_WRITE_SECONDS = 3

log = logging.getLogger(__name__)


async def until_first(*work: Coroutine[object, object, object]) -> None:
    """Return, or raise, as the first of them does. The others are cancelled."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()


async def on_daemon_thread(work: Callable[[], None]) -> None:
    """Unlike `asyncio.to_thread`, it lets the process end while `work` is blocked."""
    outcome = Future[None]()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    await asyncio.wrap_future(outcome)


@asynccontextmanager
async def repeating(write: Callable[[], Awaitable[None]], seconds: float) -> AsyncIterator[None]:
    """Write every so often, and once more at the end. A full disk does not stop the server."""
    ended = asyncio.Event()

    async def repeat() -> None:
        failing = last = False
        while not last:
            await until_first(asyncio.sleep(seconds), ended.wait())
            last = ended.is_set()
            try:
                await write()
                failing = False
            except OSError as error:
                if not failing:
                    log.error("cannot write: %s", error)
                failing = True

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        ended.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(task, _LAST_WRITE_SECONDS)
