"""A thread that runs jobs in batches, so that they share one wake-up and one disk sync."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[Callable[[], Any], asyncio.Future[Any]]
_Outcome = tuple[Any, Exception | None]


class Batcher:
    """Each batch runs inside `around()`. A job fails alone, but if `around` raises, all do."""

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
            try:
                with self._around():
                    outcomes = [_attempt(job) for job, _ in batch]
            except Exception as error:
                outcomes = [(None, error)] * len(batch)
            self._loop.call_soon_threadsafe(self._settle, batch, outcomes)

    def _settle(self, batch: list[_Job], outcomes: list[_Outcome]) -> None:
        for (_, future), (result, error) in zip(batch, outcomes, strict=True):
            if future.cancelled():
                continue
            if error:
                future.set_exception(error)
            else:
                future.set_result(result)
        self._busy = False
        self._dispatch()


def _attempt(job: Callable[[], Any]) -> _Outcome:
    try:
        return job(), None
    except Exception as error:
        return None, error
