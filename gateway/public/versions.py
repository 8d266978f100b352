"""A version's files and rules, whether it is packed or flat.

A packed version lists its files in the pages of its index, so finding one reads no body. A flat
version has an object for each file, and only the store can say whether a path exists.
"""

import asyncio
import hashlib
import logging
import zlib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from cachetools import LRUCache, TTLCache
from pydantic import ValidationError

from gateway.errors import BackendError, DamagedObject
from gateway.pack_reader import PackReader
from gateway.public.bodies import Bodies, File
from gateway.public.cache import Cache, Loaded, Loads
from gateway.site.artifact import ArtifactFile, Extent
from gateway.site.index import (
    BLOCK_BYTES,
    MAX_INDEX_BYTES,
    Index,
    Predecessor,
    decode_page,
    index_id,
)
from gateway.site.keys import INDEX, VERSION, Address, artifact_prefix
from gateway.site.lookup import Candidate, candidates
from gateway.site.records import Head, SiteRecord
from gateway.site.rules import MAX_FILE_BYTES, NO_RULES, RULE_FILES, Rules
from gateway.storage.store import Info, Store
from signer.keys import is_key

_MAX_MISSES = 10_000
_MISS_SECONDS = 60
_MAX_DETOURS = 10_000
_PAGES_AT_ONCE = 32

# These say how much memory Python takes for each thing, as measured.
_ENTRY_BYTES = 1000
_BYTES_PER_PAGE_BYTE = 4
_BYTES_PER_TREE_ROW = 700

log = logging.getLogger(__name__)


class VersionId(NamedTuple):
    """With an `index_id` the version is packed, unless there is no such index."""

    address: Address
    digest: str
    index_id: str | None = None
    record_key: str | None = None  # A version record here shows that Sitegate published it.

    @classmethod
    def of(cls, head: Head | SiteRecord) -> "VersionId | None":
        if (site := head.site) is None:
            return None
        address = Address(site.key8, site.slug)
        if isinstance(head, SiteRecord):
            return cls(address, site.digest)
        record_key = VERSION(head.owner_digest, head.slug, head.operation.id, site.digest)
        return cls(address, site.digest, index_id(head), record_key)


class Versions:
    """Holds the indexes, pages, rules and flat files' descriptions of all sites in one budget."""

    def __init__(
        self, store: Store, bodies: Bodies, budget: int, clock: Callable[[], float]
    ) -> None:
        self.store = store
        self.bodies = bodies
        self.cache = Cache[Any](budget)
        self.misses = TTLCache[str, bool](_MAX_MISSES, _MISS_SECONDS, clock)
        # Where a path led after misses is kept, so that a cached page outlasts a store outage.
        self.detours = LRUCache[str, Candidate](_MAX_DETOURS)
        self.preloading = asyncio.Lock()

    def get(self, name: VersionId, loaded: Loaded) -> "Version":
        version: Version = self.cache.get(name) or self.cache.need(
            name, loaded, {name: partial(self._load, name)}
        )
        return version

    async def read_range(self, key: str, start: int, stop: int) -> bytes | None:
        stored = await self.store.read(key, range(start, stop))
        return await stored.body() if stored else None

    async def _load(self, name: VersionId) -> "Version":
        version: Version
        if index := await self._index(name):
            version = PackedVersion(self, name.address, index)
        else:
            prefix = artifact_prefix(name.address.key8, name.digest)
            is_empty = name.record_key and not await self.store.keys(prefix, 1)
            if is_empty and name.record_key and await self.store.stat(name.record_key):
                raise DamagedObject(f"{INDEX(*name.address, name.index_id)} is missing")
            version = FlatVersion(self, prefix)
        self.cache.put(name, version, version.weight)
        return version

    async def _index(self, name: VersionId) -> Index | None:
        key = INDEX(*name.address, name.index_id)
        if name.index_id is None or (stored := await self.store.read(key)) is None:
            return None
        try:
            if stored.info.size <= MAX_INDEX_BYTES:
                index = Index.decode(await stored.body())
                # A preview link has only one name, which stands for the digest too.
                if "served" in index.trees and name.digest in (index.digest, name.index_id):
                    return index
        except ValidationError:
            pass
        raise DamagedObject(f"{key} is not the index that was written")


