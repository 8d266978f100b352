"""Caches that synchronous code can ask.

A response is decided without waiting. When something that it needs is not in memory, the cache
raises `NotLoaded`. The caller awaits the load and then decides again from the start.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from gateway.errors import BackendError

T = TypeVar("T")

# A request keeps what was loaded for it, so it makes progress even if the caches drop it at once.
Loaded = dict[Hashable, Any]
Loads = Mapping[Hashable, Callable[[], Awaitable[T]]]

_LOAD_SECONDS = 45
_MAX_LOADS = 100


class NotLoaded(Exception):
    """Each of `loads` starts a read, and gives a future of what belongs under its key."""

    def __init__(self, loads: Mapping[Hashable, Callable[[], asyncio.Future[Any]]]) -> None:
        self.loads = loads

    async def load_into(self, loaded: Loaded) -> None:
        futures = [load() for load in self.loads.values()]
        # Gathering one future would only cost another turn of the event loop.
        values = await asyncio.gather(*futures) if len(futures) > 1 else [await futures[0]]
        loaded.update(zip(self.loads, values, strict=True))


async def once_loaded(get: Callable[[], T], loaded: Loaded, missing: NotLoaded | None = None) -> T:
    """Loads whatever `get` lacks, starting with `missing`, until it returns."""
    for _ in range(_MAX_LOADS):
        if missing:
            await missing.load_into(loaded)
        try:
            return get()
        except NotLoaded as error:
            missing = error.with_traceback(None)
    raise BackendError("the store is too slow to confirm the head")


def read_ahead(get: Callable[[Loaded], object]) -> None:
    """Starts the reads that `get` would ask for, so that they run beside another round trip."""
    try:
        get({})
    except NotLoaded as missing:
        for load in missing.loads.values():
            load().cancel()  # Nobody waits, but the read goes on.


class SingleFlight(Generic[T]):
    """Runs one piece of work for each key, however many callers ask for it at once.

    The work is a task of its own, so that cancelling its first caller does not fail the others. It
    has a deadline, because later callers join it: one hung read would otherwise keep failing them
    after the store has recovered.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._under_way: dict[Hashable, tuple[asyncio.Task[None], list[asyncio.Future[T]]]] = {}

    def start(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> None:
        if key not in self._under_way:
            self._under_way[key] = asyncio.create_task(self._fly(key, work)), []

    def join(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> asyncio.Future[T]:
        self.start(key, work)
        task, waiters = self._under_way[key]
        waiters.append(task.get_loop().create_future())
        return waiters[-1]

    async def _fly(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> None:
        task, waiters = self._under_way[key]
        deadline = task.get_loop().call_later(self._seconds, task.cancel)
        outcome: T | Exception = BackendError(f"no answer within {self._seconds} s")
        try:
            outcome = await work()
        except Exception as error:
            outcome = error
        finally:
            deadline.cancel()
            del self._under_way[key]
            for waiter in waiters:
                if waiter.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    waiter.set_exception(outcome)
                else:
                    waiter.set_result(outcome)


@dataclass(slots=True)
class CacheStats:
    size: Callable[[], float]  # In bytes.
    hits: int = 0
    misses: int = 0


class Cache(Generic[T]):
    """Drops the least recently used entries to stay within a number of bytes.

    It does not use cachetools, whose lookup costs five times as much, several times per request.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.size = 0
        self._entries = OrderedDict[Hashable, T]()
        self._weights: dict[Hashable, int] = {}
        self._flights = SingleFlight[T](_LOAD_SECONDS)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def get(self, key: Hashable) -> T | None:
        if (value := self._entries.get(key)) is not None:
            self._entries.move_to_end(key)
        return value

    def put(self, key: Hashable, value: T, weight: int) -> T:
        """Adds an entry. One that outweighs the budget is kept alone, as it is in use anyway."""
        self.drop(key)
        self.size += weight
        while self.size > self.budget and self._entries:
            self.drop(next(iter(self._entries)))
        self._entries[key], self._weights[key] = value, weight
        return value

    def drop(self, key: Hashable) -> None:
        self._entries.pop(key, None)
        self.size -= self._weights.pop(key, 0)

    def start(self, key: Hashable, load: Callable[[], Awaitable[Any]]) -> None:
        """Loads a missing entry in the background. It is up to `load` to `put` its result."""
        if key not in self._entries:
            self._flights.start(key, load)

    def need(self, key: Hashable, loaded: Loaded, loads: Loads[T]) -> T:
        """Returns what was loaded for this request as a missing entry, or raises `NotLoaded`.

        `loads` has the load for `key`, and any others that are worth running beside it.
        """
        if key not in loaded:
            missing = [each for each in loads if each not in self and each not in loaded]
            raise NotLoaded(
                {each: partial(self._flights.join, each, loads[each]) for each in missing}
            )
        value: T = loaded[key]
        return value
