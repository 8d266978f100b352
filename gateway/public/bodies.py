"""Files' bytes, plain and compressed. They never change, so they stay until memory is needed."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from functools import partial

from gateway.public.cache import Cache, CacheStats, Loaded
from gateway.public.compression import (
    BACKGROUND,
    LANES,
    QUICK,
    SMALL_BYTES,
    THOROUGH,
    Lane,
    compress,
    compress_small,
    unpacked_sha256,
)
from gateway.public.files import File
from gateway.web import CHUNK_BYTES, Content, Room

# Also the most that a visitor who stops reading can keep in memory after the cache has dropped it.
MAX_BODY_BYTES = 2 * 2**20
MIN_COMPRESSED_BYTES = 256  # Below this, the saving is lost in the headers.
MAX_ENCODED_BYTES = 256 * 2**20  # Up to this size, a compressed sibling can be checked in time.
LARGE_BYTES = LANES[-2].max_bytes

_MAX_COMPRESSED_BYTES = 32 * 2**20
_MAX_COMPRESSED_BODY_BYTES = 8 * 2**20
_ENTRY_BYTES = 600

# Bytes on their way from the store are in no budget, so only this many reads run at once.
_MAX_READS = 64
_MAX_LARGE_READS = 4

# A file is popular if it is still in demand a while after it was first compressed.
_POPULAR_USES = 3
_POPULAR_SECONDS = 5
_MAX_RECOMPRESSED_BYTES = 4 * 2**20
_MAX_AWAITING_RECOMPRESSION = 1000
_THOROUGH_SUFFIX = b"-br%d" % THOROUGH


class Body:
    """A file's bytes in one encoding. If `data` is None, they are streamed from `source`."""

    __slots__ = ("__weakref__", "data", "encoding", "since", "size", "source", "suffix", "uses")

    def __init__(
        self,
        source: File,
        data: bytes | None = None,
        encoding: bytes | None = None,
        suffix: bytes = b"",
    ) -> None:
        self.source = source
        self.data = data
        self.size = source.size if data is None else len(data)
        self.encoding = encoding
        self.suffix = suffix  # Sets this body's ETag apart from those of the file's others.
        self.since: float | None = None  # Set while thorough compression could replace it.
        self.uses = 0


class Stopgap(Body):
    """The plain bytes, sent only because the compressed ones are not ready."""

    __slots__ = ()


def suffixes(encoding: bytes | None, sibling: File | None) -> tuple[bytes, ...]:
    """Returns every `Body.suffix` that a visitor who accepts this encoding may hold."""
    if not encoding:
        return (b"",)
    own = (b"-br", _THOROUGH_SUFFIX, b"") if encoding == b"br" else (b"-" + encoding, b"")
    return (b"-" + sibling.tag(), *own) if sibling else own


