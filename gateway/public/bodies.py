"""Files' bytes, plain and compressed. They never change, so they stay until memory is needed."""

import asyncio
import zlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Hashable
from functools import partial

import brotli

from gateway.public.cache import Cache, CacheStats, Loaded
from gateway.site.content_types import is_compressible
from gateway.web import Content

# This is also what a visitor who stops reading can keep in memory after the cache has dropped it.
MAX_BODY_BYTES = 2 * 2**20

_MIN_COMPRESSED_BYTES = 256  # Below this, the saving is lost in the headers.
_MAX_COMPRESSED_BYTES = 32 * 2**20
_QUICK_TO_COMPRESS_BYTES = 2**20
_ENTRY_BYTES = 600
# Bytes on their way from the store are in no budget, so only this many reads run at once.
_MAX_READS = 64
_MAX_LARGE_LOADS = 4
_LARGE_LOAD_BYTES = 256 * 1024


class File(ABC):
    """One path of a version, without its bytes."""

    __slots__ = ("content_type", "key", "path", "size")

    path: str
    size: int
    content_type: str
    key: str  # Files with the same key have the same bytes.

    @property
    @abstractmethod
    def etag(self) -> bytes:
        """It is strong and quoted."""

    @abstractmethod
    def read(self, span: range) -> AsyncIterator[bytes]:
        """The bytes from the store. It raises `BackendError` rather than give other bytes."""

    async def read_whole(self) -> bytes:
        return b"".join([chunk async for chunk in self.read(range(self.size))])

    @property
    def is_compressible(self) -> bool:
        fits = _MIN_COMPRESSED_BYTES <= self.size <= _MAX_COMPRESSED_BYTES
        return fits and is_compressible(self.content_type)


class Body:
    """A file's bytes in one encoding. `data` is None if they are streamed from the store."""

    __slots__ = ("__weakref__", "data", "encoding", "size")

    def __init__(self, size: int, data: bytes | None = None, encoding: bytes | None = None) -> None:
        self.size = size
        self.data = data
        self.encoding = encoding


class Bodies:
    def __init__(self, budget: int) -> None:
        self.max_bytes = min(MAX_BODY_BYTES, budget // 4)
        self.reads = asyncio.Semaphore(_MAX_READS)
        self.large_loads = asyncio.Semaphore(_MAX_LARGE_LOADS)
        self.stats = CacheStats(lambda: self._cache.size)
        self._cache = Cache[Body](budget)
        self._quick_compressions = asyncio.Semaphore(2)
        self._slow_compressions = asyncio.Semaphore(1)

    def get(self, file: File, encoding: bytes | None, loaded: Loaded) -> Body:
        """`file` in that encoding, or as it is where that would not help."""
        if body := self._cache.get(key := (file.key, encoding)):
            self.stats.hits += 1
            return body
        if encoding:
            plain = self.get(file, None, loaded)
            return self._cache.need(
                key, loaded, {key: partial(self._compress, file, plain, encoding)}
            )
        if file.size > self.max_bytes:
            return Body(file.size)
        return self._cache.need(key, loaded, {key: partial(self._load, file)})

    def content(self, file: File, body: Body, span: range | None = None) -> Content:
        if body.data is None:
            return self._stream(file, span or range(file.size))
        return memoryview(body.data)[span.start : span.stop] if span else body.data

    def keep(self, file: File, data: bytes) -> Body:
        return self._put((file.key, None), Body(len(data), data))

    def _put(self, key: Hashable, body: Body) -> Body:
        return self._cache.put(key, body, _ENTRY_BYTES + len(body.data or b""))

    async def _load(self, file: File) -> Body:
        self.stats.misses += 1
        async with self.large_loads if file.size > _LARGE_LOAD_BYTES else self.reads:
            return self.keep(file, await file.read_whole())

    async def _stream(self, file: File, span: range) -> AsyncIterator[bytes]:
        chunks = file.read(span)
        while True:
            async with self.reads:
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            yield chunk

    async def _compress(self, file: File, plain: Body, encoding: bytes) -> Body:
        """No visitor waits for another's large file: while one is compressed, others go plain."""
        is_quick = file.size <= _QUICK_TO_COMPRESS_BYTES
        if not is_quick and self._slow_compressions.locked():
            return plain
        async with self._quick_compressions if is_quick else self._slow_compressions:
            chunks = _once(plain.data) if plain.data else self._stream(file, range(file.size))
            data = await compress(chunks, encoding, min(file.size - 1, self.max_bytes))
        return self._put((file.key, encoding), Body(len(data), data, encoding) if data else plain)


async def _once(chunk: bytes) -> AsyncIterator[bytes]:
    yield chunk


async def compress(chunks: AsyncIterator[bytes], encoding: bytes, max_bytes: int) -> bytes | None:
    """The same input always gives the same bytes. None if there would be over `max_bytes`."""
    process, finish = _compressor(encoding)
    packed = bytearray()
    async for chunk in chunks:
        packed += await asyncio.to_thread(process, chunk)
        if len(packed) > max_bytes:
            return None
    packed += await asyncio.to_thread(finish)
    return bytes(packed) if len(packed) <= max_bytes else None


def _compressor(encoding: bytes) -> tuple[Callable[[bytes], bytes], Callable[[], bytes]]:
    # The first visitor waits for this, and the top levels are ten times slower.
    if encoding == b"br":
        packer = brotli.Compressor(quality=6, lgwin=20)
        return packer.process, packer.finish
    deflater = zlib.compressobj(6, wbits=16 + zlib.MAX_WBITS)
    return deflater.compress, deflater.flush
