"""Artifact objects. They never change, so they stay cached until the memory is needed."""

import asyncio
from collections.abc import AsyncIterator, Callable

from cachetools import LRUCache, TTLCache

from gateway.public.compression import compress
from gateway.public.file import File
from gateway.public.flights import Flights
from gateway.public.stats import CacheStats
from gateway.site.lookup import Candidate, candidates
from gateway.storage.errors import StoreError
from gateway.storage.store import Store, Stored
from gateway.web import Content
from signer.keys import is_key

# Also what a visitor who stops reading can keep in memory after the cache has let it go.
MAX_BODY_BYTES = 2 * 2**20

_READ_SECONDS = 45
_MAX_MISSES = 10_000
_MISS_SECONDS = 60
_MAX_DETOURS = 10_000
# Bytes on their way from the store are in no budget, so only this many reads run at once.
_MAX_READS = 64
_MAX_LARGE_LOADS = 4
_QUICK_TO_COMPRESS_BYTES = 2**20


class Files:
    def __init__(self, store: Store, budget: int, clock: Callable[[], float]) -> None:
        self._store = store
        self._max_body_bytes = min(MAX_BODY_BYTES, budget // 4)
        self._files = LRUCache[tuple[str, bytes | None], File](budget, File.weight)
        self._misses = TTLCache[str, bool](_MAX_MISSES, _MISS_SECONDS, clock)
        # Where a path led after misses, so that a cached page outlasts them in a store outage.
        self._detours = LRUCache[str, Candidate](_MAX_DETOURS)
        self._loads = Flights[File | None](_READ_SECONDS)
        self._packings = Flights[File](_READ_SECONDS)
        self._reads = asyncio.Semaphore(_MAX_READS)
        self._large_loads = asyncio.Semaphore(_MAX_LARGE_LOADS)
        self._quick_compressions = asyncio.Semaphore(2)
        self._slow_compressions = asyncio.Semaphore(1)
        self.stats = CacheStats(lambda: self._files.currsize)

    async def find(self, artifact: str, path: str) -> tuple[Candidate, File] | None:
        """The file that answers a request path."""
        detour = self._detours.get(artifact + path)
        for tried, candidate in enumerate([detour] if detour else candidates(path)):
            if file := await self.get(artifact + candidate.file):
                if tried:
                    self._detours[artifact + path] = candidate
                return candidate, file
        return None

    async def get(self, key: str) -> File | None:
        file = self._files.get((key, None))
        if file or key in self._misses or not is_key(key):
            self.stats.hits += 1
            return file
        self.stats.misses += 1
        return await self._loads.join(key, lambda: self._load(key))

    async def encoded(self, file: File, encoding: bytes | None) -> File:
        """`file` in that encoding, or as it is where that would not help."""
        if encoding is None or not file.compressible:
            return file
        name = (file.key, encoding)
        return self._files.get(name) or await self._packings.join(
            name, lambda: self._pack(file, encoding)
        )

    async def content(self, file: File, span: range | None = None) -> Content:
        if file.body is not None:
            return memoryview(file.body)[span.start : span.stop] if span else file.body
        content = (await self._read_again(file, span)).content
        return content if isinstance(content, bytes) else self._in_turn(content)

    async def _in_turn(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        while True:
            async with self._reads:
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            yield chunk

    async def _read_again(self, file: File, span: range | None = None) -> Stored:
        async with self._reads:
            stored = await self._store.read(file.key, span)
        if stored is None or stored.info.identity != file.info.identity:
            self._files.pop((file.key, None), None)
            raise StoreError(f"{file.key} was changed behind the gateway")
        return stored

    async def _load(self, key: str) -> File | None:
        async with self._reads:
            stored = await self._store.read(key)
        if stored is None:
            self._misses[key] = True
            return None
        if stored.info.size > self._max_body_bytes:
            body = None
        elif isinstance(stored.content, bytes):
            body = stored.content
        else:
            async with self._large_loads:
                body = await stored.body()
        file = self._files[key, None] = File(key, stored.info, body)
        return file

    async def _pack(self, file: File, encoding: bytes) -> File:
        """No visitor waits for another's large file: while one is compressed, others go plain."""
        is_quick = file.size <= _QUICK_TO_COMPRESS_BYTES
        if not is_quick and self._slow_compressions.locked():
            return file
        async with self._quick_compressions if is_quick else self._slow_compressions:
            stored = Stored(file.info, file.body) if file.body else await self._read_again(file)
            max_bytes = min(file.size - 1, self._max_body_bytes)
            body = await compress(stored.chunks(), encoding, max_bytes)
        packed = File(file.key, file.info, body, encoding) if body else file
        self._files[file.key, encoding] = packed
        return packed
