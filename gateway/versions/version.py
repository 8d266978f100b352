"""A stored version or preview. Opening one decides once whether it is packed, flat or gone."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple

from gateway.concurrency import in_thread
from gateway.errors import SitegateError
from gateway.site.artifact import HOME_PAGE, ArtifactFile, Extent, home_page_in
from gateway.site.index import Stage, TreePage, tree_order
from gateway.site.keys import PROVENANCE
from gateway.site.records import AnyHead, Head, SiteRecord
from gateway.site.rules import MAX_FILE_BYTES, RULE_FILES
from gateway.site.version import ContentName, Json, Provenance, VersionRecord
from gateway.versions.packs import PackReader

Verified = set[Extent | str]  # the extents, packs and flat artifacts that need no second look


class FileSpan(NamedTuple):
    path: str
    start: int
    length: int


class FileDifference(NamedTuple):
    path: str
    old: ArtifactFile | None
    new: ArtifactFile | None


class Needs(NamedTuple):
    """What has to stay in the store for a version to be whole."""

    index_id: str | None = None
    packs: Sequence[str] = ()
    artifacts: Collection[str] = ()  # the digests of flat artifacts, wherever they are stored
    contents: Collection[str] = ()  # the digests of snapshots and reports that are in no pack

    @classmethod
    def if_flat(cls, digest: str, record: VersionRecord) -> "Needs":
        contents = [each for each in (record.snapshot, record.report) if each]
        return cls(artifacts={digest, record.source, record.build}, contents=contents)


@dataclass
class Version(ABC):
    """Whatever reads its files raises `DamagedObject` rather than give fewer or other ones."""

    digest: str  # of the files that visitors get
    record: VersionRecord
    head: AnyHead | None  # a preview and a legacy pointer have none
    packs: PackReader

    @property
    def site(self) -> SiteRecord:
        assert self.head
        assert self.head.site
        return self.head.site

    @property
    def number(self) -> int:
        return self.site.revision

    @property
    def id(self) -> str:
        """Returns its operation's id, or for a v1 head its number."""
        return self.head.operation.id if isinstance(self.head, Head) else str(self.number)

    @abstractmethod
    async def files(self, stage: Stage = "served") -> Sequence[ArtifactFile]:
        """Returns all its files in the order of a tree. `PackReader.body` reads any of them."""

    @abstractmethod
    async def read(self, spans: Sequence[FileSpan], stage: Stage = "served") -> list[bytes | None]:
        """Reads each span up to its file's end, or gives None if there is no such file."""

    @abstractmethod
    async def verify(self, verified: Verified) -> str | None:
        """Reads every byte that is not yet `verified`, and adds to that.

        Raises `DamagedObject` if any is wrong. Returns what could not be confirmed, if anything.
        """

    @abstractmethod
    async def _content(self, name: ContentName) -> Json:
        """Reads a snapshot or a report that the version's record names."""

    async def content(self, name: ContentName) -> Json:
        return await self._content(name) if getattr(self.record, name) else {}

    def needs(self) -> Needs:
        return Needs.if_flat(self.digest, self.record)

    def tree(self, stage: Stage) -> Sequence[TreePage]:
        """Returns the pages that list its files, if it has any."""
        return ()

    async def paths(self) -> set[str]:
        return {file.path for file in await self.files()}

    async def walk(
        self, stage: Stage, after: str, skipping: Collection[TreePage] = ()
    ) -> AsyncGenerator[ArtifactFile]:
        """Yields the files that follow the path `after`. Those on skipped pages may be left out."""
        for file in await self.files(stage):
            if tree_order(file.path) > tree_order(after):
                yield file

    async def provenance(self) -> Provenance:
        head, stored = self.head, self.record.provenance
        if stored is None and isinstance(head, Head) and self.record.kind != "foreign":
            key = PROVENANCE(head.owner_digest, head.slug, head.operation.id, self.digest)
            stored = await self.packs.records.read(key, Provenance)
        return stored or Provenance()

    async def has_home_page(self) -> bool:
        rules = await self.read([FileSpan(name, 0, MAX_FILE_BYTES) for name in RULE_FILES])
        wanted = await home_pages(dict(zip(RULE_FILES, rules, strict=True)))
        starts = await self.read([FileSpan(path, 0, 1) for path in wanted or ()])
        return wanted is None or any(start is not None for start in starts)


@dataclass
class GoneVersion(Version):
    """A version that has expired or is damaged. Only its head and its record can be read."""

    error: SitegateError

    async def files(self, stage: Stage = "served") -> Sequence[ArtifactFile]:
        raise self.error

    async def read(self, spans: Sequence[FileSpan], stage: Stage = "served") -> list[bytes | None]:
        raise self.error

    async def verify(self, verified: Verified) -> str | None:
        raise self.error

    async def _content(self, name: ContentName) -> Json:
        raise self.error


async def home_pages(rule_files: Mapping[str, bytes | None]) -> list[str] | None:
    """Returns the files of which any one is a home page, or None if the root is a redirect."""
    present = {name: body for name, body in rule_files.items() if body}
    return await in_thread(home_page_in, present) if present else [HOME_PAGE]


async def differences(
    old: Version, new: Version, stage: Stage, limit: int, after: str = ""
) -> list[FileDifference]:
    """Returns the first paths that follow `after` and are added, changed or removed.

    A page that the two share is never read, so this costs as much as the change.
    """
    found: list[FileDifference] = []
    async with (
        aclosing(old.walk(stage, after, new.tree(stage))) as olds,
        aclosing(new.walk(stage, after, old.tree(stage))) as news,
    ):
        before, now = await anext(olds, None), await anext(news, None)
        while (before or now) and len(found) < limit:
            path = min((file.path for file in (before, now) if file), key=tree_order)
            was, becomes = (file if file and file.path == path else None for file in (before, now))
            if not (was and becomes and was.sha256 == becomes.sha256):
                found.append(FileDifference(path, was, becomes))
            before = await anext(olds, None) if was else before
            now = await anext(news, None) if becomes else now
    return found
