"""Bounds on how much is under way at once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 16


async def map_bounded(action: Callable[[T], Awaitable[R]], items: Iterable[T]) -> list[R]:
    """The results in the items' order. The first failure cancels what is left, and is raised."""
    queue, results = enumerate(items), dict[int, R]()

    async def work() -> None:
        for index, item in queue:
            results[index] = await action(item)

    workers = [asyncio.create_task(work()) for _ in range(_AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)
    return [results[index] for index in range(len(results))]


class Allowance:
    """Units that are lent out in the order asked, so that small loans cannot starve a large one."""

    def __init__(self, units: int) -> None:
        self._units = asyncio.Semaphore(units)
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def borrow(self, units: int) -> AsyncIterator[None]:
        async with AsyncExitStack() as loan:
            if units:
                async with self._turn:
                    for _ in range(units):
                        await loan.enter_async_context(self._units)
            yield
