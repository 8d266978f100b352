"""Doing many things at once: fanning out, retrying, sharing room, and showing progress."""

import asyncio
import random
from collections import Counter
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Sized,
)
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

Advance = Callable[[int], None]  # is given the bytes just done; may be called from any thread
Progress = Callable[[str, int], Advance]  # starts a named stage of so many bytes


def silently(stage: str, total: int) -> Advance:
    return lambda done: None


T = TypeVar("T")
R = TypeVar("R")


if TYPE_CHECKING:  # The type checker already knows how the results of `gather` are typed.
    together = asyncio.gather
else:

    async def together(*awaitables):
        """Awaits them side by side. A failure is raised only once nothing is still running."""
        results = await asyncio.gather(*awaitables, return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results


async def for_each(
    items: Iterable[T], action: Callable[[T], Awaitable[R]], at_once: int = 16
) -> list[R]:
    """Runs the action on several items at once, and returns the results in the items' order.

    The first failure stops the rest, and is raised.
    """
    remaining, results = enumerate(items), dict[int, R]()

    async def drain() -> None:
        for index, item in remaining:
            results[index] = await action(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(at_once, len(items)) if isinstance(items, Sized) else at_once):
                group.create_task(drain())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
    return [results[index] for index in range(len(results))]


async def run_stage(
    progress: Progress,
    stage: str,
    items: Collection[T],
    action: Callable[[T], Awaitable[object]],
    at_once: int = 16,
) -> None:
    """Does what `for_each` does, and shows its progress in items."""
    advance = progress(stage, len(items))

    async def counted(item: T) -> None:
        await action(item)
        advance(1)

    await for_each(items, counted, at_once)


Ts = TypeVarTuple("Ts")

PAUSES = (0.5, 1, 2, 4, 8, 15)  # seconds before each further try

_SWAP_ATTEMPTS = 12
_CHUNK_BYTES = 512 * 1024

# Not the loop's own threads, in whose queue a visitor's work would wait behind a publisher's.
# For the same reason, the operator's tokens do not share theirs with self-registered ones.
_THREADS = {True: ThreadPoolExecutor(2, "publishing"), False: ThreadPoolExecutor(1, "untrusted")}

# Whether the work of the present request is for one of the operator's tokens.
for_trusted = ContextVar("for_trusted", default=True)


async def in_thread(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    threads = _THREADS[for_trusted.get()]
    return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)


async def with_retries(
    attempt: Callable[[], Awaitable[T]], passes: Callable[[Exception], bool]
) -> T:
    """Tries again, a few times, after a failure that may pass."""
    for pause in PAUSES:
        try:
            return await attempt()
        except Exception as error:
            if not passes(error):
                raise
        await asyncio.sleep(pause)
    return await attempt()


async def swap_attempts() -> AsyncIterator[int]:
    """Counts the few tries that a compare-and-swap gets, with a random pause between them."""
    for attempt in range(_SWAP_ATTEMPTS):
        await asyncio.sleep(random.uniform(0, 0.02 * max(0, attempt - 1)))
        yield attempt


async def in_chunks(body: bytes) -> AsyncIterator[bytes]:
    """Lets the receiver of a large body give way to other tasks between its parts."""
    for start in range(0, len(body), _CHUNK_BYTES):
        yield body[start : start + _CHUNK_BYTES]


class Semaphores:
    """A semaphore for each name, which exists only while it is in use."""

    def __init__(self) -> None:
        self._in_use = WeakValueDictionary[str, asyncio.Semaphore]()

    def of(self, name: str, value: int = 1) -> asyncio.Semaphore:
        return self._in_use.setdefault(name, asyncio.Semaphore(value))


class FairShare:
    """An owner may hold up to half of what the other owners leave free, so some is always left.

    An owner that holds nothing may take anything that fits, so that a large request is not refused
    while there is room for it. Nobody waits: a request that does not fit raises `refusal` at once.
    """

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._held = Counter[str]()

    @contextmanager
    def hold(self, owner: str, units: int, refusal: Exception) -> Iterator[None]:
        held = self._held[owner]
        if units > self._free or (held and 2 * (held + units) > self._free + held):
            raise refusal
        self._add(owner, units)
        try:
            yield
        finally:
            self._add(owner, -units)

    def _add(self, owner: str, units: int) -> None:
        self._free -= units
        self._held[owner] += units
        if not self._held[owner]:
            del self._held[owner]
