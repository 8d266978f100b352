"""Keeps a store workable when its disk fills up, even if another program fills it."""

import errno
import fcntl
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gateway.errors import BackendError, DiskFull

MIB = 2**20
HEADROOM = 16 * MIB  # Enough for the database's log. With less free, a disk counts as full.


def room_on(folder: Path) -> int:
    """Returns the bytes that can be written before the disk counts as full."""
    return max(0, shutil.disk_usage(folder).free - HEADROOM)


@contextmanager
def disk_failures(folder: Path) -> Iterator[None]:
    """Turns the errors of files and of SQLite into the store's own."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        code = getattr(error, "sqlite_errorname", getattr(error, "errno", None))
        if code in ("SQLITE_FULL", errno.ENOSPC, errno.EDQUOT):
            raise DiskFull(f"the disk of {folder} is full") from error
        raise BackendError(f"the store in {folder} failed: {error}") from error


@contextmanager
def locked(path: Path) -> Iterator[BinaryIO]:
    """Opens a file for appending, once no other thread or process holds it so."""
    with path.open("ab", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


class Reserve:
    """A file that holds space for the work that frees space. All processes share it."""

    def __init__(self, path: Path) -> None:
        self.wanted = 0
        self._path = path

    def held(self) -> int:
        with suppress(FileNotFoundError):
            return self._path.stat().st_size
        return 0

    def fill(self) -> None:
        """Grows the file to the wanted size, or as far as the disk allows."""
        with suppress(OSError):
            if self.held() < self.wanted:
                with locked(self._path) as file:
                    self._grow(file, self.wanted)

    @contextmanager
    def lending(self, size: int) -> Iterator[None]:
        """Leaves up to `size` bytes free for the block, and then takes back what it can.

        Other programs can take what is free, so a loan is as small and as short as possible.
        """
        if self._free() >= size or not self._path.exists():
            yield
            return
        with locked(self._path) as file:
            held = self.held()
            file.truncate(max(0, held - max(0, size - self._free())))
            try:
                yield
            finally:
                self._grow(file, held)

    def _free(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    def _grow(self, file: BinaryIO, size: int) -> None:
        noise = os.urandom(MIB // 4)  # Zeros would take no space on a disk that compresses.
        with suppress(OSError):
            while (lacking := size - self.held()) > 0:
                file.write(noise[:lacking])
