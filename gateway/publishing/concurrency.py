"""Doing much at once, without keeping visitors waiting."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from signer import Code, Refusal

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

PAUSES = (0.5, 1, 2, 4, 8, 15)  # seconds before each further try

_SWAP_ATTEMPTS = 12

# Not the loop's own threads, in whose queue a visitor's work would wait behind a publisher's.
# For the same reason, the operator's tokens do not share theirs with self-registered ones.
_THREADS = {True: ThreadPoolExecutor(2, "publishing"), False: ThreadPoolExecutor(1, "untrusted")}

# Whether the work of the present request is for one of the operator's tokens.
for_trusted = ContextVar("for_trusted", default=True)


async def off_loop(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    threads = _THREADS[for_trusted.get()]
    return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)


async def patiently(attempt: Callable[[], Awaitable[T]], passes: Callable[[Exception], bool]) -> T:
    """Try again, a few times, after a failure that may pass."""
    for pause in PAUSES:
        try:
            return await attempt()
        except Exception as error:
            if not passes(error):
                raise
        await asyncio.sleep(pause)
    return await attempt()


async def when_free(request: Callable[[], Awaitable[T]]) -> T:
    """Wait out a proxy that is busy with other large bodies, and so has written nothing."""
    return await patiently(
        request, lambda error: isinstance(error, Refusal) and error.code is Code.BUSY
    )


async def until_swapped(attempt: Callable[[], Awaitable[bool]], failure: Exception) -> None:
    """Repeat a read and its compare-and-swap, a few times, while other writers get there first."""
    for earlier in range(_SWAP_ATTEMPTS):
        if await attempt():
            return
        await asyncio.sleep(random.uniform(0, 0.02 * earlier))
    raise failure


class Semaphores:
    """A semaphore for each name, which exists only while it is in use."""

    def __init__(self) -> None:
        self._in_use = WeakValueDictionary[str, asyncio.Semaphore]()

    def of(self, name: str, value: int = 1) -> asyncio.Semaphore:
        return self._in_use.setdefault(name, asyncio.Semaphore(value))