class Bodies:
    def __init__(self, budget: int, clock: Callable[[], float]) -> None:
        self.max_bytes = min(MAX_BODY_BYTES, budget // 4)
        self.stats = CacheStats(lambda: self._cache.size)
        self._max_compressed_bytes = min(_MAX_COMPRESSED_BODY_BYTES, budget // 4)
        self._clock = clock
        self._cache = Cache[Body](budget)
        self._reads = asyncio.Semaphore(_MAX_READS)
        self._large_reads = asyncio.Semaphore(_MAX_LARGE_READS)
        self._turns = {lane: asyncio.Semaphore(lane.at_once) for lane in LANES}
        self._popular = deque[tuple[Hashable, File]]()

    def plain(self, file: File, loaded: Loaded, *, may_stream: bool = True) -> Body:
        if body := self._cache.get(key := file.key):
            self.stats.hits += 1
            return body
        if file.size > self.max_bytes and may_stream:
            return Body(file)
        if (data := file.peek()) is not None:
            self.stats.misses += 1
            return self.keep(file, data)
        return self._cache.need(key, loaded, {key: partial(self._load, file)})

    def encoded(self, file: File, encoding: bytes, sibling: File | None, loaded: Loaded) -> Body:
        """Returns `file` in that encoding, or as it is where that would not help.

        `sibling` is the site's own compressed copy. It is used if it decodes to the file's bytes.
        """
        if body := self._cache.get(key := (file.key, encoding, sibling and sibling.key)):
            self.stats.hits += 1
            if body.since is not None:
                self._note_use(key, file, body, body.since)
            elif sibling and body.data is None:
                body.source = sibling  # The packs of the version that first had it may be gone.
        elif file.size <= SMALL_BYTES and sibling is None:
            data = self.plain(file, loaded, may_stream=False).data or b""
            body = self._put(key, self._quick(file, compress_small(data, encoding), encoding))
        else:
            lane = next(lane for lane in LANES if file.size <= lane.max_bytes)
            load = partial(self._encode, key, file, encoding, sibling, lane)
            if file.size > LARGE_BYTES and key not in loaded and self._turns[lane].locked():
                self._cache.start(key, load)  # No visitor waits for another's large file.
                return Stopgap(file, self.plain(file, loaded).data)
            body = self._cache.need(key, loaded, {key: load})
        return body if body.encoding else self.plain(file, loaded)

    def content(self, body: Body, span: range | None, room: Room | None) -> Content:
        if body.data is None:
            return self._stream(body.source, span or range(body.size), room)
        return memoryview(body.data)[span.start : span.stop] if span else body.data

    def keep(self, file: File, data: bytes) -> Body:
        return self._put(file.key, Body(file, data))

    def turn_to_read(self, size: int) -> asyncio.Semaphore:
        return self._large_reads if size > CHUNK_BYTES else self._reads

    def _put(self, key: Hashable, body: Body) -> Body:
        return self._cache.put(key, body, _ENTRY_BYTES + len(body.data or b""))

    async def _load(self, file: File) -> Body:
        self.stats.misses += 1
        async with self.turn_to_read(file.size):
            return self.keep(file, await file.read(range(file.size)))

    async def _stream(self, file: File, span: range, room: Room | None) -> AsyncIterator[bytes]:
        """Yields the span. It keeps nothing between chunks, so waiting for room takes no memory."""
        start = span.start
        while start < span.stop:
            if not (size := await room() if room else CHUNK_BYTES):
                return
            stop = min(start - start % CHUNK_BYTES + size, span.stop)
            yield await self._read_chunk(file, range(start, stop))
            start = stop

    async def _read_chunk(self, file: File, span: range) -> bytes:
        async with self._reads:
            return await file.read(span)

    async def _chunks(self, file: File) -> AsyncIterator[bytes]:
        if file.size <= self.max_bytes:
            yield (self._cache.get(file.key) or await self._load(file)).data or b""
        else:
            async for chunk in file.chunks():
                yield chunk

    async def _encode(
        self, key: Hashable, file: File, encoding: bytes, sibling: File | None, lane: Lane
    ) -> Body:
        async with self._turns[lane]:
            if sibling and await self._is_copy(sibling, file, encoding, lane):
                fits = sibling.size <= self._max_compressed_bytes
                data = await sibling.read(range(sibling.size)) if fits else None
                return self._put(key, Body(sibling, data, encoding, b"-" + sibling.tag()))
            data, max_bytes = None, min(file.size - 1, self._max_compressed_bytes)
            if file.size <= _MAX_COMPRESSED_BYTES:
                data = await compress(self._chunks(file), encoding, QUICK, max_bytes, lane.thread)
        return self._put(key, self._quick(file, data, encoding))

    def _quick(self, file: File, data: bytes | None, encoding: bytes) -> Body:
        """Returns a quickly compressed body. Without data, it notes that plain bytes are best."""
        body = Body(file, data, encoding, b"-" + encoding) if data else Body(file)
        if body.encoding == b"br" and file.size <= _MAX_RECOMPRESSED_BYTES:
            body.since = self._clock()
        return body

    async def _is_copy(self, sibling: File, file: File, encoding: bytes, lane: Lane) -> bool:
        """Checks a sibling, which may be from an earlier build, or from before decoration."""
        if sibling.size >= file.size:  # It saves nothing, and a lane allows only for the file.
            return False
        sha256 = await unpacked_sha256(sibling.chunks(), encoding, file.size, lane.thread)
        return sha256 is not None and sha256 == await file.sha256()

    def _note_use(self, key: Hashable, file: File, body: Body, since: float) -> None:
        body.uses += 1
        is_popular = body.uses >= _POPULAR_USES and self._clock() - since >= _POPULAR_SECONDS
        if is_popular and len(self._popular) < _MAX_AWAITING_RECOMPRESSION:
            body.since = None
            self._popular.append((key, file))
            if len(self._popular) == 1:
                self._recompress_next()

    def _recompress_next(self) -> None:
        key, file = self._popular[0]
        # The load has a key of its own, since a file can be in the queue twice.
        self._cache.start(object(), partial(self._recompress, key, file))

    async def _recompress(self, key: Hashable, file: File) -> None:
        try:
            if quick := self._cache.get(key):
                chunks = self._chunks(file)
                if data := await compress(chunks, b"br", THOROUGH, quick.size - 1, BACKGROUND):
                    self._put(key, Body(file, data, b"br", _THOROUGH_SUFFIX))
        finally:
            self._popular.popleft()
            if self._popular:
                self._recompress_next()
