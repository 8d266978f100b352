"""Acting on many items, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def for_each(
    items: Iterable[T], action: Callable[[T], Awaitable[R]], at_once: int = 16
) -> list[R]:
    """The results in the items' order. The first failure stops the rest, and is raised."""
    remaining, results = enumerate(items), dict[int, R]()

    async def drain() -> None:
        for index, item in remaining:
            results[index] = await action(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(drain())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
    return [results[index] for index in range(len(results))]
