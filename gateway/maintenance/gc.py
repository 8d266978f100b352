"""Applying the retention policies, and removing what no site needs.

Whatever cannot be read is kept, along with everything that it might name.
"""

import math
import time
from collections import defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import compress

from gateway.concurrency import Progress, for_each, silently
from gateway.errors import BackendError, DamagedObject
from gateway.maintenance.marks import Mark
from gateway.maintenance.traffic import condense_traffic
from gateway.site.collection import GRACE_SECONDS, Report
from gateway.site.index import Plan
from gateway.site.keys import (
    ARTIFACT_FILE,
    CONTENT,
    FORMAT_1_UPLOADS,
    HISTORY,
    JOURNAL,
    LEDGER,
    PACK,
    PLAN,
    Address,
    artifact_prefix,
)
from gateway.site.ledger import Ledger
from gateway.site.records import Head, seconds_of
from gateway.stamps import Stamps
from gateway.storage.store import Attributes, Entry
from gateway.versions.direct import StoreRecords
from gateway.versions.site import SiteReader
from gateway.versions.survey import Survey, is_before_cutoff, read_history, survey_site
from signer import Condition, StoredObject

_DAY = 86_400
_COLLECTED_AREAS = ("sites", "s", "pack", "index", "plan", "manifest", "content", "vault")


class Rehearsal(StoreRecords):
    """Changes nothing in the store, yet reads as if its changes had been made."""

    def __init__(self, records: StoreRecords) -> None:
        super().__init__(records.store, records.is_bucket)
        self._changes: dict[str, bytes | None] = {}  # None stands for a deletion
        if isinstance(records, Rehearsal):
            self._changes |= records._changes

    async def get(self, key: str, max_bytes: int) -> StoredObject | None:
        if body := self._changes.get(key):
            return StoredObject(body, '"rehearsed"', "", {})
        return await super().get(key, max_bytes)

    async def entries(self, prefix: str) -> list[Entry]:
        entries = await super().entries(prefix)
        return [entry for entry in entries if self._changes.get(entry.key, b"") is not None]

    async def write(
        self,
        key: str,
        body: AsyncIterable[bytes],
        attributes: Attributes,
        condition: Condition | None,
    ) -> Condition | None:
        if not PACK.parse(key):  # A zeroed pack is large, and reads the same where it is needed.
            self._changes[key] = b"".join([chunk async for chunk in body])
        return Condition('"rehearsed"')

    async def delete(self, key: str) -> None:
        self._changes[key] = None

    async def compact(self, erase: bool) -> None:
        pass


@dataclass
class Run:
    """One run of the collector. A dry run has a `Rehearsal` for its records."""

    records: StoreRecords
    grace: float = GRACE_SECONDS
    stamps: Stamps | None = None  # without them, gateways see a new ledger within a minute
    clock: Callable[[], float] = time.time
    report: Report = field(default_factory=Report)

    @property
    def grace_start(self) -> float:
        """Returns the latest moment that is past its grace. Without a grace, every moment is."""
        return self.clock() - self.grace if self.grace else math.inf

    async def survey(self, address: Address, now: float | None = None) -> Survey:
        return await survey_site(self.records, address, now or self.clock(), self.grace_start)

    async def change_ledger(
        self, address: Address, edit: Callable[[Ledger], Awaitable[Ledger]]
    ) -> None:
        newly_expired, is_changed = 0, False

        async def counted(old: Ledger) -> Ledger:
            nonlocal newly_expired, is_changed
            new = await edit(old)
            newly_expired = len(new.expired_revisions() - old.expired_revisions())
            is_changed |= new != old
            return new

        try:
            await self.records.change(LEDGER(*address), Ledger, counted)
        finally:  # A write whose reply was lost may still have applied.
            if is_changed and self.stamps and not isinstance(self.records, Rehearsal):
                await self.stamps.renew(address)
        self.report.expired_versions += newly_expired

    async def remove(self, entries: Collection[Entry]) -> None:
        async def remove(entry: Entry) -> None:
            await self.records.delete(entry.key)
            self.report.removed_objects += 1
            self.report.removed_bytes += entry.size

        await for_each(entries, remove)

    @contextmanager
    def noting_failure(self, subject: object) -> Iterator[None]:
        try:
            yield
        except BackendError as error:
            self.report.problems.append(f"{subject}: {error}")


async def collect_store(run: Run, progress: Progress = silently, *, forecast: bool = True) -> None:
    folders = await for_each((f"{area}/" for area in _COLLECTED_AREAS), run.records.folders)
    namespaces = sorted({key8 for names in folders for key8 in names})
    advance = progress("Namespaces", len(namespaces))
    for key8 in namespaces:
        await collect_namespace(run, key8, forecast=forecast)
        advance(1)
    with run.noting_failure("traffic"):
        await run.remove(await condense_traffic(run.records, run.clock()))
    with run.noting_failure("the store"):
        await run.records.compact(False)


async def collect_namespace(run: Run, key8: str, *, forecast: bool = True) -> None:
    """Collects one namespace. The forecast rehearses what could go if the grace were over."""
    with run.noting_failure(key8):
        for address in await run.records.sites(key8):
            with run.noting_failure(address):
                await _collect_site(run, address)
        for template in FORMAT_1_UPLOADS:
            await run.remove(await _past_grace(run, template.prefix(key8)))
        # A Worker has a proxy of its own, which does not look at marks.
        if await run.records.layout() == "packed":
            await collect_artifacts(run, key8)
            await collect_contents(run, key8)
    if forecast and run.grace:
        later = Run(Rehearsal(run.records), grace=0, clock=run.clock)
        await collect_namespace(later, key8)
        run.report.waiting_bytes += later.report.removed_bytes


