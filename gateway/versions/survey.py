"""What a site still needs: `gc` deletes the rest, `purge` zeroes the rest, and `copy` sends it.

`gateway.site.ledger` explains how a survey meets writers. Collectors also allow for each other:
one can delete a base's index while another, which has not seen the index that was built on it, is
still reading. That takes a change to the ledger, so a survey counts only if there was none.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from gateway.concurrency import for_each, swap_attempts
from gateway.errors import BackendError, DamagedObject
from gateway.site.index import OPEN_TAB_SECONDS, Index, PackName, index_id
from gateway.site.keys import INDEX, JOURNAL, VERSION, Address
from gateway.site.ledger import Ledger
from gateway.site.records import AnyHead, Head, Intent, seconds_of
from gateway.site.version import Pin, VersionRecord
from gateway.storage.store import Entry
from gateway.versions.direct import StoreRecords
from gateway.versions.packed import PackedVersion
from gateway.versions.site import SiteReader, SiteState
from gateway.versions.version import GoneVersion, Needs, Version

UNFINISHED = "an unfinished publication"


class Kept(NamedTuple):
    """One thing that a site keeps. A long history's open versions would not fit in memory."""

    name: str
    needs: Needs
    head: AnyHead | None = None
    revision: int | None = None  # the one that it has, or may get
    is_promised: bool = False  # users can see it or restore it
    is_live: bool = False
    damage: str = ""  # why all that it needs cannot be told


@dataclass
class Survey:
    site: SiteReader
    state: SiteState
    owners: list[str]  # until there is a v2 head, any token with the site's key8 may own it
    committed: dict[int, AnyHead] = field(default_factory=dict)  # by revision, the head included
    prepared: list[Head] = field(default_factory=list)  # whether or not they could still commit
    kept: list[Kept] = field(default_factory=list)  # the oldest version first
    unfinished: list[Needs] = field(default_factory=list)  # of operations that have no head yet
    dead: list[Entry] = field(default_factory=list)  # the indexes that nothing needs

    def needs(self) -> list[Needs]:
        """Returns all that the site needs. Raises `DamagedObject` if that is not known."""
        for each in self.kept:
            if each.damage:
                advice = f"; to go on without it, purge {each.name}"
                can_go = each.head and not each.is_live
                raise DamagedObject(f"{each.name}: {each.damage}{advice if can_go else ''}")
        return [each.needs for each in self.kept] + self.unfinished

    async def open(self, kept: Kept) -> Version:
        if kept.damage:
            raise DamagedObject(kept.damage)
        if kept.head:
            return await self.site.open(kept.head)
        if kept.needs.index_id:
            return await self.site.open_index(kept.needs.index_id)
        [digest] = kept.needs.artifacts
        return self.site.open_artifact(digest)

    async def is_current(self, *, with_head: bool = True) -> bool:
        """Whether the site is as it was surveyed. If not, what looks damaged may be collected."""
        if await self.site.ledger() != self.state.ledger:
            return False
        return not with_head or (await self.site.head()).unchanged == self.state.unchanged


async def survey_site(
    records: StoreRecords, address: Address, now: float, abandoned_by: float = -math.inf
) -> Survey:
    """Finds what a site keeps at the time `now`.

    A draft that was pinned before `abandoned_by`, and still has no operation, is not needed.
    """
    async for _ in swap_attempts():
        site = SiteReader(records, address)
        # A writer stores its records and then reads the ledger, so here the ledger comes first.
        survey = await read_history(records, site, await site.ledger())
        await _Surveyor(records, survey, now, abandoned_by).run()
        if await survey.is_current(with_head=any(each.damage for each in survey.kept)):
            return survey
    raise BackendError("its ledger keeps changing")


async def read_history(records: StoreRecords, site: SiteReader, ledger: Ledger) -> Survey:
    """Reads a site's heads. The present one comes first, since its receipt precedes its end."""
    head, unchanged = await site.head()
    if isinstance(head, Head):
        owners = [head.owner_digest]
    else:
        owners = await records.folders(JOURNAL.prefix() + site.address.key8)
    survey, replaced = Survey(site, SiteState(head, unchanged, ledger), owners), list[AnyHead]()
    try:
        for owner in owners:
            receipts, prepared = await site.journal(owner)
            replaced += receipts
            survey.prepared += prepared
        if isinstance(head, Head):
            replaced = await site.with_v1_head(head, replaced)
    except DamagedObject as error:
        survey.kept.append(Kept("its history", Needs(), is_promised=True, damage=str(error)))
    survey.committed = {each.revision: each for each in [*reversed(replaced), head] if each}
    return survey


def is_before_cutoff(pack_key: str, ledger: Ledger) -> bool:
    """Whether a pack may be removed once it is unneeded. A key that is no pack's name may not."""
    try:
        return PackName.parse(pack_key.rpartition("/")[2]).epoch < ledger.cutoff
    except ValueError:
        return False


def index_ids(heads: Iterable[AnyHead]) -> set[str]:
    return {index_id(head) for head in heads if isinstance(head, Head) and head.site}


