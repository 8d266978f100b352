"""The maintenance commands, on a bare store."""

from gateway.maintenance import check, copy, layout
from gateway.maintenance.gc import Rehearsal, Run, collect_store
from gateway.maintenance.purge import purge
from gateway.site.collection import Purge
from gateway.versions.direct import StoreRecords


def _on_store(function):
    return lambda store, *rest, **options: function(StoreRecords(store), *rest, **options)


set_layout = _on_store(layout.set_layout)
settle_layout = _on_store(layout.settle_layout)
read_layout = _on_store(StoreRecords.layout)
keys_under = _on_store(StoreRecords.keys)
check_sites = _on_store(check.check_sites)


def layout_of_bucket(store):
    return StoreRecords(store, is_bucket=True).layout()


def copy_store(source, target, from_bucket=False, to_bucket=False, **options):
    stores = StoreRecords(source, from_bucket), StoreRecords(target, to_bucket)
    return copy.copy_store(*stores, **options)


async def verdicts(store):
    return [finding.verdict for finding in await check_sites(store)]


def _run(store, grace, dry_run=False, **options):
    records = StoreRecords(store)
    return Run(Rehearsal(records) if dry_run else records, grace, **options)


async def gc(store, grace=0, **options):
    await collect_store(run := _run(store, grace, **options))
    return run.report


async def purge_now(store, site, *revisions, **options):
    run = _run(store, 0, **options)
    await purge(run, site.address.key8, Purge(slug=site.address.slug, revisions=revisions))
    return run.report
