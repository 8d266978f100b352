"""Erasing versions now, for a secret that was published by mistake.

A purge is a collection with no grace, so it is as safe as any other: an upload that is under way
has to start again, and no kept version loses a byte. It then zeroes the dead ranges of the packs
that stay. Whatever stops it, running it again finishes the work.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Container, Iterable
from contextlib import suppress
from functools import partial
from operator import attrgetter

from gateway.concurrency import for_each, in_thread, until_swapped
from gateway.errors import BackendError, DamagedObject
from gateway.maintenance.gc.deletion_marks import LEASE_SECONDS
from gateway.maintenance.gc.run import Run
from gateway.maintenance.gc.unused_artifacts import (
    artifacts_of,
    collect_artifacts,
    collect_records,
    collect_uploads,
    record_of,
    scan,
)
from gateway.maintenance.gc.unused_packs import Survey, remove_unneeded, survey_site
from gateway.maintenance.indexes import (
    PageSummaries,
    is_before_cutoff,
    own_extents,
    pack_reader,
    pages_of,
    read_index,
)
from gateway.maintenance.inventory import entries_under, write_bytes
from gateway.maintenance.layout import LayoutName
from gateway.maintenance.site_history import Journals, index_id_of
from gateway.publishing.commit.history import AnyHead
from gateway.site.artifact import ArtifactFile, Extent
from gateway.site.collection import Holder
from gateway.site.index import Index, PackName, Page
from gateway.site.keys import PACK, UPLOAD, VAULT_FILE, Address, artifact_prefix
from gateway.site.ledger import Ledger
from gateway.storage.store import Entry, sha256_of
from signer import Code, Condition, Refusal

_PACKS_AT_ONCE = 2  # Each is in memory twice while it is rewritten.
_UNFINISHED = "an unfinished publication"
_SNAPSHOT = "the same snippets, styles and document"

Content = tuple[str, int]  # This is a file's SHA-256 and its size.


async def purge(run: Run, address: Address, revisions: Collection[int], layout: LayoutName) -> None:
    assert run.grace == 0
    journals, key8 = Journals(run.store), address.key8
    history = await journals.history(address)
    if max(revisions) >= history.revision:
        raise Refusal(Code.INVALID_COLLECT)

    async def expire(ledger: Ledger) -> Ledger:
        return ledger.expiring(revisions).advanced(run.clock(), 0)

    await run.change_ledger(address, expire)
    # Any temporary preview may show the secret, so all of them end.
    survey = await survey_site(run, journals, address, math.inf)
    purged = [history.committed[each] for each in revisions if each in history.committed]
    await _Holders(run, journals, survey).name([head for head in purged if head.site])

    await _zero_dead_ranges(run, survey, await remove_unneeded(run, survey))
    only = await _expired_artifacts(journals, survey) if layout == "worker" else None
    for mark in await collect_artifacts(run, journals, key8, only):
        run.report.problems.append(
            f"{mark.prefix}: another collector has begun to delete it: "
            f"purge again in {LEASE_SECONDS // 60} minutes"
        )
    await collect_records(run, journals, key8)
    for template in (VAULT_FILE, UPLOAD):
        await collect_uploads(run, template.prefix(key8))
    if not run.dry_run:
        await run.store.compact(True)


async def _expired_artifacts(journals: Journals, survey: Survey) -> set[str]:
    """A Worker's API server may be writing any other artifact, unseen by the marks."""
    history, digests = survey.history, set()
    for revision, head in history.committed.items():
        if head.site and history.has_expired(revision, survey.ledger):
            digests |= await artifacts_of(journals, head)
    return digests


async def _zero_dead_ranges(run: Run, survey: Survey, packs: Iterable[Entry]) -> None:
    """A later version can only take extents from a kept one, so a dead range stays dead."""
    live, whole = defaultdict[str, set[tuple[int, int]]](set), set[str]()

    def keep(extents: Iterable[Extent]) -> None:
        for pack, offset, length, _ in extents:
            live[pack].add((offset, offset + length))

    pages = PageSummaries(
        pack_reader(run.store, survey.address),
        lambda files: keep(extent for file in files for extent in file.extents),
    )
    for outline in survey.needed + survey.recent:
        try:
            if index := await read_index(run.store, survey.address, outline.id):
                keep(own_extents(index))
                await pages.of(pages_of(index))
                continue
        except DamagedObject:
            pass
        whole.update(outline.packs)
        _name(run, _description(survey, outline.id, outline.revision), None)

    async def zero(pack: Entry) -> None:
        name = pack.key.rpartition("/")[2]
        if is_before_cutoff(pack.key, survey.ledger) and name not in whole:
            size = PackName.parse(name).size
            if gaps := _gaps(live[name], size):
                await _zero(run, PACK(*survey.address, name), size, gaps)

    await for_each(packs, zero, _PACKS_AT_ONCE)


def _gaps(ranges: Iterable[tuple[int, int]], size: int) -> list[range]:
    gaps, covered = [], 0
    for start, stop in [*sorted(ranges), (size, size)]:
        if start > covered:
            gaps.append(range(covered, start))
        covered = max(covered, stop)
    return gaps


