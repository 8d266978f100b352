"""Reading a stored version or preview: listing its files, comparing two, and reading their bytes.

Packed trees are read a few pages at a time, and a page that two trees share is never read, so a
comparison costs as much as the change and not as much as the site.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterator, Sequence
from contextlib import aclosing
from functools import partial
from itertools import chain
from typing import Literal, NamedTuple

from gateway.concurrency import for_each, in_thread
from gateway.errors import Problem, PublishError, storage_failure_is
from gateway.publishing.commit.operations import Site
from gateway.publishing.commit.versions import Version
from gateway.publishing.files.flat import listed_files, surveyed_files
from gateway.publishing.files.packs import Packs
from gateway.site.artifact import ArtifactFile, Extent, check_path
from gateway.site.index import BLOCK_BYTES, Page, Run, page_of, runs_of
from gateway.site.keys import ARTIFACT_FILE
from signer import Code, Refusal

Stage = Literal["build", "source", "served"]  # These are explained at `gateway.site.index.Role`.

_PAGES_AT_ONCE = 32
_RUN_BYTES = 2**20


class Span(NamedTuple):
    path: str
    start: int
    length: int


class _Part(NamedTuple):
    extent: Extent
    start: int
    stop: int


class Difference(NamedTuple):
    path: str
    old: ArtifactFile | None
    new: ArtifactFile | None


class Listing(ABC):
    pages: Collection[Page] = ()

    @abstractmethod
    def files(self, after: str, skipping: Collection[Page] = ()) -> AsyncGenerator[ArtifactFile]:
        """The files that follow the path `after`, in the order of `_order`."""

    @abstractmethod
    async def read(self, spans: Sequence[Span]) -> list[bytes | None]:
        """A span stops at its file's end, and one of a file that does not exist is None."""

    async def first(self, limit: int, after: str = "") -> list[ArtifactFile]:
        found: list[ArtifactFile] = []
        async with aclosing(self.files(after)) as files:
            while len(found) < limit and (file := await anext(files, None)):
                found.append(file)
        return found


class PackedListing(Listing):
    def __init__(self, site: Site, tree: Sequence[Page]) -> None:
        self.pages = self._tree = tree
        self._packs = Packs(site.namespace.storage, site.address)

    async def files(
        self, after: str, skipping: Collection[Page] = ()
    ) -> AsyncGenerator[ArtifactFile]:
        first, last = page_of(self._tree, after), _order(after)
        skipped = {page.extent.sha256 for page in skipping}
        pages = self._tree[self._tree.index(first) if first else 0 :]
        pages = [page for page in pages if page.extent.sha256 not in skipped]
        for start in range(0, len(pages), _PAGES_AT_ONCE):
            for file in await self._packs.files(pages[start : start + _PAGES_AT_ONCE]):
                if _order(file.path) > last:
                    yield file

    async def read(self, spans: Sequence[Span]) -> list[bytes | None]:
        paths = {span.path for span in spans}
        pages = sorted({page for path in paths if (page := page_of(self._tree, path))})
        files = {file.path: file for file in await self._packs.files(pages) if file.path in paths}
        parts = {span: [*_parts(files[span.path], span)] for span in spans if span.path in files}
        wanted, bodies = defaultdict(list), dict[_Part, bytes]()
        for part in chain(*parts.values()):
            wanted[part.extent].append(part)

        async def read(run: Run) -> None:
            """Each extent is cut at once, since a short span may lie in a long one."""
            for extent, body in zip(run.extents, await self._packs.run(run), strict=True):
                bodies.update({part: body[part.start : part.stop] for part in wanted[extent]})

        await for_each(runs_of(sorted(wanted), _RUN_BYTES, BLOCK_BYTES), read, at_once=4)
        return [
            b"".join(bodies[part] for part in parts[span]) if span in parts else None
            for span in spans
        ]


class FlatListing(Listing):
    def __init__(self, site: Site, version: Version, stage: Stage) -> None:
        self._namespace, self._record = site.namespace, version.record
        digests = {"build": version.record.build, "source": version.record.source}
        self._digest = digests.get(stage, version.site.digest)

    async def files(
        self, after: str, skipping: Collection[Page] = ()
    ) -> AsyncGenerator[ArtifactFile]:
        # Only what Sitegate stored before decorating it has a manifest.
        artifact = await listed_files(
            self._namespace, self._record.kind, self._digest
        ) or await surveyed_files(self._namespace, self._digest)
        if not artifact.files:
            raise PublishError(Problem.STORAGE_INVALID, "The version's files have been removed")
        for file in await in_thread(partial(sorted, artifact.files, key=_order_of_file)):
            if _order(file.path) > _order(after):
                yield file

    async def read(self, spans: Sequence[Span]) -> list[bytes | None]:
        async def read(span: Span) -> bytes | None:
            check_path(span.path)
            key = ARTIFACT_FILE(self._namespace.key8, self._digest, span.path)
            with storage_failure_is(Problem.STORAGE_UNAVAILABLE, f"{span.path!r} cannot be read"):
                try:
                    stop = span.start + span.length
                    return await self._namespace.storage.get_range(key, span.start, stop)
                except Refusal as refusal:
                    if refusal.code is not Code.RANGE_NOT_SATISFIABLE:
                        raise
                    return b""

        return await for_each(spans, read)


def listing_of(site: Site, version: Version, stage: Stage) -> Listing:
    if version.index:
        return PackedListing(site, version.index.tree(stage))
    return FlatListing(site, version, stage)


async def differences(old: Listing, new: Listing, limit: int, after: str = "") -> list[Difference]:
    """The first paths that follow `after` and are added, changed or removed."""
    found: list[Difference] = []
    async with (
        aclosing(old.files(after, new.pages)) as olds,
        aclosing(new.files(after, old.pages)) as news,
    ):
        before, now = await anext(olds, None), await anext(news, None)
        while (before or now) and len(found) < limit:
            path = min((file.path for file in (before, now) if file), key=_order)
            was, becomes = (file if file and file.path == path else None for file in (before, now))
            if not (was and becomes and was.sha256 == becomes.sha256):
                found.append(Difference(path, was, becomes))
            before = await anext(olds, None) if was else before
            now = await anext(news, None) if becomes else now
    return found


def _order(path: str) -> tuple[str, str]:
    """This is the order of a tree's files."""
    return path.casefold(), path


def _order_of_file(file: ArtifactFile) -> tuple[str, str]:
    return _order(file.path)


def _parts(file: ArtifactFile, span: Span) -> Iterator[_Part]:
    """The extents that overlap the span, and what it wants of each."""
    start, stop = span.start, span.start + span.length
    for extent in file.extents:
        if start < extent.length and stop > 0:
            yield _Part(extent, max(start, 0), stop)
        start, stop = start - extent.length, stop - extent.length
