"""Reading one site's packs. Every byte is checked against the index before anyone gets it."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

from cachetools import LRUCache

from gateway.concurrency import for_each, in_thread
from gateway.errors import DamagedObject
from gateway.site.artifact import ArtifactFile, Extent
from gateway.site.contract import MAX_SITE_FILES
from gateway.site.index import (
    BLOCK_BYTES,
    ExtentRun,
    PackName,
    PageOfFiles,
    TreePage,
    decode_page,
    runs_of,
)
from gateway.site.keys import PACK, Address
from gateway.versions.records import Records

_RUN_BYTES = 2 * 2**20
_GAP_BYTES = 128 * 1024  # Reading past this many unwanted bytes costs less than another request.
_RUNS_AT_ONCE = 8
_PAGES_AT_ONCE = 200


class PackReader:
    """A missing pack or a wrong byte raises `DamagedObject`."""

    def __init__(self, records: Records, address: Address) -> None:
        self.records = records
        self.address = address
        # A site's trees share most of their pages, so each is read and decoded only once.
        self.decoded = LRUCache[Extent, PageOfFiles](MAX_SITE_FILES * 5 // 4, getsizeof=len)

    def key(self, pack: str) -> str:
        return PACK(*self.address, pack)

    async def has(self, pack: str) -> bool:
        """Whether a pack is stored. Its last byte is asked for, so a shortened one is not."""
        size = PackName.parse(pack).size
        return bool(await self.records.get_range(self.key(pack), size - 1, size))

    async def stream(self, extents: Iterable[Extent]) -> AsyncIterator[bytes]:
        """Yields the bytes of each extent in turn."""
        for run in runs_of(extents, _RUN_BYTES):
            for part in await self._read(run):
                yield part

    async def body(self, file: ArtifactFile) -> bytes:
        """Returns a file's bytes, whether they are at hand or packed."""
        if callable(file.source):
            return await file.source()
        return file.source if isinstance(file.source, bytes) else await self.join(file.extents)

    async def bodies(self, files: Sequence[ArtifactFile]) -> dict[str, bytes]:
        """Returns the bytes of many files by path, with few requests for those that are packed."""
        parts = await self.gather(extent for file in files for extent in file.extents)
        bodies = {file.path: b"".join(map(parts.__getitem__, file.extents)) for file in files}
        loose = {file.path: file for file in files if not file.extents}
        return bodies | dict(zip(loose, await for_each(loose.values(), self.body), strict=True))

    async def join(self, extents: Iterable[Extent]) -> bytes:
        return b"".join([part async for part in self.stream(extents)])

    async def sha256(self, extents: Iterable[Extent]) -> str:
        digest = hashlib.sha256()
        async for block in self.stream(extents):
            await in_thread(digest.update, block)
        return digest.hexdigest()

    async def scan(
        self, extents: Iterable[Extent], take: Callable[[Extent, bytes], object] | None = None
    ) -> None:
        """Reads many extents in few requests, and hands each to `take`, in no fixed order."""

        async def read(run: ExtentRun) -> None:
            for extent, part in zip(run.extents, await self._read(run), strict=True):
                if take:
                    take(extent, part)

        runs = runs_of(sorted(set(extents)), _RUN_BYTES, _GAP_BYTES)
        await for_each(list(runs), read, _RUNS_AT_ONCE)

    async def gather(self, extents: Iterable[Extent]) -> dict[Extent, bytes]:
        """Returns the bytes of many extents, which are all in memory together."""
        bodies: dict[Extent, bytes] = {}
        await self.scan(extents, bodies.__setitem__)
        return bodies

    async def pages(self, tree: Sequence[TreePage]) -> AsyncIterator[tuple[TreePage, PageOfFiles]]:
        """Yields each page with its files."""
        for start in range(0, len(tree), _PAGES_AT_ONCE):
            batch = tree[start : start + _PAGES_AT_ONCE]
            known = {
                page: self.decoded[page.extent] for page in batch if page.extent in self.decoded
            }
            bodies = await self.gather(page.extent for page in batch if page not in known)
            for page in batch:
                if page not in known:
                    known[page] = self.decoded[page.extent] = decode_page(bodies[page.extent])
                    await asyncio.sleep(0)  # A large tree would otherwise keep visitors waiting.
                yield page, known[page]

    async def files(self, tree: Sequence[TreePage]) -> list[ArtifactFile]:
        return [file async for _, files in self.pages(tree) for file in files]

    async def _read(self, run: ExtentRun) -> list[bytes]:
        key = self.key(run.pack)
        if (body := await self.records.get_range(key, run.span.start, run.span.stop)) is None:
            raise DamagedObject(f"{key} is missing")
        is_quick = len(body) <= BLOCK_BYTES
        parts = run.split(body) if is_quick else await asyncio.to_thread(run.split, body)
        if parts is None:
            raise DamagedObject(f"{key} does not hold the bytes that were written")
        return parts
