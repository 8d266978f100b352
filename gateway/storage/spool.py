"""A request body on its way into a store: hashed as it arrives, and on disk once it is large."""

import asyncio
import hashlib
import os
import uuid
from pathlib import Path
from typing import Self

from gateway.storage.errors import StoreError

MEMORY_BYTES = 256 * 1024


class Spool:
    """Call `add` for each chunk, then `finish`. The body is then in `path`, or else in `held`."""

    def __init__(self, folder: Path) -> None:
        self.size = 0
        self.sha256 = ""
        self.path: Path | None = None
        self.held = bytearray()
        self._folder = folder
        self._hash = hashlib.sha256()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self.path:
            await asyncio.to_thread(self.path.unlink, missing_ok=True)

    async def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self.held += chunk
        if len(self.held) > MEMORY_BYTES:
            await self._spill(sync=False)

    async def finish(self) -> None:
        if self.path:
            await self._spill(sync=True)  # so that a store can keep the file by renaming it
        else:
            self._hash.update(self.held)
        self.sha256 = self._hash.hexdigest()

    async def _spill(self, *, sync: bool) -> None:
        self.path = self.path or self._folder / uuid.uuid4().hex
        held, self.held = self.held, bytearray()
        try:
            await asyncio.to_thread(self._append, self.path, held, sync)
        except OSError as error:
            raise StoreError(f"cannot spool a body: {error}") from error

    def _append(self, path: Path, data: bytearray, sync: bool) -> None:
        self._hash.update(data)
        with path.open("ab") as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
