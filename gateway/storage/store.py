"""The interface that every store implements. `tests/storage/test_contract.py` holds them to it."""

import hashlib
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from enum import Enum, auto
from typing import NamedTuple, Protocol

from gateway.errors import DamagedObject
from gateway.storage.spool import Spool
from signer import Condition, Copy

# The most files and sockets that a store has open. Each `Spool` that a caller has filled past
# `MEMORY_BYTES` takes one more.
MAX_DESCRIPTORS = 80


class Attributes(NamedTuple):
    content_type: str
    metadata: Mapping[str, str]  # The names are in lower case, without `x-meta-`.


class Info(NamedTuple):
    identity: str  # A strong, quoted ETag, which differs whenever the bytes do.
    size: int
    attributes: Attributes


class Entry(NamedTuple):
    """What a listing says about an object."""

    key: str
    size: int
    written_at: float  # In Unix seconds, by the store's clock.


class Stored(NamedTuple):
    info: Info  # Of the whole object, also when a span was read.
    content: bytes | AsyncIterator[bytes]  # A stream that ends early raises `BackendError`.
    sha256: str | None = None  # Some stores record the hash of the whole object as it was written.

    def verify(self, key: str, sha256: str) -> None:
        """Raises if `sha256`, that of the bytes read, is not the recorded one."""
        if self.sha256 not in (None, sha256):
            raise DamagedObject(f"{key} does not hold the bytes that were written")

    async def chunks(self) -> AsyncIterator[bytes]:
        if isinstance(self.content, bytes):
            yield self.content
        else:
            async for chunk in self.content:
                yield chunk

    async def body(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        return b"".join([chunk async for chunk in self.content])


class Copied(Enum):
    PRESENT = auto()  # The target holds the wanted bytes, now or from before.
    MISSING = auto()  # Neither key holds those bytes, and a write to the target can supply them.
    CONFLICT = auto()  # The target holds other bytes.


class Store(Protocol):
    """Objects by key. A change to one is atomic, durable on return, and seen by every later read.

    Any method may raise `BackendError`. After a change, that means its outcome is unknown,
    unless it is `DiskFull`.
    """

    async def read(self, key: str, span: range | None = None) -> Stored | None:
        """Returns the object, or a span that starts within it. None means surely absent."""

    def peek(self, key: str, span: range) -> bytes | None:
        """Returns a span if that takes no waiting. It may be out of date, so it must be checked."""

    async def stat(self, key: str) -> Info | None: ...

    def spool(self, *, essential: bool = True) -> AbstractAsyncContextManager[Spool]:
        """Gives room to gather one body for `write`. An essential one may use a disk's reserve."""

    async def write(
        self, key: str, body: Spool, attributes: Attributes, condition: Condition | None = None
    ) -> str | None:
        """Returns the new identity, or None if the condition did not hold and nothing was written.

        A body that is no longer what its spool hashed is never stored.
        """

    async def copy(self, copies: Sequence[Copy]) -> list[Copied]:
        """Creates each target that is absent, so it is idempotent. The list is not atomic."""

    async def delete(self, key: str) -> None:
        """Removes the key if it exists, so it is idempotent."""

    async def keys(self, prefix: str, limit: int, after: str = "") -> Sequence[str]:
        """Lists in order the first `limit` keys past `after` that start with the text `prefix`."""

    async def entries(self, prefix: str, limit: int, after: str = "") -> Sequence[Entry]:
        """Lists as `keys` does, with sizes and times. `prefix` itself may be left out."""

    async def compact(self, erase: bool) -> None:
        """Gives back the local space that deleted and replaced objects still take.

        With `erase`, it raises unless the store has no copy of their bytes left.
        """


def clamp(span: range | None, size: int) -> range:
    """Returns the part of an object that a read of `span` gives."""
    if span and span.start >= size:
        raise DamagedObject(f"an object of {size} bytes has none at {span.start}")
    return range(span.start, min(span.stop, size)) if span else range(size)


async def fill(spool: Spool, stored: Stored) -> None:
    async for chunk in stored.chunks():
        await spool.add(chunk)
    await spool.finish()


async def sha256_of(stored: Stored) -> str:
    digest = hashlib.sha256()
    async for chunk in stored.chunks():
        digest.update(chunk)
    return digest.hexdigest()