class Version(ABC):
    """Its lookups raise `NotLoaded` for whatever they would have to wait for."""

    weight = _ENTRY_BYTES
    predecessors: Sequence[Predecessor] = ()

    def __init__(self, versions: Versions, rules_key: Hashable | None) -> None:
        self._versions = versions
        self._cache = versions.cache
        self._rules_key = rules_key

    @abstractmethod
    def file(self, path: str, loaded: Loaded) -> File | None: ...

    def find(self, path: str, loaded: Loaded) -> tuple[Candidate, File] | None:
        """The file that answers a request path."""
        for candidate in candidates(path):
            if file := self.file(candidate.file, loaded):
                return candidate, file
        return None

    def rules(self, path: str, loaded: Loaded) -> Rules:
        """If they have to be read, what `path` needs is read beside them."""
        if (key := self._rules_key) is None:
            return NO_RULES
        rules: Rules | None = self._cache.get(key)
        if rules is None:
            rules = self._cache.need(key, loaded, {key: self._load_rules, **self._loads_for(path)})
        return rules

    @abstractmethod
    def _loads_for(self, path: str) -> Loads[object]:
        """The reads that a lookup of `path` is likely to need."""

    @abstractmethod
    async def _rule_file(self, name: str) -> bytes:
        """It is empty if there is none, and is cut soon after it proves to be too large."""

    async def _load_rules(self) -> Rules:
        """A store error is raised, and is never taken for the absence of rules."""
        bodies = await asyncio.gather(*map(self._rule_file, RULE_FILES))
        rules = NO_RULES
        if any(bodies):
            rules = await asyncio.to_thread(Rules, dict(zip(RULE_FILES, bodies, strict=True)))
        if rules.faults:
            log.error("%s is served without its bad rules. The first: %s", self, rules.faults[0])
        self._cache.put(self._rules_key, rules, _ENTRY_BYTES + rules.weight)
        return rules


async def _rule_bytes(chunks: AsyncIterator[bytes]) -> bytes:
    body = b""
    async for chunk in chunks:
        if len(body := body + chunk) > MAX_FILE_BYTES:
            break
    return body


class PackedFile(File):
    __slots__ = ("_extents", "_reader")

    def __init__(self, site: str, reader: PackReader, file: ArtifactFile) -> None:
        self.path, self.size, self.content_type = file.path, file.size, file.content_type
        self.key = site + file.sha256
        self._reader = reader
        self._extents = file.extents

    @property
    def etag(self) -> bytes:
        """A 304 cannot change a stored content type, so another type makes another tag."""
        return b'"%s%08x"' % (self.key[-64:-40].encode(), zlib.crc32(self.content_type.encode()))

    async def read(self, span: range) -> AsyncIterator[bytes]:
        """Whole extents are read, because only they can be checked."""
        wanted, start, position = [], 0, 0
        for extent in self._extents:
            if position + extent.length <= span.start:
                start += extent.length
            elif position < span.stop:
                wanted.append(extent)
            position += extent.length
        async for part in self._reader.stream(wanted, BLOCK_BYTES):
            yield part[max(0, span.start - start) : span.stop - start]
            start += len(part)

    async def read_whole(self) -> bytes:
        body = await self._reader.body(self._extents)
        if len(self._extents) == 1:
            sha256 = self._extents[0].sha256  # The reader has checked this.
        else:
            sha256 = (await asyncio.to_thread(hashlib.sha256, body)).hexdigest()
        if len(body) != self.size or not self.key.endswith(sha256):
            raise DamagedObject(f"the index names other bytes for {self.path!r}")
        return body


Page = dict[str, tuple[PackedFile, ...]]  # Its keys are case-folded paths.


