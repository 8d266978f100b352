"""Copying one store into another, while either is in use. The rules:

1. A publisher stores a thing before whatever names it. So the source is read in the opposite order:
   records that can change, then journals, then other write-once records, then artifacts.
2. The target is written in the publisher's order, heads last. It is sound wherever the copy stops.
3. A receipt says that a revision was committed, so none is copied that is ahead of its head.
4. Every write is conditional, and a write-once key that the target has is not read again.
5. Only heads say which of two is newer. Once the target has a head of its own, its other records
   may be newer too, and none is replaced, removed or brought back.
6. By rule 4, damage that reached the target would stay there. So an artifact is checked before any
   of it is copied, and a damaged one stays behind with the records that vouch for it.
7. A collector expires a version before it removes anything. So ledgers are read after all files,
   and a version that has not expired by then was whole throughout.
8. The layout is the target's own. If a Worker serves it, a version is flat there before its head.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from time import time
from typing import NamedTuple

from gateway.concurrency import Progress, for_each, silently
from gateway.errors import BackendError, DamagedObject
from gateway.maintenance.copy.obstacles import Claim, Obstacle, claim_in, obstacle_to_replacing
from gateway.maintenance.copy.packed_site import PackCopy, merged_ledger
from gateway.maintenance.gc.deletion_marks import Mark
from gateway.maintenance.inventory import keys_under, read_record, run_stage, swap
from gateway.maintenance.layout import TooLargeToBeFlat, flatten, read_layout, settle_target_layout
from gateway.maintenance.site_history import head_in, index_id_of, read_ledger
from gateway.maintenance.verify import Verdict, judge_artifact
from gateway.site.keys import (
    INDEX,
    LAYOUT,
    LEDGER,
    NAMESPACE,
    PACK,
    PLAN,
    Address,
    artifact_prefix,
    site_decided_by,
)
from gateway.site.ledger import Ledger
from gateway.storage.spool import Spool
from gateway.storage.store import Attributes, Store, fill, sha256_of
from signer import ABSENT, Condition, Refusal
from signer.keys import AREAS, Writes, area_of

_HEADS, _JOURNALS, _ARTIFACTS = "sites", "ops", "s"
_TOKENS, _POINTERS = "tok", "m"
_PACKS, _INDEXES = "pack", "index"
_COLLECTED_AREAS = (_ARTIFACTS, _PACKS, _INDEXES, "manifest", "content", "plan")
_SITES_AT_ONCE = 4


@dataclass
class Report:
    copied: int = 0
    present: int = 0
    removed: int = 0
    surplus: int = 0  # This counts the deletable keys that only the target has.
    in_use: bool = False  # This says that the target has publications of its own.
    held_back: dict[str, Obstacle] = field(default_factory=dict)


class _Change(NamedTuple):
    """A record as the source had it, where the target had something else."""

    key: str
    body: Spool
    attributes: Attributes
    condition: Condition


async def copy_store(
    source: Store,
    target: Store,
    *,
    from_bucket: bool = False,
    to_bucket: bool = False,
    prune: bool = False,
    progress: Progress = silently,
) -> Report:
    await settle_target_layout(source, target, from_bucket=from_bucket, to_bucket=to_bucket)
    async with AsyncExitStack() as spools:
        return await _Copy(source, target, spools, progress).run(prune)


class _Copy:
    def __init__(
        self, source: Store, target: Store, spools: AsyncExitStack, progress: Progress
    ) -> None:
        self._source = source
        self._target = target
        self._spools = spools
        self._progress = progress
        self._report = Report()
        self._revisions: dict[str, int] = {}  # These are the source's heads that are copied.
        self._packed: set[str] = set()  # These are the packs and indexes that the target has.
        self._files = Counter[str]()  # This counts the source's files under each artifact's prefix.
        self._needs_flat = False

    async def run(self, prune: bool) -> Report:
        fixed, changing = _areas_in_writing_order()
        theirs = {area: set(await keys_under(self._target, f"{area}/")) for area in AREAS}
        ours: dict[str, list[str]] = {}
        changes: dict[str, list[_Change]] = {}
        for area in reversed(fixed + changing):
            keys = await keys_under(self._source, f"{area}/")
            ours[area] = [key for key in keys if _is_copied_as_it_is(key)]
            if area in changing:
                found = await run_stage(self._progress, f"Read {area}/", self._compare, ours[area])
                changes[area] = [change for change in found if change]

        report = self._report
        self._files.update(map(_artifact_of, ours[_ARTIFACTS]))
        self._packed = theirs[_PACKS] | theirs[_INDEXES]
        await self._hold_back_heads(changes[_HEADS], ours)
        report.in_use = bool(
            theirs[_HEADS].difference(ours[_HEADS])
            or {Obstacle.NEWER, Obstacle.DIVERGED}.intersection(report.held_back.values())
        )
        wanted = {area: [key for key in ours[area] if key not in theirs[area]] for area in fixed}
        await self._hold_back_damage(changes[_HEADS] + changes[_POINTERS], wanted)
        report.present += sum(len(ours[area]) - len(wanted[area]) for area in fixed)
        for area in fixed:
            if area == _PACKS:
                await self._copy_packs(wanted[_PACKS] + wanted[_INDEXES])
            if area == _JOURNALS:
                ledgers = await self._read_ledgers()
                self._hold_back_incomplete(changes[_HEADS] + changes[_POINTERS], ledgers)
                self._needs_flat = await read_layout(self._target) == "worker"
                if self._needs_flat:
                    self._hold_back_private(ledgers, {*ours[_POINTERS]})
                    await for_each(changes[_HEADS], self._flatten, _SITES_AT_ONCE)
                await for_each(ledgers.items(), lambda each: self._merge_ledger(*each))
            keys = [key for key in wanted[area] if not _site_of_packed(key)]
            await run_stage(self._progress, f"Copy {area}/", self._create, keys)
        for area in changing:
            if report.in_use and area != _HEADS:
                undoing = (each.key for each in changes[area] if _may_undo(each, theirs["ns"]))
                report.held_back |= dict.fromkeys(undoing, Obstacle.IN_USE)
            allowed = [each for each in changes[area] if each.key not in report.held_back]
            await run_stage(self._progress, f"Copy {area}/", self._apply, allowed)

        deletable = (name for name, area in AREAS.items() if area.deletable)
        surplus = [key for area in deletable for key in theirs[area].difference(ours[area])]
        if not report.in_use:
            deleted = surplus if prune else _deleted_access(surplus, ours, theirs)
            await run_stage(self._progress, "Remove", self._target.delete, deleted)
            report.removed = len(deleted)
        report.surplus = len(surplus) - report.removed
        return report

    async def _compare(self, key: str) -> _Change | None:
        async with AsyncExitStack() as kept:
            body = await kept.enter_async_context(self._target.spool())
            if (attributes := await self._fetch(key, body)) is None:
                return None
            if key.startswith(f"{_HEADS}/") and (head := head_in(key, bytes(body.held))):
                self._revisions[key] = head.revision
            old = await self._target.read(key)
            if old and await sha256_of(old) == body.sha256:
                self._report.present += 1
                return None
            self._spools.push_async_exit(kept.pop_all())
        return _Change(key, body, attributes, Condition(old.info.identity if old else None))

    async def _fetch(self, key: str, body: Spool) -> Attributes | None:
        """Fill `body` from the source. None if the object is damaged, or has just been deleted."""
        try:
            if stored := await self._source.read(key):
                await fill(body, stored)
                stored.verify(key, body.sha256)
                return stored.info.attributes
        except DamagedObject:
            self._hold_back(key, Obstacle.DAMAGED)
            return None
        if area_of(key).deletable or key.partition("/")[0] in _COLLECTED_AREAS:
            self._files[_artifact_of(key)] = 0
            return None
        raise BackendError(f"the source lists {key}, but does not have it")

    def _hold_back(self, key: str, obstacle: Obstacle) -> None:
        self._report.held_back.setdefault(key, obstacle)
        self._revisions.pop(key, None)

    def _hold_back_private(self, ledgers: dict[Address, Ledger], pointers: set[str]) -> None:
        """A Worker asks for no password, and without a head it follows the site's pointer."""
        for address in (each for each in ledgers if ledgers[each].password):
            for key in (address.head_key, *pointers & {address.pointer_key}):
                self._hold_back(key, Obstacle.PRIVATE)

    async def _hold_back_heads(self, changes: list[_Change], ours: dict[str, list[str]]) -> None:
        journals, indexes = set(ours[_JOURNALS]), set(ours[_INDEXES])
        for key, body, *_ in changes:
            new, obstacle = head_in(key, bytes(body.held)), None
            if new is None and site_decided_by(key):
                obstacle = Obstacle.INVALID
            elif old := await self._target.read(key):
                obstacle = obstacle_to_replacing(head_in(key, await old.body()), new, journals)
            if obstacle or self._lacks_files(claim_in(key, bytes(body.held)), indexes):
                self._hold_back(key, obstacle or Obstacle.INCOMPLETE)

    def _lacks_files(self, claim: Claim | None, indexes: Container[str]) -> bool:
        if claim is None:
            return False
        head, stored = claim.head, self._files[artifact_prefix(claim.key8, claim.digest)]
        if head and head.site:
            is_packed = INDEX(head.key8, head.slug, index_id_of(head)) in indexes
            return not is_packed and stored < head.site.files
        return not stored

    async def _copy_packs(self, keys: list[str]) -> None:
        by_site = defaultdict(list)
        for key in keys:
            if address := _site_of_packed(key):
                by_site[address].append(key)
        advance, before = self._progress("Copy packs", len(keys)), len(self._packed)

        async def copy(address: Address) -> None:
            site = PackCopy(self._source, self._target, address, self._packed)
            await site.run(by_site[address])
            self._report.held_back |= dict.fromkeys(site.damaged, Obstacle.DAMAGED)
            advance(len(by_site[address]))

        await for_each(by_site, copy, _SITES_AT_ONCE)
        self._report.copied += len(self._packed) - before

    async def _read_ledgers(self) -> dict[Address, Ledger]:
        ledgers = {}

        async def read(address: Address) -> None:
            try:
                ledgers[address], _ = await read_ledger(self._source, address)
            except DamagedObject:
                self._hold_back(LEDGER(*address), Obstacle.DAMAGED)
                self._hold_back(address.head_key, Obstacle.DAMAGED)

        keys = await keys_under(self._source, LEDGER.prefix())
        await for_each((Address(*site) for site in map(LEDGER.parse, keys) if site), read)
        return ledgers

    def _hold_back_incomplete(self, changes: list[_Change], ledgers: dict[Address, Ledger]) -> None:
        for key, body, *_ in changes:
            address, claim = site_decided_by(key), claim_in(key, bytes(body.held))
            ledger = ledgers.get(address) if address else None
            if claim and claim.head and ledger and ledger.has_expired(claim.head.revision):
                if self._report.held_back.get(key) is Obstacle.INCOMPLETE:
                    del self._report.held_back[key]
                self._hold_back(key, Obstacle.COLLECTED)
            elif self._lacks_files(claim, self._packed):
                self._hold_back(key, Obstacle.INCOMPLETE)

    async def _flatten(self, change: _Change) -> None:
        head = head_in(change.key, bytes(change.body.held))
        if head and change.key not in self._report.held_back:
            address = Address(head.key8, head.slug)
            try:
                await flatten(self._target, address, index_id_of(head), head.site)
            except TooLargeToBeFlat:
                self._hold_back(change.key, Obstacle.TOO_LARGE)
            except DamagedObject:
                self._hold_back(change.key, Obstacle.DAMAGED)
            except Refusal:
                self._hold_back(change.key, Obstacle.MARKED)

    async def _merge_ledger(self, address: Address, ours: Ledger) -> None:
        """A ledger speaks of revisions, so it goes only to a site with the same history."""
        key, report = LEDGER(*address), self._report
        head = await self._target.read(address.head_key)
        old = head_in(address.head_key, await head.body()) if head else None
        obstacle = report.held_back.get(address.head_key)
        is_their_own = head and not obstacle and address.head_key not in self._revisions
        if is_their_own or obstacle in (Obstacle.NEWER, Obstacle.DIVERGED):
            return
        revision = self._revisions.get(address.head_key, old.revision if old else 0)
        theirs, unchanged = await read_record(self._target, key, Ledger)
        pair = (theirs, ours) if theirs and report.in_use else (ours, theirs or Ledger())
        merged = merged_ledger(*pair, address, revision, self._packed)
        # A private site's versions must not become public in a target that keeps its own settings.
        merged = merged.model_copy(update={"password": merged.password or ours.password})
        if theirs and merged.encode() == theirs.encode():
            report.present += 1
        elif await swap(self._target, key, merged, unchanged):
            report.copied += 1
        else:
            raise _changed(key)

    async def _hold_back_damage(self, changes: list[_Change], wanted: dict[str, list[str]]) -> None:
        """An artifact that no record vouches for is an upload under way, and cannot be checked."""

        async def read(key: str) -> tuple[str, bytes]:
            async with self._target.spool() as body:
                await self._fetch(key, body)
                return key, bytes(body.held)

        prepared = [key for key in wanted[_JOURNALS] if key.endswith("/prepared.json")]
        records = [(key, bytes(body.held)) for key, body, *_ in changes]
        records += await run_stage(self._progress, f"Read {_JOURNALS}/", read, prepared)
        unchecked = set(map(_artifact_of, wanted[_ARTIFACTS]))
        advance = self._progress("Check artifacts", len(records))
        for key, body in records:
            if claim := claim_in(key, body):
                prefix = artifact_prefix(claim.key8, claim.digest)
                if prefix in unchecked:
                    unchecked.remove(prefix)
                    verdict, _ = await judge_artifact(self._source, *claim)
                    if verdict is Verdict.DAMAGED:
                        self._files[prefix] = 0
                        mark = await Mark(self._source, claim.key8, claim.digest, time).read()
                        if mark.state == "cleared":  # Otherwise a collector took the files.
                            self._hold_back(prefix, Obstacle.DAMAGED)
                if prefix in self._report.held_back:
                    self._hold_back(key, Obstacle.DAMAGED)
            advance(1)

    async def _create(self, key: str) -> None:
        is_unwanted_file = key.startswith(f"{_ARTIFACTS}/") and not self._files[_artifact_of(key)]
        if key in self._report.held_back or is_unwanted_file:
            return
        async with self._target.spool() as body:
            attributes = await self._fetch(key, body)
            if attributes is None or self._is_premature(key, bytes(body.held)):
                return
            if await self._target.write(key, body, attributes, ABSENT):
                self._report.copied += 1
            else:
                self._report.present += 1

    def _is_premature(self, key: str, body: bytes) -> bool:
        """An operation that is ahead of the copied head could still commit in the target."""
        match key.split("/"):
            case ["ops", owner, slug, _, "receipt.json" | "prepared.json" as name]:
                head_key = Address(owner[:8], slug).head_key
                head = head_in(head_key, body)
                if head and head.revision > self._revisions.get(head_key, 0):
                    claim = claim_in(key, body)
                    indexes = () if self._needs_flat else self._packed
                    return name == "receipt.json" or self._lacks_files(claim, indexes)
        return False

    async def _apply(self, change: _Change) -> None:
        if not await self._target.write(*change):
            raise _changed(change.key)
        self._report.copied += 1


