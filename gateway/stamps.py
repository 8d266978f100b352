"""How one worker tells all the others that it wrote a head, at no cost to their reads.

Every site hashes to a slot in a file that all workers map. A writer puts a new random stamp there.
It is not a count, because two processes that increment at once could write the same number.
Sites that share a slot cost each other one extra head read, and nothing else.

A writer can be killed between its head and its stamp. So half of a stamp is a checksum of the head
that it was made after, and whoever reads another head through the proxy renews the stamp.
"""

import asyncio
import mmap
import os
import secrets
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gateway.errors import BackendError
from gateway.site.keys import Address

# The table of domains has a stamp too, under an address that no site can have.
OF_DOMAINS = Address("", "domains")

_SLOTS = 65_536
_STAMP_BYTES = 8


class Stamps:
    def __init__(self, descriptor: int, slots: memoryview) -> None:
        self._descriptor = descriptor
        self.slots = slots

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["Stamps"]:
        size = _SLOTS * _STAMP_BYTES
        with path.open("ab") as grown:
            # The zeros are really written, because touching a hole in a mapped file can kill the
            # process if the disk is full.
            grown.write(bytes(max(0, size - grown.tell())))
        with (
            path.open("r+b") as file,
            mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as mapped,
            memoryview(mapped).cast("Q") as slots,
        ):
            yield cls(file.fileno(), slots)

    @staticmethod
    def slot(address: Address) -> int:
        return zlib.crc32(address.path.encode()) % _SLOTS

    async def renew(self, address: Address, identity: str | None = None) -> None:
        """Changes a site's stamp. `identity` is that of the head now stored, if it is known."""
        value = _checksum(identity or "") << 32 | secrets.randbits(32)
        stamp, offset = (
            value.to_bytes(_STAMP_BYTES, sys.byteorder),
            self.slot(address) * _STAMP_BYTES,
        )
        try:
            await asyncio.to_thread(os.pwrite, self._descriptor, stamp, offset)
        except OSError as error:
            raise BackendError(f"cannot tell the workers of a head write: {error}") from error

    async def catch_up(self, address: Address, identity: str) -> None:
        """Renews the stamp, unless it was made after the head with this identity was stored."""
        if self.slots[self.slot(address)] >> 32 != _checksum(identity):
            await self.renew(address, identity)


def _checksum(identity: str) -> int:
    return zlib.crc32(identity.encode())
