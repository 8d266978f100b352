"""A store in a bucket of S3, R2 or MinIO, shared safely by any number of gateways.

Objects are laid out as the Worker lays them out, and nothing else is kept in the bucket.
"""

import asyncio
import math
import re
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import TypeVar

from cachetools import LRUCache

from gateway.concurrency import for_each
from gateway.errors import BackendError
from gateway.site.content_types import OCTETS
from gateway.site.keys import PROBE
from gateway.storage.s3.bucket import Bucket
from gateway.storage.s3.wire import NoSuchKey, S3Failure
from gateway.storage.spool import MEMORY_BYTES, ORPHAN_SECONDS, Spool, sweep_spool
from gateway.storage.store import Attributes, Copied, Entry, Info, Stored, fill, sha256_of
from signer import ABSENT, Condition, Copy
from signer.keys import AREAS, Writes

T = TypeVar("T")

DEADLINE_SECONDS = 10

_MAX_SPOOLED_COPIES = 8  # Each keeps a file open.
_PROBES = 3
_PROBE_ATTRIBUTES = Attributes(OCTETS, {})
# Keys in these areas, such as heads and ledgers, are replaced but never deleted.
_PERMANENT = tuple(f"{name}/" for name, area in AREAS.items() if area.writes is Writes.CONDITIONAL)
_MAX_SEEN_KEYS = 10_000
_NOT_IN_XML = re.compile("[\ufffe\uffff]")
_NOBODYS = Condition(f'"{"0" * 32}"')


class S3Store:
    def __init__(self, bucket: Bucket, spool_folder: Path) -> None:
        self._bucket = bucket
        self._spool_folder = spool_folder
        self._spooled_copies = asyncio.Semaphore(_MAX_SPOOLED_COPIES)
        self._seen = LRUCache[str, bool](_MAX_SEEN_KEYS)  # Permanent keys that are known to exist.

    @classmethod
    @asynccontextmanager
    async def open(
        cls, url: str, folder: Path, *, probe: bool = True, deadline: float = DEADLINE_SECONDS
    ) -> AsyncIterator["S3Store"]:
        """Opens a bucket, with `folder` for bodies in transit. Only a reader may skip the probe."""
        store = cls(Bucket(url, deadline), folder / "spool")
        await asyncio.to_thread(_prepare_spool, store._spool_folder)
        try:
            if probe:
                await store._probe()
        except S3Failure as failure:
            if failure.status != 400:
                raise
            # Object Lock demands a checksum with each write, and some other stores refuse one.
            store._bucket = Bucket(url, deadline, checksums=True)
            await store._probe()
        yield store

    async def read(self, key: str, span: range | None = None) -> Stored | None:
        return self._note(key, await self._bucket.get(key, span))

    def peek(self, key: str, span: range) -> None:
        return None

    async def stat(self, key: str) -> Info | None:
        try:
            return self._note(key, await self._bucket.head(key))
        except S3Failure as failure:
            if failure.status not in (400, 404):
                raise
        # Only a GET's reply tells a missing key from a missing bucket.
        stored = await self.read(key)
        return stored.info if stored else None

    def spool(self, *, essential: bool = True) -> Spool:
        return Spool(self._spool_folder)

    async def write(
        self, key: str, body: Spool, attributes: Attributes, condition: Condition | None = None
    ) -> str | None:
        if _NOT_IN_XML.search(key):
            raise BackendError(f"{key!r} has a character that S3's listings cannot carry")
        if condition and condition.identity and not (self._seen.get(key) or await self.stat(key)):
            return None  # MinIO would create the key in spite of the condition.
        return self._note(key, await self._bucket.put(key, body, attributes, condition))

    async def copy(self, copies: Sequence[Copy]) -> list[Copied]:
        return await for_each(copies, self._copy)

    async def delete(self, key: str) -> None:
        self._seen.pop(key, None)
        await self._bucket.delete(key)

    async def keys(self, prefix: str, limit: int, after: str = "") -> Sequence[str]:
        keys = [entry.key for entry in await self.entries(prefix, limit, after)]
        if prefix > after and not prefix.endswith("/") and await self.stat(prefix):
            return [prefix, *keys][:limit]
        return keys

    async def entries(self, prefix: str, limit: int, after: str = "") -> Sequence[Entry]:
        return await self._bucket.entries(prefix, limit, after)

    async def compact(self, erase: bool) -> None:
        await asyncio.to_thread(sweep_spool, self._spool_folder, math.inf)
        if erase and await self._keeps_versions():
            raise BackendError(
                f"{self._bucket.url} has versioning, so the bytes are still there as old versions: "
                "delete those, or let the rule `old-versions` of deploy/lifecycle.json expire "
                "them. Under Object Lock they stay until their retention ends"
            )

    async def _keeps_versions(self) -> bool:
        """Returns whether a new object gets a version. Older ones may be from before versioning."""
        key = PROBE(uuid.uuid4())
        async with self.spool() as empty:
            await self._bucket.put(key, empty, _PROBE_ATTRIBUTES, None)
        await self._bucket.head(key)
        await self.delete(key)
        return self._bucket.has_shown_versions

    def _note(self, key: str, found: T) -> T:
        """Remembers that a permanent key exists, and returns what was found."""
        if found and key.startswith(_PERMANENT):
            self._seen[key] = True
        return found

    async def _copy(self, copy: Copy) -> Copied:
        """Copies through this process, since a bucket does not know the bytes' SHA-256."""
        if outcome := await self._compare_target(copy):
            return outcome
        source = None if copy.source == copy.target else await self.read(copy.source)
        if source is None:
            return Copied.MISSING
        turn = self._spooled_copies if source.info.size > MEMORY_BYTES else nullcontext()
        async with turn, self.spool() as body:
            await fill(body, source)
            if body.sha256 != copy.sha256:
                return Copied.MISSING
            if await self.write(copy.target, body, source.info.attributes, ABSENT):
                return Copied.PRESENT
        return await self._compare_target(copy) or Copied.MISSING  # Another writer was first.

    async def _compare_target(self, copy: Copy) -> Copied | None:
        if target := await self.read(copy.target):
            return Copied.PRESENT if await sha256_of(target) == copy.sha256 else Copied.CONFLICT
        return None

    async def _probe(self) -> None:
        """Tests conditions. After a server error a refusal proves nothing, so it restarts."""
        for _ in range(_PROBES - 1):
            try:
                return await self._probe_once()
            except S3Failure as failure:
                if failure.status != 412 and not isinstance(failure, NoSuchKey):
                    raise
        return await self._probe_once()

    async def _probe_once(self) -> None:
        key = PROBE(uuid.uuid4())  # Its area expires, in case it is left behind.
        async with self.spool() as empty:
            created, *overwritten = [
                await self._bucket.put(key, empty, _PROBE_ATTRIBUTES, condition)
                for condition in (ABSENT, ABSENT, _NOBODYS)
            ]
        await self.delete(key)
        if not created or any(overwritten):
            raise BackendError(
                f"{self._bucket.url} ignores conditional writes, so racing publishers would "
                "overwrite each other: use a store that honours If-Match and If-None-Match"
            )


def _prepare_spool(folder: Path) -> None:
    """Makes the folder, and clears out what killed processes left in it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    sweep_spool(folder, time.time() - ORPHAN_SECONDS)
