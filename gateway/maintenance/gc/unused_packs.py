"""Deciding which of a site's indexes and packs stay, and removing the others.

`gateway.site.ledger` explains how this meets writers. Collectors must also allow for each other:
one can delete a base's index while another, which has not seen the index that was built on it, is
still reading. That takes a change to the ledger, so a survey counts only if there was none.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from gateway.concurrency import for_each, until_swapped
from gateway.errors import BackendError, DamagedObject
from gateway.maintenance.gc.run import Run
from gateway.maintenance.indexes import Outline, is_before_cutoff, read_index
from gateway.maintenance.inventory import entries_under, read_record
from gateway.maintenance.site_history import History, Journals, index_id_of
from gateway.site.keys import INDEX, PACK, PLAN, Address, artifact_prefix
from gateway.site.ledger import Ledger
from gateway.site.plan import Plan
from gateway.storage.store import Entry, Store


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
