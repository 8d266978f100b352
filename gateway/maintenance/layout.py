"""The record that says whether a Worker also serves the store, and switching it."""

from time import time

from gateway.concurrency import Progress, for_each, silently, swap_attempts
from gateway.errors import BackendError, CommandError, DamagedObject, PublishError, SitegateError
from gateway.maintenance.marks import Mark
from gateway.site.keys import LAYOUT, Address
from gateway.site.ledger import LayoutName, LayoutRecord
from gateway.versions.direct import StoreRecords
from gateway.versions.flat import check_fits_worker, write_flat
from gateway.versions.packed import PackedVersion
from gateway.versions.site import SiteReader
from gateway.versions.survey import index_ids, survey_site
from gateway.versions.version import Version
from signer import ABSENT, Refusal


async def settle_layout(
    records: StoreRecords, like: StoreRecords | None = None
) -> LayoutName | None:
    """Records a store's layout, or that of `like`. Returns None if there already was a record."""
    if await records.store.stat(LAYOUT):
        return None
    layout = await StoreRecords((like or records).store, is_bucket=True).layout()
    try:
        return layout if await records.swap(LAYOUT, LayoutRecord(layout=layout), ABSENT) else None
    except BackendError:
        if await records.store.stat(LAYOUT) is None:
            raise
    return await records.layout()  # The write had applied, although its reply was lost.


async def set_layout(
    records: StoreRecords, layout: LayoutName, progress: Progress = silently
) -> list[str]:
    """Sets the layout, and returns why a Worker could not serve any site.

    A writer stores its index and then reads the layout. The record is changed before the indexes
    are read, so either this sees the writer's version, or the writer writes it flat itself.
    """
    if layout == "packed":
        await _write_layout(records, layout)
        return []
    # A password may be set meanwhile, so the ledgers are read both before and after.
    await _refuse_private_sites(records)
    await _write_layout(records, layout)
    try:
        await _refuse_private_sites(records)
    except CommandError:
        await _write_layout(records, "packed")
        raise

    problems = []
    for address in await records.sites():
        try:
            await _flatten_site(records, address, progress)
        except SitegateError as error:
            problems.append(f"{address}: {error}")
    return problems


async def flatten(records: StoreRecords, version: Version, progress: Progress = silently) -> None:
    """Makes a version one that a Worker can serve, or raises the reason why it cannot be."""
    if version.head:
        check_fits_worker(version.site)
    if not isinstance(version, PackedVersion):
        return
    await write_flat(version.packs, version.digest, await version.files(), progress)
    if version.head:
        mark = await Mark.read(records, version.site.key8, version.digest, time)
        try:
            await mark.clear(version.site)
        except Refusal:
            raise CommandError("its flat files are being collected: run this again") from None


async def _write_layout(records: StoreRecords, layout: LayoutName) -> None:
    async for _ in swap_attempts():
        _, unchanged = await records.read_versioned(LAYOUT, LayoutRecord)
        if await records.swap(LAYOUT, LayoutRecord(layout=layout), unchanged):
            return
    raise BackendError(f"{LAYOUT} keeps changing")


async def _refuse_private_sites(records: StoreRecords) -> None:
    async def refuse_if_private(address: Address) -> None:
        if (await SiteReader(records, address).ledger()).password:
            raise CommandError(
                f"{address} has a password, which a Worker would not ask for: "
                "see `sitegate protect --off`"
            )

    await for_each(await records.sites(), refuse_if_private)


async def _flatten_site(records: StoreRecords, address: Address, progress: Progress) -> None:
    """Writes the live version flat, and every version that could still commit.

    An index that no prepared head names is from a try that is under way, or from one that failed
    and never commits. So it is written if it can be, and is a problem only once a head names it.
    """
    survey = await survey_site(records, address, time())
    for kept in survey.kept:
        if kept.revision and kept.revision >= survey.state.revision:
            try:
                await flatten(records, await survey.open(kept), progress)
            except (DamagedObject, PublishError):
                later = await survey_site(records, address, time())
                named = index_ids(each.head for each in later.kept if each.head)
                if kept.head or kept.needs.index_id in named:
                    raise
