"""A request body on its way into a store: hashed as it arrives, and on disk once it is large.

A spool keeps its file open and locked, which tells the sweep in any process that it is in use.
"""

import asyncio
import fcntl
import hashlib
import math
import os
import threading
import uuid
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, Self

from gateway.errors import BackendError
from gateway.storage.disk import MIB, Reserve, disk_failures

MEMORY_BYTES = 256 * 1024
ORPHAN_SECONDS = 86_400


class Spool:
    """Gathers a body through `add`. After `finish`, it is in `path`, or else in `held`."""

    def __init__(self, folder: Path, reserve: Reserve | None = None) -> None:
        self.size = 0
        self.sha256 = ""
        self.path: Path | None = None
        self.held = bytearray()
        self._folder = folder
        self._reserve = reserve
        self._hash = hashlib.sha256()
        self._file: BinaryIO | None = None
        # A cancelled caller leaves its thread running, so `_append` can race with `_discard`.
        self._file_lock = threading.Lock()
        self._discarded = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self.path:
            await asyncio.shield(asyncio.to_thread(self._discard, self.path))

    async def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self.held += chunk
        if len(self.held) > MEMORY_BYTES:
            await self._spill(sync=False)

    async def finish(self) -> None:
        if self.path:
            await self._spill(sync=True)  # A store can then keep the file by renaming it.
        else:
            self._hash.update(self.held)
        self.sha256 = self._hash.hexdigest()

    async def verify(self) -> None:
        """Raises `BackendError` unless the file still holds the bytes that were hashed."""
        if self.path:
            with disk_failures(self._folder):
                self._expect(await asyncio.to_thread(sha256_of_file, self.path))

    async def read(self) -> bytes:
        """Returns the whole body, with the same check as `verify`."""
        if not self.path:
            return bytes(self.held)
        with disk_failures(self._folder):
            content = await asyncio.to_thread(self.path.read_bytes)
        self._expect((await asyncio.to_thread(hashlib.sha256, content)).hexdigest())
        return content

    def _expect(self, sha256: str) -> None:
        if sha256 != self.sha256:
            raise BackendError(f"the spool file {self.path} was changed, so it was not stored")

    async def _spill(self, *, sync: bool) -> None:
        self.path = self.path or self._folder / uuid.uuid4().hex
        held, self.held = self.held, bytearray()
        with disk_failures(self._folder):
            await asyncio.to_thread(self._append, self.path, held, sync)

    def _append(self, path: Path, data: bytearray, sync: bool) -> None:
        self._hash.update(data)
        room = self._reserve.lending(len(data) + MIB) if self._reserve else nullcontext()
        with self._file_lock, room:
            if self._discarded:
                return
            if self._file is None:
                self._file = path.open("xb")
                fcntl.flock(self._file, fcntl.LOCK_EX)
            self._file.write(data)
            self._file.flush()
            if sync:
                os.fsync(self._file.fileno())

    def _discard(self, path: Path) -> None:
        # On a full disk, closing fails once more to write what is buffered, but it does close.
        with self._file_lock, suppress(OSError):
            self._discarded = True
            if self._file:
                with self._file:
                    path.unlink()
        if self._reserve:
            self._reserve.fill()


def sweep_spool(folder: Path, before: float) -> None:
    """Removes what killed processes left before that time, or with `math.inf` at any time."""
    for path in files_from_before(folder, before):
        with suppress(FileNotFoundError, BlockingIOError), path.open("rb") as file:
            # A spool locks its file before the first write, so a new, empty file may be in use.
            if math.isfinite(before) or file.read(1):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()


def files_from_before(folder: Path, before: float) -> Iterator[Path]:
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # Another process has removed it.
            if path.stat().st_mtime < before:
                yield path


def sha256_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
