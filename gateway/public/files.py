"""Artifacts' files and rules. They never change, so they stay cached until memory is needed."""

import asyncio
import logging
import zlib
from collections.abc import AsyncIterator, Callable

import brotli
from cachetools import LRUCache, TTLCache

from gateway.errors import BackendError
from gateway.public.cache import CacheStats, SingleFlight
from gateway.public.heads import LIFETIME_SECONDS
from gateway.site.content_types import SVG, is_compressible, media_type
from gateway.site.lookup import Candidate, candidates
from gateway.site.rules import NO_RULES, RULE_FILES, Rules
from gateway.site.rules.syntax import MAX_FILE_BYTES
from gateway.storage.store import Info, Store, Stored
from gateway.web import NO_SNIFF, Content, Headers
from signer.keys import is_key

CACHED = (b"cache-control", b"public, max-age=%d" % LIFETIME_SECONDS)

# A picture must not act: no script, and with the sandbox no form and no refresh. Links still work.
SVG_POLICY = (
    b"content-security-policy",
    b"script-src 'none'; sandbox allow-same-origin allow-top-navigation-by-user-activation "
    b"allow-popups allow-popups-to-escape-sandbox",
)
_OVERHEAD_BYTES = 1600  # this object, its headers and its place in a cache


class File:
    __slots__ = ("__weakref__", "body", "compressible", "etag", "headers", "info", "key")

    def __init__(
        self, key: str, info: Info, body: bytes | None, encoding: bytes | None = None
    ) -> None:
        content_type, identity = info.attributes.content_type, info.identity.encode()
        self.key = key
        self.info = info
        self.body = body  # None if it is too large to hold, and is streamed from the store
        self.compressible = (
            is_compressible(content_type)
            and _MIN_COMPRESSED_BYTES <= info.size <= _MAX_COMPRESSED_BYTES
        )
        self.etag = b'%s-%s"' % (identity[:-1], encoding) if encoding else identity
        self.headers: Headers = [(b"content-type", content_type.encode()), NO_SNIFF, CACHED]
        if self.compressible:
            self.headers.append((b"vary", b"Accept-Encoding"))
        if encoding:
            self.headers.append((b"content-encoding", encoding))
        if media_type(content_type) == SVG:
            self.headers.append(SVG_POLICY)

    @property
    def size(self) -> int:
        return self.info.size if self.body is None else len(self.body)

    def weight(self) -> int:
        return _OVERHEAD_BYTES + len(self.key) + len(self.body or b"")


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
        self._loads = SingleFlight[File | None](_READ_SECONDS)
        self._packings = SingleFlight[File](_READ_SECONDS)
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
            raise BackendError(f"{file.key} was changed behind the gateway")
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


_RULES_SECONDS = 45
_ENTRY_BYTES = 300

log = logging.getLogger(__name__)


class RuleCache:
    def __init__(self, store: Store, budget: int) -> None:
        self._store = store
        self._flights = SingleFlight[Rules](_RULES_SECONDS)
        self._rules = LRUCache[str, Rules](
            budget, lambda rules: min(budget, _ENTRY_BYTES + rules.weight)
        )

    async def get(self, artifact: str) -> Rules:
        """A store error is raised, and is never taken for the absence of rules."""
        return self._rules.get(artifact) or await self._flights.join(
            artifact, lambda: self._load(artifact)
        )

    async def _load(self, artifact: str) -> Rules:
        bodies = await asyncio.gather(*(self._read(artifact + name) for name in RULE_FILES))
        rules = NO_RULES
        if any(bodies):
            rules = await asyncio.to_thread(Rules, dict(zip(RULE_FILES, bodies, strict=True)))
        if rules.faults:
            log.error(
                "%s is served without its bad rules. The first: %s", artifact, rules.faults[0]
            )
        self._rules[artifact] = rules
        return rules

    async def _read(self, key: str) -> bytes:
        """No more than it takes to see that the file is too large."""
        body = b""
        if stored := await self._store.read(key):
            async for chunk in stored.chunks():
                if len(body := body + chunk) > MAX_FILE_BYTES:
                    break
        return body


_MIN_COMPRESSED_BYTES = 256  # below this, the saving is lost in the headers
_MAX_COMPRESSED_BYTES = 32 * 2**20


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
    # Middling levels: the first visitor waits for this, and the top ones are ten times slower.
    if encoding == b"br":
        packer = brotli.Compressor(quality=6, lgwin=20)
        return packer.process, packer.finish
    deflater = zlib.compressobj(6, wbits=16 + zlib.MAX_WBITS)
    return deflater.compress, deflater.flush
