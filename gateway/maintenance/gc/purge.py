"""Erasing versions now, for a secret that was published by mistake.

A purge is a collection with no grace, so it is as safe as any other: an upload that is under way
has to start again, and no kept version loses a byte. It then zeroes the dead ranges of the packs
that stay. Whatever stops it, running it again finishes the work.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

from gateway.concurrency import for_each, in_thread, until_swapped
from gateway.errors import BackendError, DamagedObject
from gateway.maintenance.gc.deletion_marks import LEASE_SECONDS
from gateway.maintenance.gc.purge_warnings import Holders, describe, report_holder
from gateway.maintenance.gc.run import Run
from gateway.maintenance.gc.unused_artifacts import (
    artifacts_of,
    collect_artifacts,
    collect_records,
    collect_uploads,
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
from gateway.maintenance.inventory import write_bytes
from gateway.maintenance.layout import LayoutName
from gateway.maintenance.site_history import Journals
from gateway.site.artifact import Extent
from gateway.site.index import PackName
from gateway.site.keys import PACK, UPLOAD, VAULT_FILE, Address
from gateway.site.ledger import Ledger
from gateway.storage.store import Entry
from signer import Code, Condition, Refusal

_PACKS_AT_ONCE = 2  # Each is in memory twice while it is rewritten.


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
    await Holders(run, journals, survey).name([head for head in purged if head.site])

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
        report_holder(run, describe(survey, outline.id, outline.revision))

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
