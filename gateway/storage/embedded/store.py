"""The default store: SQLite and files in one folder, shared safely by any number of processes.

The event loop never waits for a read or a write. Writes that arrive together share one commit.
"""

import asyncio
import logging
import os
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gateway.errors import BackendError, DamagedObject
from gateway.storage.disk import disk_failures
from gateway.storage.embedded.database import Database, compact, remove_orphans, whole_files_among
from gateway.storage.spool import ORPHAN_SECONDS, Spool
from gateway.storage.store import Attributes, Copied, Entry, Info, Stored, clamp
from signer import Condition, Copy
from signer.keys import AREAS

_CHUNK_BYTES = 256 * 1024
_SWEEP_SECONDS = 3600
_MAX_KNOWN_FILES = 10_000

log = logging.getLogger(__name__)

T = TypeVar("T")
_Job = tuple[Callable[[], Any], asyncio.Future[Any]]
_Outcome = tuple[Any, Exception | None]


class Batcher:
    """Runs jobs on one thread, in batches, each inside `around()`. If that raises, all fail."""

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
            self._loop.call_soon(self._dispatch)  # The rest of this turn's requests join the batch.
        self._gathering.append((job, future))
        return future

    async def close(self) -> None:
        """Finishes the jobs under way."""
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


class EmbeddedStore:
    def __init__(self, folder: Path, database: Database, clock: Callable[[], float]) -> None:
        self._folder = folder
        self._database = database
        self._clock = clock
        self._files: dict[str, bytes] = {}  # the file in which each key was last found
        self._reads = Batcher("store-reader", nullcontext)
        self._writes = Batcher("store-writer", database.transaction)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, folder: Path, clock: Callable[[], float] = time.time, *, upgrade: bool = True
    ) -> AsyncIterator["EmbeddedStore"]:
        """Opens the store. Only a reader may skip `upgrade`, which locks older releases out."""
        with disk_failures(folder):
            database = await asyncio.to_thread(Database, folder, upgrade)
        store = cls(folder, database, clock)
        async with AsyncExitStack() as resources:
            resources.push_async_callback(asyncio.to_thread, database.close)
            resources.push_async_callback(store._reads.close)
            resources.push_async_callback(store._writes.close)
            resources.callback(asyncio.create_task(store._keep_sweeping()).cancel)
            yield store

    async def read(self, key: str, span: range | None = None) -> Stored | None:
        return await self._query(lambda: self._read(key, span))

    def _read(self, key: str, span: range | None) -> Stored | None:
        """Reads in one job, because each trip to a thread costs more than a small read."""
        if (found := self._database.read(key)) is None:
            return None
        info, body, sha256 = found
        span = clamp(span, info.size)
        if not isinstance(body, Path):
            return Stored(info, body[span.start : span.stop], sha256)
        if len(self._files) >= _MAX_KNOWN_FILES:
            self._files.clear()
        self._files[key] = bytes(body)
        if len(span) <= _CHUNK_BYTES:
            return Stored(info, _read_exactly(body, span.start, len(span)), sha256)
        # Until the body starts, a caller can still answer with an error.
        _read_exactly(body, info.size - 1, 1)
        return Stored(info, self._stream(body, span), sha256)

    def peek(self, key: str, span: range) -> bytes | None:
        """Reads from Linux's page cache. For a small span, a trip to a thread costs far more."""
        if not (hasattr(os, "RWF_NOWAIT") and (file := self._files.get(key))):
            return None
        body = bytearray(len(span))
        try:
            descriptor = os.open(file, os.O_RDONLY)
            try:
                size = os.preadv(descriptor, [body], span.start, os.RWF_NOWAIT)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        return bytes(body) if size == len(body) else None

    async def stat(self, key: str) -> Info | None:
        return await self._query(lambda: self._database.stat(key))

    def spool(self, *, essential: bool = True) -> Spool:
        return Spool(self._database.spool, self._database.reserve if essential else None)

    async def write(
        self, key: str, body: Spool, attributes: Attributes, condition: Condition | None = None
    ) -> str | None:
        await body.verify()
        now = self._clock()
        return await self._change(
            lambda: self._database.write(key, body, attributes, condition, now)
        )

    async def copy(self, copies: Sequence[Copy]) -> list[Copied]:
        # Files are hashed before the transaction, which would hold up every other writer.
        names = {copy.sha256 for copy in copies}
        whole = await asyncio.to_thread(whole_files_among, self._database.files, names)
        now = self._clock()
        return await self._change(
            lambda: [self._database.copy(copy, whole, now) for copy in copies]
        )

    async def delete(self, key: str) -> None:
        await self._change(lambda: self._database.delete(key))

    async def keys(self, prefix: str, limit: int, after: str = "") -> Sequence[str]:
        return [entry.key for entry in await self.entries(prefix, limit, after)]

    async def entries(self, prefix: str, limit: int, after: str = "") -> Sequence[Entry]:
        return await self._query(lambda: self._database.entries(prefix, limit, after))

    async def compact(self, erase: bool) -> None:
        with disk_failures(self._folder):
            await asyncio.to_thread(compact, self._folder, self._database.reserve, erase)

    async def sweep(self) -> None:
        """Drops expired uploads and counters, and the files that nothing names."""
        now = self._clock()
        for name, area in AREAS.items():
            while area.lifetime and await self._change(
                partial(self._database.expire, name, now - area.lifetime)
            ):
                pass
        with disk_failures(self._folder):
            await asyncio.to_thread(remove_orphans, self._folder, now - ORPHAN_SECONDS)

    async def _keep_sweeping(self) -> None:
        # This spares start-up, and a short-lived server still gets a sweep.
        await asyncio.sleep(60)
        while True:
            try:
                await self.sweep()
            except BackendError as error:
                log.warning("sweep failed: %s", error)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _stream(self, path: Path, span: range) -> AsyncIterator[bytes]:
        # The file is opened for each chunk, so an abandoned stream holds nothing.
        for start in span[::_CHUNK_BYTES]:
            with disk_failures(self._folder):
                size = min(_CHUNK_BYTES, span.stop - start)
                chunk = await asyncio.to_thread(_read_exactly, path, start, size)
            yield chunk

    async def _query(self, job: Callable[[], T]) -> T:
        with disk_failures(self._folder):
            return await self._reads.run(job)

    async def _change(self, job: Callable[[], T]) -> T:
        with disk_failures(self._folder):
            return await self._writes.run(self._database.savepoint()(job))


def _read_exactly(path: Path, start: int, size: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
        if len(chunk := os.pread(file.fileno(), size, start)) == size:
            return chunk
    raise DamagedObject(f"{path} is missing, or shorter than it was written")
