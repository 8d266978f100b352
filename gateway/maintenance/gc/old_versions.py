"""Applying the retention policies, and removing what nothing refers to.

Whatever cannot be read is kept, along with everything that it might name.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from gateway.concurrency import Progress, silently
from gateway.errors import BackendError
from gateway.maintenance.gc.run import Run
from gateway.maintenance.gc.unused_artifacts import (
    collect_artifacts,
    collect_records,
    collect_uploads,
    sites_in,
)
from gateway.maintenance.gc.unused_packs import remove_unneeded, survey_site
from gateway.maintenance.inventory import folders_under
from gateway.maintenance.layout import LayoutName
from gateway.maintenance.site_history import Journals, seconds_of
from gateway.site.keys import INDEX, PACK, PLAN, VAULT_FILE, Address
from gateway.site.ledger import Ledger

_AREAS = ("sites", "s", "pack", "index", "plan", "manifest", "content", "vault")


async def collect_store(run: Run, layout: LayoutName, progress: Progress = silently) -> None:
    namespaces = {name for area in _AREAS for name in await folders_under(run.store, f"{area}/")}
    advance = progress("Namespaces", len(namespaces))
    for key8 in sorted(namespaces):
        await collect_namespace(run, key8, layout)
        advance(1)
    if not run.dry_run:
        await run.store.compact(False)


async def collect_namespace(run: Run, key8: str, layout: LayoutName) -> None:
    journals = Journals(run.store)
    with _noting_failure(run, key8):
        for address in await sites_in(run.store, key8):
            with _noting_failure(run, "/".join(address)):
                await _collect_site(run, journals, address)
        await collect_uploads(run, VAULT_FILE.prefix(key8))
        # A Worker has a proxy of its own, which does not look at marks.
        if layout == "packed":
            await collect_artifacts(run, journals, key8)
            await collect_records(run, journals, key8)


async def _collect_site(run: Run, journals: Journals, address: Address) -> None:
    has_packs = any([await run.store.keys(t.prefix(*address), 1) for t in (PACK, INDEX, PLAN)])

    async def change(ledger: Ledger) -> Ledger:
        now = run.clock()
        if ledger.retention:
            history = await journals.history(address)
            ledger = ledger.expiring(history.due_to_expire(ledger, now, run.grace))
        previews = {
            name: preview
            for name, preview in ledger.previews.items()
            if now < seconds_of(preview.expires_at)
        }
        ledger = ledger.model_copy(update={"previews": previews})
        return ledger.advanced(now, run.grace) if has_packs else ledger

    await run.change_ledger(address, change)
    if has_packs:
        await remove_unneeded(run, await survey_site(run, journals, address, run.clock()))


@contextmanager
def _noting_failure(run: Run, subject: str) -> Iterator[None]:
    try:
        yield
    except BackendError as error:
        run.report.problems.append(f"{subject}: {error}")
