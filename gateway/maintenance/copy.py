"""Backing up or moving a store that may be in use.

Unless something is named as held back, the target ends as the source was.

1. The target must be an earlier state of the source, so no record ever moves backwards.
2. Each site is surveyed, and what it needs is written in a publisher's order, with the head last.
   So the target is sound wherever the copy stops.
3. A write-once key that the target has is not read again, so damage that reached it would stay.
   Every byte is therefore checked as it passes.
4. The layout is the target's own. If a Worker serves it, a version is flat there before its head.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import attrgetter
from time import time
from typing import NamedTuple

from gateway.concurrency import Progress, for_each, in_chunks, in_thread, run_stage, silently
from gateway.errors import BackendError, CommandError, DamagedObject, InvalidRecord, PublishError
from gateway.maintenance.layout import flatten, settle_layout
from gateway.maintenance.lineage import Lineage, Listing
from gateway.site.artifact import Extent
from gateway.site.index import PackName
from gateway.site.keys import (
    CONTENT,
    EVENT,
    HEAD,
    HISTORY,
    INDEX,
    JOURNAL,
    LEDGER,
    PACK,
    POINTER,
    VERSION,
    Address,
    artifact_prefix,
)
from gateway.site.ledger import Ledger, Preview
from gateway.site.records import Head, Pointer
from gateway.storage.store import fill, sha256_of
from gateway.versions.direct import JSON, StoreRecords
from gateway.versions.packed import PackedVersion
from gateway.versions.records import fault_in
from gateway.versions.site import SiteReader
from gateway.versions.survey import Kept, Survey, survey_site
from gateway.versions.version import Verified
from signer import ABSENT, Condition
from signer.grants import MAX_OBJECT_BYTES
from signer.keys import AREAS, Writes, area_of

# These go first and in this order, so that no token works in the target that should not.
_ACCESS = ("revoked", "tok", "ns", "trust", "members", "delegate", "cap", "domains")
# These are copied site by site. A plan may build on what the target does not get.
_BY_SITE = ("sites", "m", "ledger", "ops", "version", "history", "event", "index", "pack", "plan")
_AT_ONCE = 4  # sites
_SMALL_PACK_BYTES = 2**20
_TRIES = 3


class CopyReport(NamedTuple):
    copied: int
    present: int
    removed: int
    surplus: int  # the deletable keys that only the target has
    held_back: dict[str, str]  # why each thing was not copied


async def copy_store(
    source: StoreRecords,
    target: StoreRecords,
    *,
    prune: bool = False,
    progress: Progress = silently,
) -> CopyReport:
    # A publisher stores a thing before whatever names it, so they are listed the other way round.
    order = dict.fromkeys([*_BY_SITE, *reversed(_ACCESS), *AREAS])
    theirs, ours = await _listing(target, order), await _listing(source, order)
    await (lineage := Lineage(source, target, ours, theirs)).check()
    # An empty target takes the source's layout, so a Worker's bucket is restored as one.
    like = target if await target.has_sites() else source
    if target.is_bucket or (like is source and (source.is_bucket or ours["layout"])):
        await settle_layout(target, like)

    copy = _Copy(
        source, target, ours, theirs, lineage.conditions, await target.layout() == "worker"
    )
    # Tokens and pointers that the source has deleted would come back to life with a restore.
    deletable = (name for name, area in AREAS.items() if area.deletable)
    surplus = [key for area in deletable for key in theirs[area].keys() - ours[area].keys()]
    deleted = [key for key in surplus if prune or key.startswith(("tok/", "m/"))]
    await for_each(deleted, target.delete)

    for area in _ACCESS:
        await run_stage(progress, f"Copy {area}/", ours[area], copy.object)
    sites = _sites_in(ours)
    await run_stage(progress, "Copy sites", sites, lambda at: copy.site(at, sites[at]), _AT_ONCE)
    # In this order, an artifact that a collector has begun to delete is followed by its mark.
    for area in (each for each in AREAS if each not in (*_ACCESS, *_BY_SITE, "layout")):
        await run_stage(progress, f"Copy {area}/", ours[area], copy.object)

    common = {key for area in AREAS for key in ours[area].keys() & theirs[area].keys()}
    counts = (len(copy.written), len(common - copy.written), len(deleted))
    return CopyReport(*counts, len(surplus) - len(deleted), copy.held_back)


@dataclass
class _Copy:
    source: StoreRecords
    target: StoreRecords
    ours: Listing
    theirs: Listing
    conditions: dict[str, Condition]  # that the target's records are as they were compared
    is_for_worker: bool
    written: set[str] = field(default_factory=set)
    held_back: dict[str, str] = field(default_factory=dict)
    _damaged: set[str] = field(default_factory=set)  # the prefixes of flat artifacts

    async def object(self, key: str, admits: Callable[[bytes], bool] | None = None) -> None:
        """Copies one object, unless it is damaged or a collector has just removed it."""
        if _artifact_of(key) not in self._damaged:
            try:
                await self._transfer(key, admits)
            except DamagedObject as error:
                self.held_back[key] = str(error)

    async def site(self, address: Address, events: list[str]) -> None:
        """Copies a site as one survey found it, or else leaves it as the target has it."""
        try:
            survey, whole = await self._copy_files(address)
            await self._copy_records(survey, whole)
        except (DamagedObject, CommandError, PublishError) as error:
            self.held_back[address.head_key] = str(error)
        else:  # They were listed first and are written last, so none is ahead of the ledger.
            await for_each(events, self.object)

    async def _copy_files(self, address: Address) -> tuple[Survey, list[Kept]]:
        """Copies what a site keeps. Returns its survey, and what the target now has whole."""
        for _ in range(_TRIES):
            survey = await survey_site(self.source, address, time())
            if self.is_for_worker and survey.state.ledger.password:
                raise CommandError("it has a password, and the target has the worker layout")
            faults = await self._copy_kept(survey)
            # What a collector removes or zeroes meanwhile looks damaged.
            if not faults or await survey.is_current():
                break
        else:
            raise CommandError("it kept changing during the copy: run it again")

        for kept, _ in faults:
            self._damaged.update(_prefixes(address, kept))
        for kept, reason in faults:
            if kept.is_live:
                raise DamagedObject(f"{kept.name}: {reason}")
            if kept.is_promised or kept.damage:
                self.held_back[f"{address}, {kept.name}"] = reason
        failed = [kept for kept, _ in faults]
        return survey, [kept for kept in survey.kept if kept not in failed]

    async def _copy_kept(self, survey: Survey) -> list[tuple[Kept, str]]:
        """Copies artifacts, packs and then indexes. Returns what is damaged, and how."""
        site, faults, packed = survey.site, [], []
        extents, seen = defaultdict[str, set[Extent]](set), Verified()
        for kept in (each for each in survey.kept if not self._has_all(site.address, each)):
            try:
                if isinstance(version := await survey.open(kept), PackedVersion):
                    for extent in await version.unseen_extents(seen):
                        extents[extent.pack].add(extent)
                    packed.append(kept)
                else:
                    await version.verify(seen)
                    await self._copy_flat(site.address, kept)
            except DamagedObject as error:
                faults.append((kept, str(error)))

        bad: dict[str, str] = {}

        async def copy_pack(name: str) -> None:
            try:
                await self._require(site.packs.key(name), partial(_check, name, extents[name]))
            except DamagedObject as error:
                bad[name] = str(error)

        async def copy_index(kept: Kept) -> None:
            try:
                for name in bad.keys() & kept.needs.packs:
                    raise DamagedObject(bad[name])
                await self._require(INDEX(*site.address, kept.needs.index_id))
            except DamagedObject as error:
                faults.append((kept, str(error)))

        names = {name for kept in packed for name in kept.needs.packs}
        large = {name for name in names if PackName.parse(name).size > _SMALL_PACK_BYTES}
        await for_each(names - large, copy_pack)
        await for_each(large, copy_pack, at_once=2)  # Each is in memory while it is checked.
        await for_each(packed, copy_index)
        return faults

    async def _copy_flat(self, address: Address, kept: Kept) -> None:
        for prefix in _prefixes(address, kept):
            await for_each(await self.source.keys(prefix), self._require)
        await for_each((CONTENT(address.key8, each) for each in kept.needs.contents), self._require)

    async def _copy_records(self, survey: Survey, whole: list[Kept]) -> None:
        address, (head, unchanged, ledger) = survey.site.address, survey.state
        if self.is_for_worker and head and head.site:
            await flatten(self.target, await SiteReader(self.target, address).open(head))
        indexes = {kept.needs.index_id for kept in whole}
        previews = {name: it for name, it in ledger.previews.items() if it.index_id in indexes}
        # The files of either head stay behind a password until the new head is there.
        await self._write_ledger(address, ledger, previews, keep_password=True)

        def may_follow(key: str, body: bytes) -> bool:
            """Whether a head in a journal is not ahead of the site's, or could commit there."""
            try:
                its_own = Head.decode(body)
            except ValueError as error:
                raise InvalidRecord(key, fault_in(error)) from None
            if its_own.revision <= survey.state.revision:
                return True
            kept = next((each for each in whole if each.head == its_own), None)
            is_served = kept and not (self.is_for_worker and kept.needs.index_id)
            return key.endswith("/prepared.json") and bool(is_served or not its_own.site)

        async def copy_record(key: str) -> None:
            is_head = key.endswith(("/receipt.json", "/prepared.json"))
            await self.object(key, partial(may_follow, key) if is_head else None)

        for owner in survey.owners:
            for template in (VERSION, JOURNAL, HISTORY):
                await for_each(
                    await self.source.keys(template.prefix(owner, address.slug)), copy_record
                )
        if address.pointer_key in self.ours["m"]:
            await self._transfer(address.pointer_key, None if head else partial(_names, whole))
        if head:
            # Once the head has moved on, the bytes of the one that was surveyed are made again.
            stored = await self.source.get(address.head_key, Head.size_limit)
            is_same = stored and stored.identity == unchanged.identity
            await self._replace(
                address.head_key, stored.body if stored and is_same else head.encode()
            )
        await self._write_ledger(address, ledger, previews, keep_password=False)

    async def _write_ledger(
        self, address: Address, ours: Ledger, previews: dict[str, Preview], keep_password: bool
    ) -> None:
        theirs = await SiteReader(self.target, address).ledger()
        # The target may have been collected, and a pack's name must never be used again.
        latest = max(ours, theirs, key=attrgetter("epoch"))
        members = {
            "epoch": latest.epoch,
            "epoch_started": latest.epoch_started,
            "cutoff": max(ours.cutoff, theirs.cutoff),
            "previews": previews,
            "password": ours.password or (theirs.password if keep_password else None),
        }
        merged = ours.expiring(theirs.expired_revisions()).model_copy(update=members)
        if merged.encode() != theirs.encode():
            await self._replace(LEDGER(*address), merged.encode())

    async def _replace(self, key: str, body: bytes) -> None:
        """Writes a head or a ledger, unless the target has changed its own since the comparison."""
        if (old := await self.target.get(key, MAX_OBJECT_BYTES)) and old.body == body:
            return
        condition = self.conditions.get(key, ABSENT)
        if not (unchanged := await self.target.write(key, in_chunks(body), JSON, condition)):
            raise _changed(key)
        self.conditions[key] = unchanged
        self.written.add(key)

    async def _require(self, key: str, admits: Callable[[bytes], bool] | None = None) -> None:
        await self._transfer(key, admits)
        if not self._has(key):
            raise DamagedObject(f"{key} is missing")

    async def _transfer(self, key: str, admits: Callable[[bytes], bool] | None) -> None:
        """Copies an object that differs, if `admits` its bytes. Raises if it is damaged."""
        area = area_of(key)
        is_fixed = area.writes in (Writes.ONCE, Writes.SAME_BYTES)
        if (is_fixed and self._has(key)) or (stored := await self.source.store.read(key)) is None:
            return
        if admits:
            stored = stored._replace(content=(whole := await stored.body()))
            if not await in_thread(admits, whole):
                return
        async with self.target.store.spool() as body:
            await fill(body, stored)
            stored.verify(key, body.sha256)
            old = await self.target.store.read(key) if self._has(key) else None
            if old and await sha256_of(old) == body.sha256:
                return
            found = Condition(old.info.identity if old else None)
            condition, attributes = self.conditions.get(key, found), stored.info.attributes
            if not (await self.target.store.write(key, body, attributes, condition) or is_fixed):
                raise _changed(key)
        self.written.add(key)

    def _has(self, key: str) -> bool:
        return key in self.written or key in self.theirs[key.partition("/")[0]]

    def _has_all(self, address: Address, kept: Kept) -> bool:
        """Whether the target is known to have all that something needs."""
        needs = kept.needs
        if needs.index_id:
            keys = [
                INDEX(*address, needs.index_id),
                *(PACK(*address, each) for each in needs.packs),
            ]
        elif _prefixes(address, kept) <= self._whole_artifacts:
            keys = [CONTENT(address.key8, each) for each in needs.contents]
        else:
            return False
        return not kept.damage and all(map(self._has, keys))

    @cached_property
    def _whole_artifacts(self) -> set[str]:
        """The prefixes of the source's flat artifacts of which the target had every file."""
        lacking = self.ours["s"].keys() - self.theirs["s"].keys()
        return set(map(_artifact_of, self.ours["s"])) - set(map(_artifact_of, lacking))