def _changed(key: str) -> BackendError:
    return BackendError(f"{key} changed in the target during the copy: run it again")


def _is_copied_as_it_is(key: str) -> bool:
    """Ledgers are merged. A plan may build on a version that the target does not get."""
    return not (key == LAYOUT or LEDGER.parse(key) or PLAN.parse(key))


def _site_of_packed(key: str) -> Address | None:
    fields = PACK.parse(key) or INDEX.parse(key)
    return Address(*fields[:2]) if fields else None


def _artifact_of(key: str) -> str:
    return "/".join(key.split("/")[:3]) + "/"


def _deleted_access(
    surplus: list[str], ours: Mapping[str, Iterable[str]], theirs: Mapping[str, Iterable[str]]
) -> list[str]:
    """The tokens and pointers that a restore would bring back to life.

    Those in a namespace that only the target knows are its own, and were never the source's.
    """

    def namespaces(keys: Mapping[str, Iterable[str]]) -> set[str]:
        return {_key8_of(key) for area in ("ns", _ARTIFACTS) for key in keys[area]}

    its_own = namespaces(theirs) - namespaces(ours)
    access = (key for key in surplus if key.partition("/")[0] in (_TOKENS, _POINTERS))
    return [key for key in access if _key8_of(key) not in its_own]


def _key8_of(key: str) -> str:
    return key.split("/")[1][:8]


def _may_undo(change: _Change, namespaces: set[str]) -> bool:
    """A token or pointer that is absent from a namespace which the target knows may be deleted."""
    is_known = NAMESPACE(_key8_of(change.key)) in namespaces
    return change.condition != ABSENT or (is_known and area_of(change.key).deletable)


def _areas_in_writing_order() -> tuple[list[str], list[str]]:
    """The areas whose objects never change, and those whose objects do."""
    order = sorted(AREAS, key=lambda name: (name != _ARTIFACTS, name in (_JOURNALS, _HEADS)))
    fixed = [name for name in order if AREAS[name].writes in (Writes.SAME_BYTES, Writes.ONCE)]
    return fixed, [name for name in order if name not in fixed]