async def _collect_site(run: Run, address: Address) -> None:
    prefixes = (PACK.prefix(*address), PLAN.prefix(*address))
    has_packs = any([await run.records.keys(prefix, 1) for prefix in prefixes])

    async def edit(ledger: Ledger) -> Ledger:
        now = run.clock()
        if ledger.retention:
            ledger = ledger.expiring(await due_to_expire(run, address, ledger))
        ledger = ledger.current(None, now)
        return ledger.advanced(now, run.grace) if has_packs else ledger

    await run.change_ledger(address, edit)
    if has_packs:
        await remove_unneeded(run, await run.survey(address))


async def due_to_expire(run: Run, address: Address, ledger: Ledger) -> list[int]:
    """Returns the versions that the policy ends. Each one's age counts from its replacement."""
    if not ((policy := ledger.retention) and (policy.last or policy.days)):
        return []
    history = await read_history(run.records, SiteReader(run.records, address), ledger)
    history.needs()  # A history that cannot be read whole gives no count of versions.
    state = history.state
    versions = sorted(
        revision
        for revision, head in history.committed.items()
        if head.site and revision <= state.revision and not state.has_expired(revision)
    )

    async def is_old(revision: int) -> bool:
        successor, head = history.committed.get(revision + 1), history.committed[revision]
        if successor and successor.site:
            replaced_at = seconds_of(successor.site.updated_at)
        else:  # A tombstone has no time, but what it replaced was kept just before.
            assert isinstance(state.head, Head)
            place = (state.head.owner_digest, head.slug)
            key = HISTORY(*place, revision)
            if isinstance(head, Head):
                key = JOURNAL(*place, head.operation.id, "receipt")
            replaced_at = (await run.records.entries(key.removesuffix("json")))[0].written_at
        return max(0, run.clock() - replaced_at) >= max(run.grace, (policy.days or 0) * _DAY)

    older = versions[: -policy.last if policy.last else None]
    unkept = [revision for revision in older if revision < state.revision]
    return list(compress(unkept, await for_each(unkept, is_old)))


async def remove_unneeded(run: Run, survey: Survey) -> list[Entry]:
    """Removes a site's dead indexes, packs and plans, and returns the packs that stay."""
    address, ledger, live = survey.site.address, survey.state.ledger, survey.state.live
    needs = survey.needs()
    needed = {PACK(*address, name) for each in needs for name in each.packs}
    packs = await run.records.entries(PACK.prefix(*address))
    dead = {pack for pack in packs if pack.key not in needed and is_before_cutoff(pack.key, ledger)}
    # A version that has lost both its record and its index looks like another server's flat one.
    is_flat = any(each.is_live and not each.needs.index_id for each in survey.kept)
    prefix = artifact_prefix(address.key8, live.digest) if live and live.files else None
    if dead and is_flat and prefix and not await run.records.keys(prefix, 1):
        raise DamagedObject(f"version {survey.state.revision} has neither an index nor files")

    async def remove_if_old(entry: Entry) -> None:
        if (plan := await run.records.read(entry.key, Plan)) and plan.epoch < ledger.cutoff:
            await run.remove([entry])

    await run.remove(survey.dead)  # Indexes go first, so that none is left to name a missing pack.
    await for_each(await run.records.entries(PLAN.prefix(*address)), remove_if_old)
    await run.remove(sorted(dead))
    return [pack for pack in packs if pack not in dead]


async def users_of_shared(run: Run, key8: str) -> dict[str, set[str]]:
    """Returns the slugs that need each flat artifact and content, which a namespace shares."""
    users = defaultdict(set)
    for address in await run.records.sites(key8):
        for needs in (await run.survey(address)).needs():
            for digest in (*needs.artifacts, *needs.contents):
                users[digest].add(address.slug)
    return users


async def collect_artifacts(run: Run, key8: str, only: Container[str] | None = None) -> list[Mark]:
    """Removes unneeded flat artifacts. Returns the marks of those that another is deleting."""
    stored = await run.records.folders(ARTIFACT_FILE.prefix(key8))
    digests = await _unneeded(run, key8, [each for each in stored if only is None or each in only])
    marks = await for_each(digests, partial(Mark.read, run.records, key8, clock=run.clock))
    due = {}
    for mark in marks:
        is_marked = not mark.is_leased and (mark.state == "marked" or await mark.become("marked"))
        if is_marked and mark.since <= run.grace_start:
            due[mark.digest] = mark
    for digest in await _still_unneeded(run, key8, due):
        await due[digest].delete_artifact(run.remove)
    return [mark for mark in marks if mark.is_leased]


async def collect_contents(run: Run, key8: str, only: Container[str] | None = None) -> None:
    """Removes the snapshots, reports and pinned drafts that are in no pack, and are unneeded."""
    old = {
        each.key.rpartition("/")[2]: each for each in await _past_grace(run, CONTENT.prefix(key8))
    }
    digests = [digest for digest in old if only is None or digest in only]
    await run.remove([old[digest] for digest in await _unneeded(run, key8, digests)])


async def _unneeded(run: Run, key8: str, digests: Collection[str]) -> list[str]:
    users = await users_of_shared(run, key8) if digests else {}
    return [digest for digest in digests if digest not in users]


async def _still_unneeded(run: Run, key8: str, marked: Collection[str]) -> list[str]:
    """Scans again, since only a scan that follows the marks sees every head that missed them."""
    return await _unneeded(run, key8, marked)


async def _past_grace(run: Run, prefix: str) -> list[Entry]:
    return [
        each for each in await run.records.entries(prefix) if each.written_at <= run.grace_start
    ]
