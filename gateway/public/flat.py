"""A flat version. Each file is an object, so only the store can say whether a path exists."""

from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any

from cachetools import LRUCache, TTLCache

from gateway.errors import DamagedObject
from gateway.public.bodies import Bodies
from gateway.public.cache import Cache, Loaded, Loads
from gateway.public.files import ENTRY_BYTES, File, Files, Found
from gateway.site.lookup import candidate_pairs
from gateway.site.rules import RULE_FILES
from gateway.storage.store import Info, Store
from signer.keys import is_key

_MAX_MISSES = 10_000
_MISS_SECONDS = 60
_MAX_DETOURS = 10_000


class Objects:
    """What is known of the objects of all flat versions."""

    def __init__(
        self, store: Store, cache: Cache[Any], bodies: Bodies, clock: Callable[[], float]
    ) -> None:
        self.store = store
        self.cache = cache
        # Where a path led after misses is kept, so that a cached page outlasts a store outage.
        self.detours = LRUCache[str, tuple[str, str]](_MAX_DETOURS)
        self._bodies = bodies
        self._misses = TTLCache[str, bool](_MAX_MISSES, _MISS_SECONDS, clock)

    def loads(self, prefix: str, path: str) -> Loads[object]:
        """Returns the read of a file, or none if it is known not to be there."""
        key = prefix + path
        may_exist = path not in RULE_FILES and key not in self._misses and is_key(key)
        return {key: partial(self._load, key, path)} if may_exist else {}

    async def _load(self, key: str, path: str) -> File | None:
        """Reads both the description and the bytes."""
        self._bodies.stats.misses += 1
        async with self._bodies.turn_to_read(0):
            stored = await self.store.read(key)
        if stored is None:
            self._misses[key] = True
            return None
        file = FlatFile(self, key, path, stored.info)
        if file.size <= self._bodies.max_bytes:
            if isinstance(stored.content, bytes):
                self._bodies.keep(file, stored.content)
            else:
                async with self._bodies.turn_to_read(file.size):
                    self._bodies.keep(file, await stored.body())
        self.cache.put(key, file, ENTRY_BYTES + 3 * len(key))
        return file


class FlatFile(File):
    __slots__ = ("_identity", "_object_key", "_objects")

    def __init__(self, objects: Objects, key: str, path: str, info: Info) -> None:
        self.path, self.size, self.content_type = path, info.size, info.attributes.content_type
        self._objects = objects
        self._object_key = key
        self._identity = info.identity

    @property
    def key(self) -> str:
        return f"{self._object_key}\0{self._identity}"

    def tag(self) -> bytes:
        return self._identity[1:-1].encode()

    async def read(self, span: range) -> bytes:
        key = self._object_key
        stored = await self._objects.store.read(key, span if len(span) < self.size else None)
        if stored is None or stored.info.identity != self._identity:
            self._objects.cache.drop(key)
            raise DamagedObject(f"{key} was changed behind the gateway")
        return await stored.body()


class FlatFiles(Files):
    is_indexed = False

    def __init__(self, prefix: str, objects: Objects) -> None:
        super().__init__(prefix, objects.cache, prefix)
        self._prefix = prefix
        self._objects = objects

    def namesakes(self, path: str, loaded: Loaded) -> Sequence[File]:
        file: File | None = self._cache.get(key := self._prefix + path) if path else None
        if file is None and (loads := self._objects.loads(self._prefix, path)):
            file = self._cache.need(key, loaded, loads)
        return (file,) if file else ()

    def find(self, path: str, loaded: Loaded) -> Found | None:
        detours, key = self._objects.detours, self._prefix + path
        if (detour := detours.get(key)) and (file := self.file(detour[0], loaded)):
            return file, detour[1], True
        found = super().find(path, loaded)
        if found and found[0].path != candidate_pairs(path)[0][0]:
            detours[key] = found[0].path, found[1]
        return found

    def preload(self) -> None:
        """Does nothing, since a flat version has no list of its files."""

    def _loads_for(self, path: str) -> Loads[object]:
        return self._objects.loads(self._prefix, candidate_pairs(path)[0][0])

    async def _rule_file(self, name: str) -> AsyncIterator[bytes]:
        if stored := await self._objects.store.read(self._prefix + name):
            async for chunk in stored.chunks():
                yield chunk
