"""Erasing versions now, for a secret that was published by mistake.

A purge is a collection of one site with no grace, so it is as safe as any other: an upload that is
under way has to start again, and no kept version loses a byte. It then zeroes the dead ranges of
the packs that stay. Whatever stops it, running it again finishes the work.
"""

import base64
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import chain

from gateway.concurrency import for_each, in_chunks, in_thread, swap_attempts
from gateway.errors import BackendError, DamagedObject
from gateway.maintenance.gc import (
    Run,
    collect_artifacts,
    collect_contents,
    remove_unneeded,
    users_of_shared,
)
from gateway.maintenance.marks import LEASE_SECONDS
from gateway.maintenance.search import Containing, SameFiles, Search
from gateway.site.collection import Holder, Purge
from gateway.site.events import Event
from gateway.site.index import PackName
from gateway.site.keys import (
    ARTIFACT_FILE,
    DRAFT,
    FORMAT_1_UPLOADS,
    LEDGER,
    UPLOAD,
    VERSION,
    Address,
)
from gateway.site.ledger import Ledger
from gateway.site.records import Head
from gateway.site.version import DraftRecord, Pin
from gateway.storage.store import Entry
from gateway.versions.packed import PackedVersion
from gateway.versions.survey import UNFINISHED, Kept, Survey, is_before_cutoff
from gateway.versions.version import Verified
from signer import Code, Condition, Refusal

_PACKS_AT_ONCE = 2  # Each is in memory twice while it is rewritten.
_MAX_PATHS = 10


async def purge(run: Run, key8: str, order: Purge) -> None:
    """Erases the order's versions, or all that has its bytes, unless the live version has them."""
    assert run.grace == 0
    address, report = Address(key8, order.slug), run.report
    # Any preview link may show the secret, so the surveys are of a time when all have ended.
    survey = await run.survey(address, math.inf)
    if any(revision >= survey.state.revision for revision in order.revisions):
        raise Refusal(Code.INVALID_COLLECT)

    search: Search
    revisions, previews = [*order.revisions], list[str]()
    if order.containing:
        search = Containing(base64.b64decode(order.containing))
        found = await _holders(run, search, survey)
        report.found = [holder for _, holder in found]
        if any(holder.is_live for holder in report.found):
            return
        erased = [each for each, _ in found if each.is_promised]
        revisions = [each.revision for each in erased if each.revision]
        previews = [each.name.removeprefix("preview ") for each in erased if not each.revision]
        await _name_what_stays(run, search, survey)
    else:
        search = await _files_of(run, survey, revisions)

    await _expire(run, address, order, revisions, previews)
    survey = await run.survey(address, math.inf)
    report.holders += [holder for _, holder in await _holders(run, search, survey)]
    await _zero_dead_ranges(run, survey, await remove_unneeded(run, survey))
    await _remove_shared(run, survey, revisions)
    await _remove_uploads(run, search, survey)
    await run.records.compact(True)
    if order.containing:
        report.problems += [
            f"{holder.name} still has those bytes: publish once more, and purge again"
            for holder in report.holders
        ]
        report.problems += [
            f"{name} cannot be read, and may have those bytes: purge it by its number"
            for name in report.not_compared
        ]


async def _files_of(run: Run, survey: Survey, revisions: Collection[int]) -> SameFiles:
    """Returns a search for the files of these versions that the live build lacks."""
    search, site = SameFiles(), survey.site
    for revision in revisions:
        try:
            await search.suspect(await site.open(survey.committed[revision]))
        except (DamagedObject, KeyError):  # A collection or an earlier purge may have erased it.
            run.report.not_compared.append(f"version {revision}")
    if survey.state.head and survey.state.live:
        with suppress(DamagedObject):  # It then clears nothing, and is named as unreadable.
            await search.clear(await site.open(survey.state.head))
    return search


async def _holders(run: Run, search: Search, survey: Survey) -> list[tuple[Kept, Holder]]:
    holders = []
    for kept in survey.kept:
        try:
            if paths := await search.paths_in(await survey.open(kept)):
                holders.append((kept, _holder(kept.name, paths, kept.is_live)))
        except DamagedObject:
            if kept.name not in run.report.not_compared:
                run.report.not_compared.append(kept.name)
    return holders


def _holder(name: str, paths: Collection[str] = (), is_live: bool = False) -> Holder:
    first = sorted(paths)[:_MAX_PATHS]
    return Holder(name=name, paths=first, more_paths=len(paths) - len(first), is_live=is_live)


async def _name_what_stays(run: Run, search: Containing, survey: Survey) -> None:
    """Names the records that have the bytes, and that no purge erases."""
    site, problems = survey.site, run.report.problems
    for head in (each for each in survey.committed.values() if each.site):
        version = await site.open(head, survey.state)
        texts = {"label": version.record.label, "title": version.site.title}
        for what, text in (texts | {"commit": (await version.provenance()).commit}).items():
            if search.is_in_json(text):
                name = f"the {what} of version {head.revision}"
                problems.append(f"{name} has those bytes, and is never erased")
    for name, preview in survey.state.ledger.previews.items():
        if search.is_in_json(preview.label):
            problems.append(f"the label of preview {name} has those bytes: end that preview")
    for owner in await run.records.folders(DRAFT.prefix() + site.address.key8):
        draft = await run.records.read(DRAFT(owner, site.address.slug), DraftRecord)
        if draft and search.is_in_json(draft.content):
            problems.append("the draft has those bytes: save another")


