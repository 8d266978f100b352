"""What the caches share: one load for many callers, and their figures for the metrics."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from gateway.errors import BackendError

T = TypeVar("T")


class SingleFlight(Generic[T]):
    """The work fills its cache before its flight ends, so a caller always finds one or the other.

    It runs as a task of its own. Run by its first caller, it would be cancelled along with that
    caller, and would fail everyone who had joined. It has a deadline, because everyone who comes
    later joins it: one hung read would otherwise outlast the store's recovery.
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
    size: Callable[[], float]  # in bytes
    hits: int = 0
    misses: int = 0