async def _zero(run: Run, key: str, size: int, gaps: list[range]) -> None:
    """The condition keeps this from bringing back what another purge has erased."""

    def zeroed(old: bytes) -> tuple[bytes, int]:
        new, erased = bytearray(old[:size]), 0  # The table of contents has the files' hashes.
        for gap in gaps:
            part = new[gap.start : gap.stop]
            erased += len(part) if part.count(0) < len(part) else 0
            new[gap.start : gap.stop] = bytes(len(part))
        return bytes(new), erased

    async def attempt() -> bool:
        if (stored := await run.store.read(key)) is None:
            return True
        body, erased = await in_thread(zeroed, await stored.body())
        identity, _, attributes = stored.info
        if erased and not (
            run.dry_run or await write_bytes(run.store, key, body, attributes, Condition(identity))
        ):
            return False
        run.report.erased_bytes += erased
        return True

    await until_swapped(attempt, BackendError(f"{key} keeps changing"))


class _Holders:
    """Finds what still has a file of the purged versions that the live site lacks."""

    def __init__(self, run: Run, journals: Journals, survey: Survey) -> None:
        self._run = run
        self._journals = journals
        self._survey = survey
        self._reader = pack_reader(run.store, survey.address)
        self._suspects: dict[Content, str] = {}
        self._matches = PageSummaries(self._reader, self._first_suspect)

    async def name(self, purged: Collection[AnyHead]) -> None:
        survey, digests = self._survey, set[str]()
        for head in purged:
            digests |= await artifacts_of(self._journals, head)
            with suppress(DamagedObject):  # An earlier purge may have erased it.
                self._suspects |= await self._files_of(head)
        if (live := survey.history.head) and live.site:
            with suppress(DamagedObject):
                for content in await self._files_of(live, self._sizes()):
                    self._suspects.pop(content, None)
        if self._suspects:
            await self._name_own_versions()
        await self._name_same_snapshots(purged)
        await self._name_other_users(digests)

    async def _name_own_versions(self) -> None:
        survey, run = self._survey, self._run
        outlines = sorted(survey.needed + survey.recent, key=lambda each: each.revision or 0)
        for outline in outlines:
            with suppress(DamagedObject):  # Zeroing names what cannot be read.
                index = await read_index(run.store, survey.address, outline.id)
                paths = await self._matches.of(_file_pages(index)) if index else []
                if path := next(filter(None, paths), None):
                    _name(run, _description(survey, outline.id, outline.revision), path)
        packed = {outline.id for outline in outlines}
        for head in self._kept():
            if index_id_of(head) not in packed and head != survey.history.head:
                files = await self._files_of(head, self._sizes())
                if paths := [path for content, path in files.items() if content in self._suspects]:
                    _name(run, _description(survey, None, head.revision), min(paths))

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
                _name(self._run, _description(self._survey, None, head.revision), _SNAPSHOT)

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
                    _name(self._run, f"site {slug}", None)
                elif not any(digest in artifacts for artifacts in own):
                    _name(self._run, _UNFINISHED, None)

    def _kept(self) -> list[AnyHead]:
        return sorted(self._survey.history.kept(self._survey.ledger), key=attrgetter("revision"))

    def _sizes(self) -> set[int]:
        return {size for _, size in self._suspects}

    def _first_suspect(self, files: list[ArtifactFile]) -> str | None:
        return next((f.path for f in files if (f.sha256, f.size) in self._suspects), None)

    async def _files_of(
        self, head: AnyHead, sizes: Container[int] | None = None
    ) -> dict[Content, str]:
        """A flat file has to be read for its hash, so those of other `sizes` are left out."""
        store = self._run.store
        if index := await read_index(store, self._survey.address, index_id_of(head)):
            files = await self._reader.files(_file_pages(index))
            return {(file.sha256, file.size): file.path for file in files if file.size}
        found: dict[Content, str] = {}

        async def measure(entry: Entry) -> None:
            wanted = entry.size and (sizes is None or entry.size in sizes)
            if wanted and (stored := await store.read(entry.key)):
                found[await sha256_of(stored), entry.size] = entry.key.split("/", 3)[3]

        for digest in await artifacts_of(self._journals, head):
            await for_each(await entries_under(store, artifact_prefix(head.key8, digest)), measure)
        return found


def _file_pages(index: Index) -> list[Page]:
    pages = (page for role, tree in index.trees.items() if role != "checks" for page in tree)
    return list(dict.fromkeys(pages))


def _description(survey: Survey, index_id: str | None, revision: int | None) -> str:
    for name, preview in survey.ledger.previews.items():
        if preview.index_id == index_id:
            return f"preview {name}"
    return (
        f"version {revision}" if revision and revision <= survey.history.revision else _UNFINISHED
    )


def _name(run: Run, name: str, path: str | None) -> None:
    if all(holder.name != name for holder in run.report.holders):
        run.report.holders.append(Holder(name=name, path=path))
