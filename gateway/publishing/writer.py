"""Writing one version's packs and trees, with as much as possible taken from earlier ones."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain

from gateway.concurrency import for_each, in_thread
from gateway.publishing.packs import PRIVATE_MARK, BuiltPack, Pack, Piece, grouped, pieces_of
from gateway.publishing.site import OpenSite
from gateway.site.artifact import PACK_BYTES, ArtifactFile, Extent
from gateway.site.index import PackName, PageOfFiles, TreePage, encode_page, paginate
from gateway.site.version import Base
from gateway.versions.packed import PackedVersion
from gateway.versions.version import Version

_SMALL_PACK_BYTES = 256 * 1024
# Small packs are joined past these numbers. Every publication reads each pack of pages.
_MAX_SMALL_FILE_PACKS = 32
_MAX_SMALL_PAGE_PACKS = 8


class PackWriter:
    """Remembers what it relies on, which the ledger must admit before anything goes live.

    Packs are sent a few at a time, so nothing that it returns is durable before `flush`.
    """

    def __init__(self, site: OpenSite, base: Version | None, *, fresh: bool = False) -> None:
        self.epoch = self.oldest_epoch = site.seen.ledger.epoch
        self.bases: set[Base] = set()
        # A fresh writer's packs get names that no earlier pack can have.
        self.salt = secrets.token_hex(8) if fresh else str(site.seen.revision)
        self._packs = site.packs
        self._records: dict[str, Extent] = {}
        self._written: set[str] = set()
        self._unsent: list[BuiltPack] = []
        if base:
            records = base.index.records() if isinstance(base, PackedVersion) else ()
            self.rely_on([base.number], records, self.epoch)

    def rely_on(self, bases: Iterable[Base], records: Iterable[Extent], epoch: int) -> None:
        """Adds what the version builds on. `records` are pages and blobs that may be reused."""
        self.bases.update(bases)
        self._records |= {extent.sha256: extent for extent in records}
        self.oldest_epoch = min(self.oldest_epoch, epoch)

    def cut(self, pieces: Iterable[Piece], *, is_private: bool = False) -> list[Pack]:
        return [Pack.of(each, self.epoch, self.salt, is_private) for each in grouped(pieces)]

    async def pack(
        self, trees: Sequence[Sequence[ArtifactFile]], stored: Iterable[ArtifactFile]
    ) -> list[list[ArtifactFile]]:
        """Returns the trees with extents for every file. No content is written twice.

        Files also move out of packs that are mostly dead, so that those can be collected.
        """
        new = {_content(file): file for file in chain(*trees) if file.size and not file.extents}
        places = {
            _content(file): file.extents
            for file in (chain(stored, *trees) if new else ())
            if file.extents and _content(file) in new
        }
        lacking = (file for content, file in new.items() if content not in places)
        for pack in await in_thread(self.cut, chain(*map(pieces_of, lacking))):
            files = [new[piece.sha256, piece.length] for piece in pack.pieces]
            built = await self._add(pack, await for_each(files, self._packs.body))
            for file, extent, row in zip(files, pack.extents(), built.findings, strict=True):
                places[_content(file)] = tuple(row.split(extent))

        def placed(file: ArtifactFile) -> ArtifactFile:
            if file.source is None and (file.extents or not file.size):
                return file
            extents = file.extents or places.get(_content(file), ())
            return file._replace(source=None, extents=extents)

        return await self._compacted(await in_thread(lambda: [[*map(placed, t)] for t in trees]))

    async def write_trees(
        self,
        trees: Sequence[Sequence[ArtifactFile]],
        blobs: Sequence[bytes] = (),
        *,
        compacts: bool = True,
    ) -> tuple[list[list[TreePage]], list[Extent]]:
        """Writes the pages and the blobs that no base has. Only those pages are encoded."""
        decoded = self._packs.decoded
        relied_on = [(decoded[each], each) for each in self._records.values() if each in decoded]

        def cut() -> list[list[tuple[str, Extent | bytes]]]:
            known: dict[PageOfFiles, Extent] = dict(relied_on)
            return [
                [(page[0].path.casefold(), known.get(page) or encode_page(page)) for page in pages]
                for pages in map(paginate, trees)
            ]

        paged = await in_thread(cut)
        bodies = [body for pages in paged for _, body in pages]
        extents = iter(await self.write_records([*bodies, *blobs], compacts=compacts))
        written = [[TreePage(first, next(extents)) for first, _ in pages] for pages in paged]
        return written, list(extents)

    async def write_records(
        self, records: Sequence[Extent | bytes], *, compacts: bool = True
    ) -> list[Extent]:
        """Returns a place for each record, which is given by its bytes or by its present place."""

        def place(record: Extent | bytes) -> Extent:
            if isinstance(record, Extent):
                return record
            sha256 = hashlib.sha256(record).hexdigest()
            bodies[new := Extent("", 0, len(record), sha256)] = record
            return self._records.get(sha256, new)

        bodies: dict[Extent, bytes] = {}
        places = await in_thread(lambda: list(map(place, records)))
        stored = {extent for extent in places if extent.pack}
        leaving = self._worth_moving(stored, _MAX_SMALL_PAGE_PACKS) if compacts else []
        moved = await self._move(
            [*leaving, *dict.fromkeys(e for e in places if not e.pack)], bodies
        )
        return [moved.get(extent, extent) for extent in places]

    async def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        await for_each(unsent, lambda built: built.store(self._packs))

    async def _add(self, pack: Pack, bodies: Sequence[bytes]) -> BuiltPack:
        built = await in_thread(BuiltPack.of, pack, bodies)
        self._written.add(pack.name)
        self._unsent.append(built)
        if sum(each.pack.size for each in self._unsent) > PACK_BYTES:
            await self.flush()
        return built

    async def _compacted(self, trees: list[list[ArtifactFile]]) -> list[list[ArtifactFile]]:
        live = await in_thread(lambda: {each for file in chain(*trees) for each in file.extents})
        if not (leaving := await in_thread(self._worth_moving, live, _MAX_SMALL_FILE_PACKS)):
            return trees
        moved = await self._move(leaving, {})

        def relocated(file: ArtifactFile) -> ArtifactFile:
            extents = tuple(moved.get(each, each) for each in file.extents)
            return file if extents == file.extents else file._replace(extents=extents)

        return await in_thread(lambda: [list(map(relocated, tree)) for tree in trees])

    async def _move(
        self, extents: Sequence[Extent], at_hand: Mapping[Extent, bytes]
    ) -> dict[Extent, Extent]:
        """Writes the extents' bytes into new packs, and returns the new place of each."""
        remaining, moved = iter(extents), dict[Extent, Extent]()
        for pack in self.cut(Piece("", 0, each.length, each.sha256) for each in extents):
            own = [next(remaining) for _ in pack.pieces]
            read = await self._packs.gather(each for each in own if each not in at_hand)
            await self._add(pack, [at_hand.get(each) or read[each] for each in own])
            moved.update(zip(own, pack.extents(), strict=True))
        return moved

    def _worth_moving(self, live: Collection[Extent], max_small_packs: int) -> list[Extent]:
        """Returns the extents in packs that are under half live, or small when too many are.

        A vault's pack is kept only if all of it is published, since the rest may be private.
        """
        live_bytes = Counter[str]()
        for extent in live:
            live_bytes[extent.pack] += extent.length
        names = {name: PackName.parse(name) for name in live_bytes.keys() - self._written}
        leaving = {
            name
            for name, (_, size, fingerprint) in names.items()
            if live_bytes[name] < (size if fingerprint.startswith(PRIVATE_MARK) else size / 2)
        }
        small = {name for name, parsed in names.items() if parsed.size < _SMALL_PACK_BYTES}
        if len(small) >= max_small_packs:
            leaving |= small
        return sorted(extent for extent in live if extent.pack in leaving) if leaving else []


def _content(file: ArtifactFile) -> tuple[str, int]:
    return file.sha256, file.size
