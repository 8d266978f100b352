"""A packed version. The pages of its index list its files, so finding one reads no body."""

import asyncio
import hashlib
import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator, Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from gateway.errors import DamagedObject
from gateway.public.cache import Cache, Loaded, Loads
from gateway.public.files import ENTRY_BYTES, File, Files
from gateway.site.artifact import ArtifactFile, Extent
from gateway.site.index import Index, decode_page
from gateway.site.lookup import NOT_FOUND_PAGE, candidate_pairs
from gateway.site.rules import RULE_FILES
from gateway.versions.packs import PackReader

_PAGES_AT_ONCE = 32

# How much memory Python takes for each thing, as measured.
_BYTES_PER_PAGE_BYTE = 3.25
_BYTES_PER_TREE_ROW = 700
_BYTES_PER_HASH = 130


class PackedFile(File):
    __slots__ = ("_ends", "_extents", "_reader", "_sha256", "_site")

    def __init__(self, site: str, reader: PackReader, file: ArtifactFile) -> None:
        self.path, self.size, self.content_type = file.path, file.size, file.content_type
        self._site = site
        self._sha256 = file.sha256
        self._reader = reader
        self._extents = extents = file.extents
        lengths = (extent.length for extent in extents)
        self._ends = array("Q", accumulate(lengths)) if len(extents) > 1 else None

    @property
    def key(self) -> str:
        return self._site + self._sha256

    def tag(self) -> bytes:
        """Returns a tag that covers the content type too, since a 304 cannot change that."""
        return b"%s%08x" % (self._sha256[-20:].encode(), zlib.crc32(self.content_type.encode()))

    async def sha256(self) -> str:
        return self._sha256

    def peek(self) -> bytes | None:
        if len(self._extents) != 1:
            return None
        pack, offset, length, _ = self._extents[0]
        body = self._reader.records.peek(self._reader.key(pack), range(offset, offset + length))
        return body if body and hashlib.sha256(body).hexdigest() == self._sha256 else None

    async def read(self, span: range) -> bytes:
        """Reads the span's whole extents, because only they can be checked."""
        ends = self._ends or [self.size]
        first, last = bisect_right(ends, span.start), bisect_left(ends, span.stop)
        offset = ends[first - 1] if first else 0
        body = await self._reader.join(self._extents[first : last + 1])
        body = body[span.start - offset : span.stop - offset]
        if len(body) != len(span) or (len(span) == self.size and not await self._is_whole(body)):
            raise DamagedObject(f"the index names other bytes for {self.path!r}")
        return body

    async def _is_whole(self, body: bytes) -> bool:
        if len(self._extents) == 1:  # The reader has checked the extent's hash.
            return self._sha256 == self._extents[0].sha256
        return self._sha256 == (await asyncio.to_thread(hashlib.sha256, body)).hexdigest()


class _Page(dict[str, tuple[PackedFile, ...]]):
    """Files by their case-folded paths."""

    __slots__ = ("paths",)

    paths: list[str]  # The keys, in order.


class PackedFiles(Files):
    """Pages and rules are cached by their hashes, so the next version finds most of them."""

    is_indexed = True

    def __init__(
        self, site: str, index: Index, reader: PackReader, cache: Cache[Any], turn: asyncio.Lock
    ) -> None:
        """Versions take `turn` to preload, so that many new sites do not crowd out visitors."""
        hashes = " ".join(f"{name}={blob.sha256}" for name, blob in index.rule_files.items())
        super().__init__(site, cache, site + hashes if hashes else None)
        tree = index.tree("served")
        self.weight += _BYTES_PER_TREE_ROW * (len(tree) + len(index.predecessors))
        self.predecessors = index.predecessors
        self.replaced = frozenset(index.replaced)
        self.weight += _BYTES_PER_HASH * len(self.replaced)
        self._reader = reader
        self._turn = turn
        self._rule_files = index.rule_files
        self._firsts = [page.first for page in tree]
        self._extents = [page.extent for page in tree]
        self._keys = [f"{site}page/{page.extent.sha256}" for page in tree]
        self._wants_preload = len(tree) > 1
        self._404_pages: frozenset[str] | None = None

    def namesakes(self, path: str, loaded: Loaded) -> Sequence[File]:
        folded = path.casefold()
        if not (after := bisect_right(self._firsts, folded)):
            return ()
        page: _Page | None = self._cache.get(key := self._keys[after - 1])
        if page is None:
            load = partial(self._load_page, after - 1)
            page = self._cache.need(key, loaded, {key: load, **self._loads_for(path)})
        return page.get(folded, ())

    def may_start_with(self, start: str) -> bool:
        """Returns False only if memory shows that no file's path does, in any letter case."""
        start = start.casefold()
        after = bisect_right(firsts := self._firsts, start)
        if not start or (after < len(firsts) and firsts[after].startswith(start)):
            return True
        if not after:
            return False
        if (page := self._cache.get(self._keys[after - 1])) is None:
            return True
        at = bisect_left(paths := page.paths, start)
        return at < len(paths) and paths[at].startswith(start)

    def folders_404_pages(self) -> frozenset[str] | None:
        """Returns the paths of those below the root, once all pages have been in memory."""
        if self._404_pages is None and all(map(self._cache.__contains__, self._keys)):
            pages, ending = filter(None, map(self._cache.get, self._keys)), "/" + NOT_FOUND_PAGE
            found = (page[path] for page in pages for path in page if path.endswith(ending))
            self._404_pages = frozenset(file.path for files in found for file in files)
        return self._404_pages

    def preload(self) -> None:
        if self._wants_preload:
            self._wants_preload = False
            self._cache.start(self, self._load_other_pages)

    def _loads_for(self, path: str) -> Loads[object]:
        places = (bisect_right(self._firsts, name.casefold()) for name, _ in candidate_pairs(path))
        return {self._keys[at - 1]: partial(self._load_page, at - 1) for at in places if at}

    async def _load_page(self, number: int) -> _Page:
        return self._keep_page(number, await self._reader.join([self._extents[number]]))

    async def _load_other_pages(self) -> None:
        """Reads pages into free room only, or sites would displace each other's for ever."""
        async with self._turn:
            missing = [number for number, key in enumerate(self._keys) if key not in self._cache]
            weight = _weight_of(self._extents[number] for number in missing)
            if self._cache.size + weight > self._cache.budget:
                return
            for start in range(0, len(missing), _PAGES_AT_ONCE):
                numbers = missing[start : start + _PAGES_AT_ONCE]
                bodies = await self._reader.gather(self._extents[number] for number in numbers)
                for number in numbers:
                    self._keep_page(number, bodies[self._extents[number]])
                    await asyncio.sleep(0)  # Visitors are answered between pages.

    def _keep_page(self, number: int, body: bytes) -> _Page:
        page = _Page()
        for file in decode_page(body):
            if file.path not in RULE_FILES:
                # Most paths are in lower case, and then one string serves as both.
                folded = file.path if (folded := file.path.casefold()) == file.path else folded
                page[folded] = (*page.get(folded, ()), PackedFile(self._name, self._reader, file))
        page.paths = sorted(page)
        self._cache.put(self._keys[number], page, _weight_of([self._extents[number]]))
        return page

    def _rule_file(self, name: str) -> AsyncIterator[bytes]:
        blob = self._rule_files.get(name)
        return self._reader.stream(blob.extents if blob else ())


def _weight_of(pages: Iterable[Extent]) -> int:
    return sum(ENTRY_BYTES + int(_BYTES_PER_PAGE_BYTE * page.length) for page in pages)
