"""Writing one version's packs and trees, with as much as possible taken from earlier ones."""

import hashlib
from collections import Counter
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
from itertools import chain

from gateway.concurrency import for_each, in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.files.flat import body_of
from gateway.publishing.files.packs import (
    PRIVATE_MARK,
    Findings,
    Pack,
    Packs,
    Piece,
    grouped,
    pieces_of,
)
from gateway.site.artifact import ArtifactFile, Extent
from gateway.site.index import PackName, Page, paginate
from gateway.site.ledger import Base, Ledger

_PACKS_AT_ONCE = 2  # Each is in memory while it is written.
_SMALL_PACK_BYTES = 256 * 1024
# Small packs are joined past these numbers. Every publication reads each pack of pages.
_MAX_SMALL_FILE_PACKS = 32
_MAX_SMALL_PAGE_PACKS = 8


class PackWriter:
    """It remembers what it relies on, which the ledger must admit before anything goes live."""

    def __init__(self, packs: Packs, epoch: int, salt: str, *, compacts: bool = True) -> None:
        self._compacts = compacts
        self.epoch = self.oldest_epoch = epoch
        self.bases: set[Base] = set()
        self.salt = salt
        self._packs = packs
        self._records: dict[str, Extent] = {}

    def rely_on(
        self, bases: Iterable[Base], records: Iterable[Extent], epoch: int | None = None
    ) -> None:
        """`records` are pages and blobs that need not be written again."""
        self.bases.update(bases)
        self._records |= {extent.sha256: extent for extent in records}
        if epoch is not None:
            self.oldest_epoch = min(self.oldest_epoch, epoch)

    async def pack(
        self, files: Sequence[ArtifactFile], stored: Iterable[ArtifactFile] = ()
    ) -> list[ArtifactFile]:
        """`files` with their extents. Content that one of the `stored` files has is not written."""
        known = {(file.sha256, file.size): file.extents for file in stored}
        new = {
            (file.sha256, file.size): file
            for file in files
            if not (file.extents or (file.sha256, file.size) in known)
        }
        packs = await in_thread(self._cut, chain(*map(pieces_of, new.values())))

        async def write(pack: Pack) -> list[Findings]:
            bodies = await for_each(
                (new[each.sha256, each.length] for each in pack.pieces), body_of
            )
            return await self._packs.store_bytes(pack, b"".join(bodies))

        for pack, rows in zip(packs, await for_each(packs, write, _PACKS_AT_ONCE), strict=True):
            for piece, extent, row in zip(pack.pieces, pack.extents(), rows, strict=True):
                known[piece.sha256, piece.length] = tuple(row.split(extent))
        return [
            file._replace(
                source=None, extents=file.extents or known.get((file.sha256, file.size), ())
            )
            for file in files
        ]

    async def compacted(
        self, trees: Sequence[Sequence[ArtifactFile]]
    ) -> Sequence[Sequence[ArtifactFile]]:
        """Moves files out of packs that are mostly dead, so that those can be collected."""
        live = await in_thread(lambda: {each for file in chain(*trees) for each in file.extents})
        leaving = await in_thread(_worth_moving, live, _MAX_SMALL_FILE_PACKS)
        if not leaving:
            return trees
        moved = await self._write_extents(leaving, self._read_extents)

        def relocated(file: ArtifactFile) -> ArtifactFile:
            extents = tuple(moved.get(each, each) for each in file.extents)
            return file if extents == file.extents else file._replace(extents=extents)

        return await in_thread(lambda: [list(map(relocated, tree)) for tree in trees])

    async def write_trees(
        self, trees: Sequence[Sequence[ArtifactFile]], blobs: Sequence[bytes] = ()
    ) -> tuple[list[list[Page]], list[Extent]]:
        paged = await in_thread(lambda: [dict(paginate(tree)) for tree in trees])
        bodies = [*(body for pages in paged for body in pages.values()), *blobs]
        extents = iter(await self.write_records(bodies))
        return [[Page(first, next(extents)) for first in pages] for pages in paged], list(extents)

    async def write_records(self, bodies: Sequence[bytes]) -> list[Extent]:
        hashes = await in_thread(lambda: [hashlib.sha256(body).hexdigest() for body in bodies])
        by_hash = dict(zip(hashes, bodies, strict=True))
        reusable = {self._records[each] for each in by_hash if each in self._records}
        if self._compacts:
            reusable -= set(_worth_moving(reusable, _MAX_SMALL_PAGE_PACKS))
        found = {extent.sha256: extent for extent in reusable}
        new = [
            Extent("", 0, len(body), each) for each, body in by_hash.items() if each not in found
        ]

        async def read(extents: Sequence[Extent]) -> bytes:
            return b"".join(by_hash[extent.sha256] for extent in extents)

        found |= {old.sha256: at for old, at in (await self._write_extents(new, read)).items()}
        return [found[each] for each in hashes]

    def _cut(self, pieces: Iterable[Piece]) -> list[Pack]:
        return [Pack.of(group, self.epoch, self.salt) for group in grouped(pieces)]

    async def _write_extents(
        self, extents: Sequence[Extent], read: Callable[[Sequence[Extent]], Awaitable[bytes]]
    ) -> Mapping[Extent, Extent]:
        """The new place of each extent."""
        packs = self._cut(Piece("", 0, each.length, each.sha256) for each in extents)
        remaining, moved = iter(extents), dict[Extent, Extent]()

        async def write(pack: Pack) -> None:
            its_own = [next(remaining) for _ in pack.pieces]
            moved.update(zip(its_own, pack.extents(), strict=True))
            await self._packs.store_bytes(pack, await read(its_own))

        await for_each(packs, write, _PACKS_AT_ONCE)
        return moved

    async def _read_extents(self, extents: Sequence[Extent]) -> bytes:
        bodies = await self._packs.gather(extents)
        return b"".join(bodies[extent] for extent in extents)


def check_admitted(ledger: Ledger, epoch: int, bases: Collection[Base]) -> None:
    if not ledger.admits(epoch, bases):
        message = "Files that this request relies on have expired: start again"
        raise PublishError(Problem.UPLOAD_MISSING, message)


def _worth_moving(live: set[Extent], max_small_packs: int) -> list[Extent]:
    """The extents in packs that are under half live, or that are small when too many are.

    A vault's pack is kept only if all of it is published, since the rest may be private.
    """
    live_bytes = Counter[str]()
    for extent in live:
        live_bytes[extent.pack] += extent.length
    sizes = {name: PackName.parse(name).size for name in live_bytes}
    leaving = {name for name, size in sizes.items() if 2 * live_bytes[name] < size}
    private = (name for name in sizes if PackName.parse(name).fingerprint.startswith(PRIVATE_MARK))
    leaving.update(name for name in private if live_bytes[name] < sizes[name])
    small = {name for name, size in sizes.items() if size < _SMALL_PACK_BYTES}
    if len(small) > max_small_packs:
        leaving |= small
    return sorted(extent for extent in live if extent.pack in leaving)
