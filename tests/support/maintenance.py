"""The maintenance commands, on a bare store."""

from gateway.maintenance import check, copy, layout
from gateway.maintenance.gc import Rehearsal, Run, collect_store
from gateway.maintenance.purge import purge
from gateway.site.collection import Purge
from gateway.versions.direct import StoreRecords


def _on_stores(function, stores=1):
    def call(*arguments, **options):
        records = map(StoreRecords, arguments[:stores])
        return function(*records, *arguments[stores:], **options)

    return call


copy_store = _on_stores(copy.copy_store, stores=2)
set_layout = _on_stores(layout.set_layout)
settle_layout = _on_stores(layout.settle_layout)
layout_of_bucket = _on_stores(layout.layout_of_bucket)
read_layout = _on_stores(StoreRecords.layout)
keys_under = _on_stores(StoreRecords.keys)


async def check_sites(store):
    return await check.check_sites(StoreRecords(store), await read_layout(store))


async def verdicts(store):
    return [finding.verdict for finding in await check_sites(store)]


def _run(store, layout, grace, dry_run=False, **options):
    records = StoreRecords(store)
    return Run(Rehearsal(records) if dry_run else records, layout, grace, **options)


async def gc(store, layout="packed", grace=0, **options):
    await collect_store(run := _run(store, layout, grace, **options))
    return run.report


async def purge_now(store, site, *revisions, layout="packed", **options):
    run = _run(store, layout, 0, **options)
    await purge(run, site.address.key8, Purge(slug=site.address.slug, revisions=revisions))
    return run.report
