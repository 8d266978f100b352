"""Finding what still has the files of a purged version, so that nobody is reassured wrongly."""

from collections.abc import Collection, Container, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from gateway.concurrency import for_each
from gateway.errors import DamagedObject
from gateway.maintenance.gc.run import Run
from gateway.maintenance.gc.unused_artifacts import (
    artifacts_of,
    record_of,
    scan,
)
from gateway.maintenance.gc.unused_packs import Survey
from gateway.maintenance.indexes import (
    PageSummaries,
    file_pages,
    pack_reader,
    read_index,
)
from gateway.maintenance.inventory import entries_under, keys_under
from gateway.maintenance.site_history import Journals, index_id_of
from gateway.publishing.commit.history import AnyHead
from gateway.site.artifact import ArtifactFile
from gateway.site.collection import Holder
from gateway.site.index import Role
from gateway.site.keys import artifact_prefix
from gateway.storage.store import Entry, sha256_of

_MAX_PATHS = 10
_UNFINISHED = "an unfinished publication"
_SNAPSHOT = "the same snippets, styles and document"


class _File(NamedTuple):
    path: str
    content: tuple[str, int]  # This is its SHA-256 and its size.


class Holders:
    """Any file of the purged versions may be the secret, unless the live build has it too."""

    def __init__(self, run: Run, journals: Journals, survey: Survey) -> None:
        self._run = run
        self._journals = journals
        self._survey = survey
        self._reader = pack_reader(run.store, survey.address)
        self._suspects: set[tuple[str, int]] = set()
        self._matches = PageSummaries(self._reader, lambda page: self._suspect(_listed(page)))

    async def name(self, purged: Collection[AnyHead]) -> None:
        digests = set[str]()
        for head in purged:
            digests |= await artifacts_of(self._journals, head)
            with suppress(DamagedObject):  # An earlier purge may have erased it.
                self._suspects.update(file.content for file in await self._files_of(head))
        if (live := self._survey.history.head) and live.site:
            with suppress(DamagedObject):
                await self._compare_with_live(live)
        if self._suspects:
            await self._name_other_versions()
        await self._name_same_snapshots(purged)
        await self._name_other_users(digests)

    async def _compare_with_live(self, live: AnyHead) -> None:
        """Kept assets were carried over from an earlier build, so they clear nothing."""
        files, kept = await self._files_of(live, self._sizes()), await self._kept_assets(live)
        self._suspects -= {file.content for file in files if file.path not in kept}
        if paths := self._suspect(files):
            report_holder(self._run, f"version {live.revision}", paths, is_live=True)

    async def _kept_assets(self, head: AnyHead) -> set[str]:
        record, store = await record_of(self._journals, head), self._run.store
        if record is None or record.build == record.source:
            return set()
        index = await read_index(store, self._survey.address, index_id_of(head))

        async def paths(role: Role, digest: str) -> set[str]:
            if index:
                return {file.path for file in await self._reader.files(index.tree(role))}
            prefix = artifact_prefix(head.key8, digest)
            return {key.removeprefix(prefix) for key in await keys_under(store, prefix)}

        return await paths("source", record.source) - await paths("build", record.build)

    async def _name_other_versions(self) -> None:
        survey, run = self._survey, self._run
        outlines = sorted(survey.needed + survey.recent, key=lambda each: each.revision or 0)
        for outline in outlines:
            if outline.id == index_id_of(survey.history.head):
                continue
            with suppress(DamagedObject):  # Zeroing names what cannot be read.
                index = await read_index(run.store, survey.address, outline.id)
                pages = await self._matches.of(file_pages(index) if index else [])
                if paths := set(chain(*pages)):
                    report_holder(run, describe(survey, outline.id, outline.revision), paths)
        packed = {outline.id for outline in outlines}
        for head in self._kept():
            if index_id_of(head) in packed or head == survey.history.head:
                continue
            if paths := self._suspect(await self._files_of(head, self._sizes())):
                report_holder(run, describe(survey, None, head.revision), paths)

    async def _name_same_snapshots(self, purged: Iterable[AnyHead]) -> None:
        """A snippet outlasts the pages that it was added to, so equal files do not give it away."""

        async def snapshot_of(head: AnyHead | None) -> str | None:
            record = await record_of(self._journals, head) if head else None
            return record.snapshot if record else None

        suspects = {*await for_each(purged, snapshot_of)}
        suspects -= {None, await snapshot_of(self._survey.history.head)}
        kept = self._kept() if suspects else []
        for head, snapshot in zip(kept, await for_each(kept, snapshot_of), strict=True):
            if snapshot in suspects:
                report_holder(self._run, describe(self._survey, None, head.revision), [_SNAPSHOT])

    async def _name_other_users(self, digests: Iterable[str]) -> None:
        """A flat artifact also stays for another site, or for a restore that is not prepared."""
        (key8, own_slug), store = self._survey.address, self._run.store
        stored = [each for each in digests if await store.keys(artifact_prefix(key8, each), 1)]
        if not stored:
            return
        needs = await scan(self._run, self._journals, key8)
        own = await for_each(self._kept(), partial(artifacts_of, self._journals))
        for digest in sorted(stored):
            for slug in sorted(needs.artifacts.get(digest, ())):
                if slug != own_slug:
                    report_holder(self._run, f"site {slug}")
                elif not any(digest in artifacts for artifacts in own):
                    report_holder(self._run, _UNFINISHED)

    def _kept(self) -> list[AnyHead]:
        return sorted(self._survey.history.kept(self._survey.ledger), key=attrgetter("revision"))

    def _sizes(self) -> set[int]:
        return {size for _, size in self._suspects}

    def _suspect(self, files: Iterable[_File]) -> set[str]:
        return {file.path for file in files if file.content in self._suspects}

    async def _files_of(self, head: AnyHead, sizes: Container[int] | None = None) -> list[_File]:
        """A flat file has to be read for its hash, so those of other `sizes` are left out."""
        store = self._run.store
        if index := await read_index(store, self._survey.address, index_id_of(head)):
            return _listed(await self._reader.files(file_pages(index)))
        found = []

        async def measure(entry: Entry) -> None:
            wanted = entry.size and (sizes is None or entry.size in sizes)
            if wanted and (stored := await store.read(entry.key)):
                content = (await sha256_of(stored), entry.size)
                found.append(_File(entry.key.split("/", 3)[3], content))

        for digest in await artifacts_of(self._journals, head):
            await for_each(await entries_under(store, artifact_prefix(head.key8, digest)), measure)
        return found


def _listed(files: Iterable[ArtifactFile]) -> list[_File]:
    return [_File(file.path, (file.sha256, file.size)) for file in files if file.size]


def describe(survey: Survey, index_id: str | None, revision: int | None) -> str:
    for name, preview in survey.ledger.previews.items():
        if preview.index_id == index_id:
            return f"preview {name}"
    return (
        f"version {revision}" if revision and revision <= survey.history.revision else _UNFINISHED
    )


def report_holder(
    run: Run, name: str, paths: Collection[str] = (), *, is_live: bool = False
) -> None:
    """Without `paths` it only may have the files, which is not news if it is already named."""
    first, holders = sorted(paths)[:_MAX_PATHS], run.report.holders
    holder = Holder(name=name, paths=first, more_paths=len(paths) - len(first), is_live=is_live)
    if holder not in holders and (paths or all(each.name != name for each in holders)):
        holders.append(holder)
