"""A bound on how much is under way at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager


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