@dataclass
class _Surveyor:
    """Adds to a site's history all that it keeps, and the indexes that it does not."""

    records: StoreRecords
    survey: Survey
    now: float
    abandoned_by: float
    _for_open_tabs: set[str | None] = field(default_factory=set)  # the indexes of earlier previews

    async def run(self) -> None:
        survey, site, state = self.survey, self.survey.site, self.survey.state
        committed = [head for head in survey.committed.values() if head.site]
        heads = [head for head in committed if not state.has_expired(head.revision)]
        heads += self._could_commit()
        survey.kept += await for_each(heads, self._version)
        survey.kept += await for_each(state.ledger.previews, self._preview)
        if state.head is None and (digest := await site.pointer()):
            needs = site.open_artifact(digest).needs()
            survey.kept.append(
                Kept("the pointer's artifact", needs, is_promised=True, is_live=True)
            )

        named = index_ids(heads) | {preview.index_id for preview in state.ledger.previews.values()}
        expired = index_ids(committed) - named

        async def place(entry: Entry) -> None:
            if (fields := INDEX.parse(entry.key)) and fields[2] not in named:
                await self._place_index(entry, fields[2], fields[2] in expired)

        await for_each(await self.records.entries(INDEX.prefix(*site.address)), place)
        survey.unfinished = await self._unfinished()

    def _could_commit(self) -> list[Head]:
        revision = self.survey.state.revision
        return [each for each in self.survey.prepared if each.site and each.revision > revision]

    async def _version(self, head: AnyHead) -> Kept:
        state = self.survey.state
        is_committed = head.revision <= state.revision
        name = f"version {head.revision}" if is_committed else UNFINISHED
        needs, damage = _needs_of(await self.survey.site.open(head))
        return Kept(name, needs, head, head.revision, is_committed, head == state.head, damage)

    async def _preview(self, name: str) -> Kept:
        version = await self.survey.site.open_index(
            self.survey.state.ledger.previews[name].index_id
        )
        for earlier in version.index.predecessors if isinstance(version, PackedVersion) else ():
            if self.now - earlier.replaced_at < OPEN_TAB_SECONDS:
                self._for_open_tabs.add(earlier.index_id)
        needs, damage = _needs_of(version)
        return Kept(f"preview {name}", needs, is_promised=True, damage=damage)

    async def _place_index(self, entry: Entry, name: str, is_expired: bool) -> None:
        """Keeps an index that no kept head and no named preview leads to, or finds it dead."""
        kept, dead = self.survey.kept, self.survey.dead
        try:
            index = await self.records.read(entry.key, Index)
        except DamagedObject as error:
            if is_expired:
                dead.append(entry)
            else:
                kept.append(Kept("an index", Needs(), damage=str(error)))
            return
        if index and (self._is_in_use(name, index) or self._is_recent(index)):
            what = UNFINISHED if index.revision else "a preview link"
            what = f"version {index.revision}" if is_expired else what
            kept.append(Kept(what, Needs(name, index.packs), revision=index.revision))
        elif index:
            dead.append(entry)

    def _is_in_use(self, name: str, index: Index) -> bool:
        if (revision := index.revision) is None:
            lasts_until = seconds_of(index.expires_at) if index.expires_at else -math.inf
            return self.now < lasts_until or name in self._for_open_tabs
        # Unless another try is known to have got the revision, this one has it or may get it.
        return not (revision in self.survey.committed or self.survey.state.has_expired(revision))

    def _is_recent(self, index: Index) -> bool:
        """Whether its writer may be about to name it in the ledger."""
        return index.epoch >= self.survey.state.ledger.cutoff

    async def _unfinished(self) -> list[Needs]:
        """Returns what the version records and pinned drafts of operations under way name."""
        survey, slug = self.survey, self.survey.site.address.slug
        done = {head.operation.id for head in survey.committed.values() if isinstance(head, Head)}

        async def needs_of(entry: Entry) -> Needs:
            owner, _, operation, name = VERSION.parse(entry.key) or ("", "", "", "deletion")
            if operation in done or name == "deletion":
                return Needs()
            intent = await self.records.read(JOURNAL(owner, slug, operation, "intent"), Intent)
            if intent and intent.operation.expected_revision < survey.state.revision:
                return Needs()
            # A draft is pinned before its operation has an intent.
            if not intent and entry.written_at <= self.abandoned_by:
                return Needs()
            if name == "draft":
                pin = await self.records.read(entry.key, Pin)
                return Needs(contents=[pin.snapshot] if pin and pin.snapshot else [])
            record = await self.records.read(entry.key, VersionRecord)
            return Needs.if_flat(name, record) if record else Needs()

        prefixes = (VERSION.prefix(owner, slug) for owner in survey.owners)
        return await for_each(chain(*await for_each(prefixes, self.records.entries)), needs_of)


def _needs_of(version: Version) -> tuple[Needs, str]:
    return version.needs(), str(version.error) if isinstance(version, GoneVersion) else ""