class PackedVersion(Version):
    """Pages and rules are cached by their hashes, so the next version finds most of them."""

    def __init__(self, versions: Versions, address: Address, index: Index) -> None:
        hashes = sorted((name, blob.sha256) for name, blob in index.rule_files.items())
        super().__init__(versions, (address.path, *hashes) if hashes else None)
        tree = index.tree("served")
        self.weight += _BYTES_PER_TREE_ROW * (len(tree) + len(index.predecessors))
        self.predecessors = index.predecessors
        self._site = address.path
        self._reader = PackReader(address, versions.read_range)
        self._rule_files = index.rule_files
        self._firsts = [page.first for page in tree]
        self._extents = [page.extent for page in tree]
        self._keys = [self._site + page.extent.sha256 for page in tree]
        self._is_preloading = False

    def __str__(self) -> str:
        return self._site

    def file(self, path: str, loaded: Loaded) -> File | None:
        folded = path.casefold()
        if (number := bisect_right(self._firsts, folded) - 1) < 0:
            return None
        page: Page = self._cache.get(self._keys[number]) or self._need_page(number, path, loaded)
        for file in page.get(folded, ()):
            if file.path == path:
                return file
        return None

    def _need_page(self, number: int, path: str, loaded: Loaded) -> Page:
        key, load = self._keys[number], partial(self._load_page, number)
        page: Page = self._cache.need(key, loaded, {key: load, **self._loads_for(path)})
        return page

    def _loads_for(self, path: str) -> Loads[object]:
        places = (bisect_right(self._firsts, each.file.casefold()) for each in candidates(path))
        return {self._keys[at - 1]: partial(self._load_page, at - 1) for at in places if at}

    async def _load_page(self, number: int) -> Page:
        async with self._versions.bodies.reads:
            page = self._keep_page(number, await self._reader.body([self._extents[number]]))
        if not self._is_preloading:
            self._is_preloading = True
            self._cache.start(self, self._preload)
        return page

    async def _preload(self) -> None:
        """Reads the other pages, so that a miss needs no store call, if they fit in the cache."""
        if _weight_of(self._extents) > self._cache.budget * 0.9:
            return
        async with self._versions.preloading:
            missing = [number for number, key in enumerate(self._keys) if key not in self._cache]
            for start in range(0, len(missing), _PAGES_AT_ONCE):
                numbers = missing[start : start + _PAGES_AT_ONCE]
                bodies = await self._reader.gather(self._extents[number] for number in numbers)
                for number in numbers:
                    self._keep_page(number, bodies[self._extents[number]])
                    await asyncio.sleep(0)  # Visitors are answered between pages.

    def _keep_page(self, number: int, body: bytes) -> Page:
        page: Page = {}
        for file in decode_page(body):
            folded = file.path if (folded := file.path.casefold()) == file.path else folded
            page[folded] = (*page.get(folded, ()), PackedFile(self._site, self._reader, file))
        self._cache.put(self._keys[number], page, _weight_of([self._extents[number]]))
        return page

    async def _rule_file(self, name: str) -> bytes:
        blob = self._rule_files.get(name)
        return await _rule_bytes(self._reader.stream(blob.extents)) if blob else b""


def _weight_of(pages: Iterable[Extent]) -> int:
    return sum(_ENTRY_BYTES + _BYTES_PER_PAGE_BYTE * page.length for page in pages)


class FlatFile(File):
    __slots__ = ("_identity", "_object_key", "_versions")

    def __init__(self, versions: Versions, prefix: str, path: str, info: Info) -> None:
        self.path, self.size, self.content_type = path, info.size, info.attributes.content_type
        self.key = f"{prefix}{path}\0{info.identity}"
        self._versions = versions
        self._object_key = prefix + path
        self._identity = info.identity

    @property
    def etag(self) -> bytes:
        return self._identity.encode()

    async def read(self, span: range) -> AsyncIterator[bytes]:
        key = self._object_key
        stored = await self._versions.store.read(key, span if len(span) < self.size else None)
        if stored is None or stored.info.identity != self._identity:
            self._versions.cache.drop(key)
            raise BackendError(f"{key} was changed behind the gateway")
        async for chunk in stored.chunks():
            yield chunk


class FlatVersion(Version):
    def __init__(self, versions: Versions, prefix: str) -> None:
        super().__init__(versions, prefix)
        self._prefix = prefix

    def __str__(self) -> str:
        return self._prefix

    def file(self, path: str, loaded: Loaded) -> File | None:
        file: File | None = self._cache.get(key := self._prefix + path)
        if file is None and self._may_exist(key):
            file = self._cache.need(key, loaded, {key: partial(self._load, path)})
        return file

    def find(self, path: str, loaded: Loaded) -> tuple[Candidate, File] | None:
        detours, key = self._versions.detours, self._prefix + path
        if (detour := detours.get(key)) and (file := self.file(detour.file, loaded)):
            return detour, file
        found = super().find(path, loaded)
        if found and found[0] != candidates(path)[0]:
            detours[key] = found[0]
        return found

    def _may_exist(self, key: str) -> bool:
        return key not in self._versions.misses and is_key(key)

    def _loads_for(self, path: str) -> Loads[object]:
        keys = {self._prefix + each.file: each.file for each in candidates(path)[:1]}
        return {key: partial(self._load, keys[key]) for key in keys if self._may_exist(key)}

    async def _load(self, path: str) -> File | None:
        """One read gives both the description and the bytes."""
        key, bodies = self._prefix + path, self._versions.bodies
        bodies.stats.misses += 1
        async with bodies.reads:
            stored = await self._versions.store.read(key)
        if stored is None:
            self._versions.misses[key] = True
            return None
        file = FlatFile(self._versions, self._prefix, path, stored.info)
        if file.size <= bodies.max_bytes:
            if isinstance(stored.content, bytes):
                bodies.keep(file, stored.content)
            else:
                async with bodies.large_loads:
                    bodies.keep(file, await stored.body())
        self._cache.put(key, file, _ENTRY_BYTES + 3 * len(key))
        return file

    async def _rule_file(self, name: str) -> bytes:
        stored = await self._versions.store.read(self._prefix + name)
        return await _rule_bytes(stored.chunks()) if stored else b""
