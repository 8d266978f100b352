"""A thread that runs jobs in batches, so that they share one wake-up and one disk sync."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[Callable[[], Any], asyncio.Future[Any]]


class Batcher:
    """Each batch runs inside `around()`. If anything in it raises, all of its jobs do."""

    def __init__(self, name: str, around: Callable[[], AbstractContextManager[object]]) -> None:
        self._around = around
        self._loop = asyncio.get_running_loop()
        self._gathering: list[_Job] = []
        self._queue: queue.SimpleQueue[list[_Job] | None] = queue.SimpleQueue()
        self._busy = False
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def run(self, job: Callable[[], T]) -> asyncio.Future[T]:
        future = self._loop.create_future()
        if not self._gathering:
            self._loop.call_soon(self._dispatch)  # after the rest of this turn's requests
        self._gathering.append((job, future))
        return future

    async def close(self) -> None:
        """Finish the jobs under way."""
        await asyncio.wait([self.run(lambda: None)])
        self._queue.put(None)
        await asyncio.to_thread(self._thread.join)

    def _dispatch(self) -> None:
        if self._gathering and not self._busy:
            self._busy = True
            self._queue.put(self._gathering)
            self._gathering = []

    def _work(self) -> None:
        while batch := self._queue.get():
            outcome: list[Any] | Exception
            try:
                with self._around():
                    outcome = [job() for job, _ in batch]
            except Exception as error:
                outcome = error
            self._loop.call_soon_threadsafe(self._settle, batch, outcome)

    def _settle(self, batch: list[_Job], outcome: list[Any] | Exception) -> None:
        for index, (_, future) in enumerate(batch):
            if future.cancelled():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome[index])
        self._busy = False
        self._dispatch()
