"""A packed version, whose index says where in the site's packs each file is."""

import sys
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from gateway.concurrency import for_each, in_thread
from gateway.errors import DamagedObject
from gateway.site.artifact import ArtifactFile, Extent
from gateway.site.index import Index, Stage, TreePage, page_of, tree_order
from gateway.site.version import ContentName, Json, StoredContent
from gateway.versions.flat import gives_digest
from gateway.versions.version import FileSpan, Needs, Verified, Version

_PAGES_AT_ONCE = 32


class _Slice(NamedTuple):
    extent: Extent
    start: int
    stop: int


@dataclass
class PackedVersion(Version):
    index_id: str
    index: Index

    def tree(self, stage: Stage) -> Sequence[TreePage]:
        return self.index.tree(stage)

    def needs(self) -> Needs:
        # A long history names the same packs again and again.
        packs = list(map(sys.intern, self.index.packs))
        return Needs(self.index_id, packs, super().needs().artifacts)

    async def files(self, stage: Stage = "served") -> Sequence[ArtifactFile]:
        return await self.packs.files(self.tree(stage))

    async def walk(
        self, stage: Stage, after: str, skipping: Collection[TreePage] = ()
    ) -> AsyncGenerator[ArtifactFile]:
        tree, last = self.tree(stage), tree_order(after)
        first, skipped = page_of(tree, after), {page.extent.sha256 for page in skipping}
        pages = tree[tree.index(first) if first else 0 :]
        pages = [page for page in pages if page.extent.sha256 not in skipped]
        for start in range(0, len(pages), _PAGES_AT_ONCE):
            for file in await self.packs.files(pages[start : start + _PAGES_AT_ONCE]):
                if tree_order(file.path) > last:
                    yield file

    async def read(self, spans: Sequence[FileSpan], stage: Stage = "served") -> list[bytes | None]:
        tree, paths = self.tree(stage), {span.path for span in spans}
        pages = sorted({page for path in paths if (page := page_of(tree, path))})
        files = {file.path: file for file in await self.packs.files(pages) if file.path in paths}
        parts = {span: [*_parts(files[span.path], span)] for span in spans if span.path in files}
        wanted, bodies = defaultdict(list), dict[_Slice, bytes]()
        for part in chain(*parts.values()):
            wanted[part.extent].append(part)

        def cut(extent: Extent, body: bytes) -> None:
            bodies.update({part: body[part.start : part.stop] for part in wanted[extent]})

        await self.packs.scan(wanted, cut)
        return [
            b"".join(bodies[part] for part in parts[span]) if span in parts else None
            for span in spans
        ]

    async def unseen_extents(self, seen: Verified) -> set[Extent]:
        """Returns where all its bytes are, apart from the pages in `seen`, and adds its pages."""
        extents = self._extents_of(await self._unseen_files(seen))
        seen.update(page.extent for page in self.index.pages())
        return extents

    async def verify(self, verified: Verified) -> str | None:
        index, packs = self.index, self.packs
        names = [name for name in index.packs if name not in verified]
        for name, is_stored in zip(names, await for_each(names, packs.has), strict=True):
            if not is_stored:
                raise DamagedObject(f"{packs.key(name)} is missing")
        served = await self.files()
        is_counted = self.head is None or self.site.files == len(served)
        if not (is_counted and await in_thread(gives_digest, served, self.digest) is not False):
            raise DamagedObject("its index does not give its digest")

        files = await self._unseen_files(verified)
        extents = self._extents_of(files)
        if unlisted := {each.pack for each in extents}.difference(index.packs):
            raise DamagedObject(f"its index omits the pack {min(unlisted)}")
        # The hashes of a file's blocks do not prove its own, which may be the publisher's word.
        unproven = {
            (file.sha256, file.extents): file
            for file in files
            if [extent.sha256 for extent in file.extents] != [file.sha256]
            and not (file.extents and verified.issuperset(file.extents))
        }
        await for_each(unproven.values(), self._verify_file, at_once=4)
        pages = (page.extent for page in index.pages())
        proven = (file.extents for file in unproven.values())
        await packs.scan(extents.difference(verified, pages, *proven))
        verified.update(names, extents)
        return None

    async def _unseen_files(self, seen: Verified) -> list[ArtifactFile]:
        return await self.packs.files(
            [page for page in self.index.pages() if page.extent not in seen]
        )

    def _extents_of(self, files: Sequence[ArtifactFile]) -> set[Extent]:
        """Returns where these files are, and all that the index names itself."""
        rules = (blob.extents for blob in self.index.rule_files.values())
        return set(self.index.records()).union(*rules, *(file.extents for file in files))

    async def _verify_file(self, file: ArtifactFile) -> None:
        if await self.packs.sha256(file.extents) != file.sha256:
            raise DamagedObject(f"{file.path!r} does not have the SHA-256 that its index gives")

    async def _content(self, name: ContentName) -> Json:
        body = await self.packs.join(self.index.contents[name].extents)
        return (await in_thread(StoredContent.decode, body)).value


def _parts(file: ArtifactFile, span: FileSpan) -> Iterator[_Slice]:
    """Yields the extents that overlap the span, and what it wants of each."""
    start, stop = span.start, span.start + span.length
    for extent in file.extents:
        if start < extent.length and stop > 0:
            yield _Slice(extent, max(start, 0), stop)
        start, stop = start - extent.length, stop - extent.length
