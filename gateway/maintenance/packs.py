"""Deciding which of a site's indexes and packs stay, and removing the others.

`gateway.site.ledger` explains how this meets writers. Collectors must also allow for each other:
one can delete a base's index while another, which has not seen the index that was built on it, is
still reading. That takes a change to the ledger, so a survey counts only if there was none.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from gateway.concurrency import for_each, in_thread, until_swapped
from gateway.errors import BackendError, DamagedObject
from gateway.maintenance.history import History, Journals, index_id_of, seconds_of
from gateway.maintenance.inventory import entries_under, read_record
from gateway.maintenance.run import Run
from gateway.pack_reader import PackReader
from gateway.site.artifact import ArtifactFile, Extent
from gateway.site.index import Index, PackName, Page, decode_page
from gateway.site.keys import INDEX, PACK, PLAN, Address, artifact_prefix
from gateway.site.ledger import Ledger
from gateway.site.plan import Plan
from gateway.storage.store import Entry, Store

T = TypeVar("T")


async def read_index(store: Store, address: Address, index_id: str | None) -> Index | None:
    return (await read_record(store, INDEX(*address, index_id), Index))[0] if index_id else None


def pack_reader(store: Store, address: Address) -> PackReader:
    async def read_range(key: str, start: int, stop: int) -> bytes | None:
        stored = await store.read(key, range(start, stop))
        return await stored.body() if stored else None

    return PackReader(address, read_range)


def pages_of(index: Index) -> list[Page]:
    return [page for tree in index.trees.values() for page in tree]


def own_extents(index: Index) -> Iterator[Extent]:
    """The extents that the index names itself. Its pages name the others."""
    yield from (page.extent for page in pages_of(index))
    for blob in (*index.rule_files.values(), *index.contents.values()):
        yield from blob.extents


def is_before_cutoff(pack_key: str, ledger: Ledger) -> bool:
    """A key that is no pack's name never is, so it is kept."""
    try:
        return PackName.parse(pack_key.rpartition("/")[2]).epoch < ledger.cutoff
    except ValueError:
        return False


class PageSummaries(Generic[T]):
    """Versions share most of their pages, so each is read and summarised only once."""

    def __init__(self, reader: PackReader, summarise: Callable[[list[ArtifactFile]], T]) -> None:
        self._reader = reader
        self._summarise = summarise
        self._known: dict[Extent, T] = {}

    async def of(self, pages: Sequence[Page]) -> list[T]:
        new = await self._reader.gather(e for _, e in pages if e not in self._known)
        self._known |= await in_thread(
            lambda: {extent: self._summarise(decode_page(body)) for extent, body in new.items()}
        )
        return [self._known[page.extent] for page in pages]


class Outline(NamedTuple):
    """What decides whether an index stays. A long history's trees would not fit in memory."""

    id: str
    epoch: int
    revision: int | None
    expires_at: str | None
    packs: Sequence[str]

    @classmethod
    def of(cls, index_id: str, index: Index) -> "Outline":
        packs = list(map(sys.intern, index.packs))
        return cls(index_id, index.epoch, index.revision, index.expires_at, packs)

    def is_needed(self, ledger: Ledger, history: History, now: float) -> bool:
        if self.revision is None:
            return ledger.keeps(self.id) or (
                self.expires_at is not None and now < seconds_of(self.expires_at)
            )
        if history.has_expired(self.revision, ledger):
            return False
        # Unless another try is known to have got the revision, this one has it or may get it.
        winner = history.committed.get(self.revision)
        return winner is None or index_id_of(winner) == self.id


@dataclass
class Survey:
    address: Address
    ledger: Ledger
    history: History
    needed: list[Outline]
    recent: list[Outline]  # Only the cut-off keeps these.
    dead: list[Entry]

    def packs_of(self, outlines: Iterable[Outline]) -> set[str]:
        return {PACK(*self.address, name) for outline in outlines for name in outline.packs}


async def survey_site(run: Run, journals: Journals, address: Address, now: float) -> Survey:
    """Temporary previews that end by `now` are not needed."""
    surveys: list[Survey] = []

    async def attempt() -> bool:
        surveys[:] = [await _survey_once(run, journals, address, now)]
        return await _is_current(run, surveys[0])

    await until_swapped(attempt, BackendError("its ledger keeps changing"))
    return surveys[0]


async def _is_current(run: Run, survey: Survey) -> bool:
    return await run.ledger(survey.address) == survey.ledger


async def _survey_once(run: Run, journals: Journals, address: Address, now: float) -> Survey:
    ledger = await run.ledger(address)
    history = await journals.history(address)
    survey = Survey(address, ledger, history, [], [], [])
    expired = {
        index_id_of(head)
        for revision, head in history.committed.items()
        if history.has_expired(revision, ledger)
    }

    async def place(entry: Entry) -> None:
        if (fields := INDEX.parse(entry.key)) is None:
            return
        try:
            index = await read_index(run.store, address, fields[2])
        except DamagedObject:
            if fields[2] not in expired:
                raise
            survey.dead.append(entry)
            return
        if index is None:
            return
        outline = Outline.of(fields[2], index)
        if outline.is_needed(ledger, history, now):
            survey.needed.append(outline)
        elif outline.epoch >= ledger.cutoff:
            survey.recent.append(outline)
        else:
            survey.dead.append(entry)

    await for_each(await entries_under(run.store, INDEX.prefix(*address)), place)
    return survey


async def remove_unneeded(run: Run, survey: Survey) -> list[Entry]:
    """Returns the packs that stay. Indexes go first, so none is left to name a missing pack."""
    packs = await entries_under(run.store, PACK.prefix(*survey.address))
    needed = survey.packs_of(survey.needed)
    kept = needed | survey.packs_of(survey.recent)
    dead = {
        pack for pack in packs if pack.key not in kept and is_before_cutoff(pack.key, survey.ledger)
    }
    if packs:
        await _check_live_version(run.store, survey)
    await run.remove(survey.dead)
    await run.remove(sorted(dead))
    await _remove_plans(run, survey)
    staying = [pack for pack in packs if pack not in dead]
    run.report.waiting_bytes += sum(pack.size for pack in staying if pack.key not in needed)
    return staying


async def _check_live_version(store: Store, survey: Survey) -> None:
    """A version that has lost its index looks flat. Its packs are the only way to recover it."""
    head = survey.history.head
    if head and head.site and head.site.files:
        is_packed = index_id_of(head) in {outline.id for outline in survey.needed}
        if not (is_packed or await store.keys(artifact_prefix(head.key8, head.site.digest), 1)):
            raise DamagedObject(f"version {head.revision} has neither an index nor files")


async def _remove_plans(run: Run, survey: Survey) -> None:
    async def remove_if_old(entry: Entry) -> None:
        plan, _ = await read_record(run.store, entry.key, Plan)
        if plan and plan.epoch < survey.ledger.cutoff:
            await run.remove([entry])

    await for_each(await entries_under(run.store, PLAN.prefix(*survey.address)), remove_if_old)