async def _listing(records: StoreRecords, areas: Iterable[str]) -> Listing:
    return {area: {each.key: each for each in await records.entries(f"{area}/")} for area in areas}


def _sites_in(listing: Listing) -> dict[Address, list[str]]:
    """Returns every site that has any record, with the keys of its events."""
    sites: dict[Address, list[str]] = {}
    for template in (HEAD, POINTER, LEDGER, JOURNAL, VERSION, INDEX, EVENT):
        for key in listing[template.prefix()[:-1]]:
            if fields := template.parse(key):
                events = sites.setdefault(Address(fields[0][:8], fields[1]), [])
                events += [key] if template is EVENT else []
    return sites


def _prefixes(address: Address, kept: Kept) -> set[str]:
    return {artifact_prefix(address.key8, digest) for digest in kept.needs.artifacts}


def _artifact_of(key: str) -> str:
    return "/".join(key.split("/")[:3]) + "/"


def _check(pack: str, extents: Iterable[Extent], body: bytes) -> bool:
    view = memoryview(body)
    for _, offset, length, sha256 in extents:
        if hashlib.sha256(view[offset : offset + length]).hexdigest() != sha256:
            raise DamagedObject(f"the pack {pack} does not hold the bytes that were written")
    return True


def _names(whole: list[Kept], pointer: bytes) -> bool:
    with suppress(ValueError):
        if any(Pointer.decode(pointer).digest in kept.needs.artifacts for kept in whole):
            return True
    raise CommandError("its pointer changed during the copy: run it again")


def _changed(key: str) -> BackendError:
    return BackendError(f"{key} changed in the target during the copy: run it again")