async def _expire(
    run: Run, address: Address, order: Purge, revisions: list[int], previews: list[str]
) -> None:
    details = {"versions": sorted(revisions), "previews": previews}
    event = Event.of(address, "purge", order.by, run.clock(), details)

    async def edit(ledger: Ledger) -> Ledger:
        others = {name: each for name, each in ledger.previews.items() if name not in previews}
        expired = ledger.expiring(revisions).expired
        ledger = ledger.changed(LEDGER(*address), event, expired=expired, previews=others)
        return ledger.advanced(run.clock(), 0)

    await run.change_ledger(address, edit)


async def _remove_shared(run: Run, survey: Survey, purged: Collection[int]) -> None:
    """Removes the flat artifacts and contents that were this site's, and that no site needs.

    Any other artifact of the namespace may be an upload that an outside server has not finished.
    """
    site, state, (key8, slug) = survey.site, survey.state, survey.site.address
    ended = [head for revision, head in survey.committed.items() if state.has_expired(revision)]
    ended += [head for head in survey.prepared if head.revision <= state.revision]
    own, of_purged = set[str](), set[str]()
    for head in (each for each in ended if each.site):
        needs = (await site.open(head, state)).needs()
        own.update(needs.artifacts, needs.contents)
        of_purged.update(needs.artifacts if head.revision in purged else ())
    if isinstance(state.head, Head):
        keys = await run.records.keys(VERSION.prefix(state.head.owner_digest, slug))
        for key in (each for each in keys if each.endswith("/draft.json")):
            if (pin := await run.records.read(key, Pin)) and pin.snapshot:
                own.add(pin.snapshot)

    for mark in await collect_artifacts(run, key8, own):
        run.report.problems.append(
            f"{mark.prefix}: another collector has begun to delete it: "
            f"purge again in {LEASE_SECONDS // 60} minutes"
        )
    await collect_contents(run, key8, own)
    if staying := of_purged.intersection(await run.records.folders(ARTIFACT_FILE.prefix(key8))):
        users = await users_of_shared(run, key8)
        others = {each for digest in staying for each in users.get(digest, ())} - {slug}
        run.report.holders += [_holder(f"site {each}") for each in sorted(others)]
        # A restore that is not prepared yet has no head, so no search has opened it.
        is_wanted = any(staying.intersection(each.artifacts) for each in survey.unfinished)
        if is_wanted and all(each.name != UNFINISHED for each in run.report.holders):
            run.report.holders.append(_holder(UNFINISHED))


async def _remove_uploads(run: Run, search: Search, survey: Survey) -> None:
    """Removes the uploads that have the secret. They belong to no site, so the others stay."""

    async def remove_if_found(entry: Entry) -> None:
        file = await run.records.as_file(entry.key, entry.key)
        if file and await search.among(survey.site.packs, [file]):
            await run.remove([entry])

    for template in (UPLOAD, *FORMAT_1_UPLOADS):
        entries = await run.records.entries(template.prefix(survey.site.address.key8))
        await for_each(entries, remove_if_found, at_once=2)


async def _zero_dead_ranges(run: Run, survey: Survey, packs: Iterable[Entry]) -> None:
    """Zeroes what no kept version needs. A later one can only take extents from a kept one."""
    live, whole = defaultdict[str, set[tuple[int, int]]](set), set[str]()
    seen: Verified = set()
    for kept in (each for each in survey.kept if each.needs.index_id):
        try:
            if not isinstance(version := await survey.open(kept), PackedVersion):
                raise DamagedObject(f"{kept.name} has lost its index")
            for pack, offset, length, _ in await version.unseen_extents(seen):
                live[pack].add((offset, offset + length))
        except DamagedObject:
            whole.update(kept.needs.packs)

    async def zero(pack: Entry) -> None:
        name = pack.key.rpartition("/")[2]
        if is_before_cutoff(pack.key, survey.state.ledger) and name not in whole:
            size = PackName.parse(name).size
            if gaps := _gaps(live[name], size):
                await _zero(run, pack.key, size, gaps)

    await for_each(packs, zero, _PACKS_AT_ONCE)


def _gaps(ranges: Iterable[tuple[int, int]], size: int) -> list[range]:
    gaps, covered = [], 0
    for start, stop in chain(sorted(ranges), [(size, size)]):
        if start > covered:
            gaps.append(range(covered, start))
        covered = max(covered, stop)
    return gaps


async def _zero(run: Run, key: str, size: int, gaps: list[range]) -> None:
    """Rewrites a pack, on a condition, so as not to bring back what another purge has erased."""

    def zeroed(old: bytes) -> tuple[bytes, int]:
        new, erased = bytearray(old[:size]), 0  # The table of contents has the files' hashes.
        for gap in gaps:
            part = new[gap.start : gap.stop]
            erased += len(part) if part.count(0) < len(part) else 0
            new[gap.start : gap.stop] = bytes(len(part))
        return bytes(new), erased

    async for _ in swap_attempts():
        if (stored := await run.records.store.read(key)) is None:
            return
        body, erased = await in_thread(zeroed, await stored.body())
        attributes, unchanged = stored.info.attributes, Condition(stored.info.identity)
        if not erased or await run.records.write(key, in_chunks(body), attributes, unchanged):
            run.report.erased_bytes += erased
            return
    raise BackendError(f"{key} keeps changing")
