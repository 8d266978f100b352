"""Doing much at once, without keeping visitors waiting."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# Not the loop's own threads, in whose queue a visitor's work would wait behind a publisher's.
_THREADS = ThreadPoolExecutor(2, "publishing")


async def off_loop(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)


async def for_each(
    items: Iterable[T], action: Callable[[T], Awaitable[None]], at_once: int = 16
) -> None:
    """Act on several items at once. The first failure stops the rest, and is raised."""
    remaining = iter(items)

    async def drain() -> None:
        for item in remaining:
            await action(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(drain())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
