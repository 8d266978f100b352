"""Going through everything that a store holds."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from gateway.concurrency import Progress, for_each
from gateway.storage.store import Store

T = TypeVar("T")
R = TypeVar("R")

_PAGE = 1000


async def keys_under(store: Store, prefix: str) -> list[str]:
    keys: list[str] = []
    while True:
        page = await store.keys(prefix, _PAGE, keys[-1] if keys else "")
        keys += page
        if len(page) < _PAGE:
            return keys


async def run_stage(
    progress: Progress, stage: str, action: Callable[[T], Awaitable[R]], items: Sequence[T]
) -> list[R]:
    """Several items at once, with progress counted in items."""
    advance = progress(stage, len(items))

    async def counted(item: T) -> R:
        result = await action(item)
        advance(1)
        return result

    return await for_each(items, counted)
