"""Single-flight: callers that want the same thing at the same time share one attempt."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Flights(Generic[T]):
    """The work fills its cache before its flight ends, so a caller always finds one or the other.

    It runs as a task of its own. Run by its first caller, it would be cancelled along with that
    caller, and would fail everyone who had joined.
    """

    def __init__(self) -> None:
        self._under_way: dict[Hashable, asyncio.Task[T]] = {}

    def start(self, key: Hashable, work: Callable[[], Coroutine[None, None, T]]) -> asyncio.Task[T]:
        if (task := self._under_way.get(key)) is None:
            task = self._under_way[key] = asyncio.create_task(work())
            task.add_done_callback(lambda done: self._land(key, done))
        return task

    async def join(self, key: Hashable, work: Callable[[], Coroutine[None, None, T]]) -> T:
        return await asyncio.shield(self.start(key, work))

    def _land(self, key: Hashable, task: asyncio.Task[T]) -> None:
        del self._under_way[key]
        if not task.cancelled():
            task.exception()  # it is for the callers to report, and there may be none
