"""Reading one site's packs. Every byte is checked against the index before anyone gets it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence

from gateway.concurrency import for_each
from gateway.errors import DamagedObject
from gateway.site.artifact import ArtifactFile, Extent
from gateway.site.index import BLOCK_BYTES, Page, Run, decode_page, runs_of
from gateway.site.keys import PACK, Address

# It is given a key, a start and a stop, and returns None only if the key is surely absent.
ReadRange = Callable[[str, int, int], Awaitable[bytes | None]]

RUN_BYTES = 2 * 2**20
_PAGES_AT_ONCE = 200
GAP_BYTES = 128 * 1024  # Reading past this many unwanted bytes costs less than another request.


class PackReader:
    """A missing pack or a wrong byte raises `DamagedObject`."""

    def __init__(self, address: Address, read_range: ReadRange) -> None:
        self._address = address
        self._read_range = read_range

    async def run(self, run: Run) -> list[bytes]:
        key = PACK(*self._address, run.pack)
        if (body := await self._read_range(key, run.span.start, run.span.stop)) is None:
            raise DamagedObject(f"{key} is missing")
        is_quick = len(body) <= BLOCK_BYTES
        parts = run.split(body) if is_quick else await asyncio.to_thread(run.split, body)
        if parts is None:
            raise DamagedObject(f"{key} does not hold the bytes that were written")
        return parts

    async def stream(
        self, extents: Iterable[Extent], max_bytes: int = RUN_BYTES
    ) -> AsyncIterator[bytes]:
        """The bytes of each extent in turn, with no more than `max_bytes` read ahead."""
        for run in runs_of(extents, max_bytes):
            for part in await self.run(run):
                yield part

    async def body(self, extents: Iterable[Extent]) -> bytes:
        return b"".join([part async for part in self.stream(extents)])

    async def gather(self, extents: Iterable[Extent]) -> dict[Extent, bytes]:
        """Many extents in few requests. All of their bytes are in memory together."""
        runs = list(runs_of(sorted(set(extents)), RUN_BYTES, GAP_BYTES))
        parts = await for_each(runs, self.run)
        return {
            extent: part
            for run, its_parts in zip(runs, parts, strict=True)
            for extent, part in zip(run.extents, its_parts, strict=True)
        }

    async def files(self, tree: Sequence[Page]) -> list[ArtifactFile]:
        files = []
        for start in range(0, len(tree), _PAGES_AT_ONCE):
            extents = [page.extent for page in tree[start : start + _PAGES_AT_ONCE]]
            bodies = await self.gather(extents)
            for extent in extents:
                files += decode_page(bodies.pop(extent))
                await asyncio.sleep(0)  # A large tree would otherwise keep visitors waiting.
        return files
