"""Waiting for, and repeating, background work."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

from gateway.errors import BackendError

log = logging.getLogger(__name__)


async def until_first(*work: Coroutine[object, object, object]) -> None:
    """Returns, or raises, as the first of them does. The others are cancelled."""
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
    """Runs `work` in a thread that, unlike `asyncio.to_thread`'s, does not hold up an exit."""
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
async def repeating(
    write: Callable[[], Awaitable[None]], seconds: float, last_seconds: float = 3
) -> AsyncIterator[None]:
    """Writes every so often, and within `last_seconds` at the end. A failure is only logged."""
    ended = asyncio.Event()

    async def repeat() -> None:
        failing = last = False
        while not last:
            await until_first(asyncio.sleep(seconds), ended.wait())
            last = ended.is_set()
            try:
                await write()
                failing = False
            except (OSError, BackendError) as error:
                if not failing:
                    log.error("cannot write: %s", error)
                failing = True

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        ended.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(task, last_seconds)
