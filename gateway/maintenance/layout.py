"""The record that says whether a Worker also serves the store, and switching it."""

from time import time
from typing import Literal

from gateway.concurrency import Progress, for_each, silently, until_swapped
from gateway.errors import BackendError, CommandError, DamagedObject
from gateway.maintenance.gc.deletion_marks import Mark
from gateway.maintenance.gc.run import Run
from gateway.maintenance.gc.unused_packs import survey_site
from gateway.maintenance.indexes import pack_reader, read_index
from gateway.maintenance.inventory import folders_under, keys_under, read_record, swap
from gateway.maintenance.site_history import Journals, index_id_of
from gateway.site.artifact import ArtifactFile
from gateway.site.index import Index
from gateway.site.keys import HEAD, INDEX, LAYOUT, LEDGER, POINTER, Address
from gateway.site.ledger import Layout, Ledger
from gateway.site.records import SiteRecord
from gateway.storage.store import Attributes, Store
from signer import ABSENT, Refusal
from signer.grants import MAX_OBJECT_BYTES

LayoutName = Literal["packed", "worker"]


class TooLargeToBeFlat(BackendError):
    pass


async def read_layout(store: Store) -> LayoutName:
    return ((await read_record(store, LAYOUT, Layout))[0] or Layout()).layout


async def layout_of_bucket(store: Store) -> LayoutName:
    """A bucket with no record may be a Worker's, if it has sites and none of them is packed."""
    if record := (await read_record(store, LAYOUT, Layout))[0]:
        return record.layout
    is_all_flat = await _has_sites(store) and not await store.keys(INDEX.prefix(), 1)
    return "worker" if is_all_flat else "packed"


async def settle_layout(store: Store) -> LayoutName | None:
    """Gives a bucket its record. Returns the layout, or None if there already was a record."""
    if await store.stat(LAYOUT):
        return None
    return await _create_record(store, await layout_of_bucket(store))


async def settle_target_layout(
    source: Store, target: Store, *, from_bucket: bool, to_bucket: bool
) -> None:
    """Gives a copy's target its record, before copied sites can change what would be inferred.

    A target with sites keeps the layout that it has. An empty one takes the source's, so that a
    Worker's bucket is still one after it has been backed up and restored.
    """
    if await target.stat(LAYOUT):
        return
    if await _has_sites(target):
        if to_bucket:
            await settle_layout(target)
    elif from_bucket or to_bucket or await source.stat(LAYOUT):
        await _create_record(target, await layout_of_bucket(source))


async def _has_sites(store: Store) -> bool:
    return bool(await store.keys(HEAD.prefix(), 1) or await store.keys(POINTER.prefix(), 1))


async def _create_record(store: Store, layout: LayoutName) -> LayoutName | None:
    try:
        return layout if await swap(store, LAYOUT, Layout(layout=layout), ABSENT) else None
    except BackendError:
        if await store.stat(LAYOUT) is None:
            raise
    return await read_layout(store)  # The write had applied, although its reply was lost.


async def set_layout(store: Store, layout: LayoutName, progress: Progress = silently) -> list[str]:
    """Returns why any site could not be written flat.

    A writer stores its index and then reads the layout. The record is changed before the indexes
    are read, so either this sees the writer's version, or the writer writes it flat itself.
    """
    # A password may be set meanwhile, so the ledgers are read both before and after.
    if layout == "worker" and (private := await _private_site(store)):
        raise _cannot_protect(private)
    await _write_layout(store, layout)
    if layout == "worker" and (private := await _private_site(store)):
        await _write_layout(store, "packed")
        raise _cannot_protect(private)
    problems = []
    for key8 in await folders_under(store, INDEX.prefix()) if layout == "worker" else ():
        for slug in await folders_under(store, INDEX.prefix(key8)):
            try:
                await _flatten_site(store, Address(key8, slug), progress)
            except BackendError as error:
                problems.append(f"{key8}/{slug}: {error}")
    return problems


async def _write_layout(store: Store, layout: LayoutName) -> None:
    async def attempt() -> bool:
        _, unchanged = await read_record(store, LAYOUT, Layout)
        return await swap(store, LAYOUT, Layout(layout=layout), unchanged) is not None

    await until_swapped(attempt, BackendError(f"{LAYOUT} keeps changing"))


async def _private_site(store: Store) -> str | None:
    async def if_private(key: str) -> str | None:
        site = LEDGER.parse(key)
        ledger = (await read_record(store, key, Ledger))[0] if site else None
        return "/".join(site) if site and ledger and ledger.password else None

    found = await for_each(await keys_under(store, LEDGER.prefix()), if_private)
    return next(filter(None, found), None)


def _cannot_protect(site: str) -> CommandError:
    return CommandError(
        f"{site} has a password, which a Worker would not ask for: see `sitegate protect --off`"
    )


async def _flatten_site(store: Store, address: Address, progress: Progress) -> None:
    """Writes the live version flat, and every version that could still commit.

    An index that no prepared head names is from a try that is under way, or from one that failed
    and never commits. So it is written if it can be, and is a problem only once a head names it.
    """
    journals = Journals(store)
    survey = await survey_site(Run(store), journals, address, time())
    heads = {index_id_of(head): head for head in survey.history.kept(survey.ledger)}
    for outline in survey.needed:
        if outline.revision is None or outline.revision < survey.history.revision:
            continue
        head = heads.get(outline.id)
        try:
            await flatten(store, address, outline.id, head.site if head else None, progress)
        except Refusal:
            raise BackendError("its flat files are being collected: run this again") from None
        except (DamagedObject, TooLargeToBeFlat):
            history = await journals.history(address)
            if outline.id in map(index_id_of, history.kept(survey.ledger)):
                raise


async def flatten(
    store: Store,
    address: Address,
    index_id: str | None,
    site: SiteRecord | None,
    progress: Progress = silently,
) -> None:
    """Writes a packed version flat. Given its `site`, it refuses if a collector has the files."""
    if index := await read_index(store, address, index_id):
        mark = Mark(store, address.key8, index.digest, time)
        await _write_missing_files(store, address, index, mark.prefix, progress)
        if site:
            await (await mark.read()).clear(site)


async def _write_missing_files(
    store: Store, address: Address, index: Index, prefix: str, progress: Progress
) -> None:
    reader, present = pack_reader(store, address), set(await keys_under(store, prefix))
    files = await reader.files(index.tree("served"))
    files = [file for file in files if prefix + file.path not in present]
    for file in files:
        if file.size > MAX_OBJECT_BYTES:
            limit = MAX_OBJECT_BYTES // 2**20
            raise TooLargeToBeFlat(
                f"{file.path!r} is over the {limit} MiB that a flat file may have"
            )
    advance = progress("/".join(address), len(files))

    async def write(file: ArtifactFile) -> None:
        async with store.spool() as body:
            async for block in reader.stream(file.extents):
                await body.add(block)
            await body.finish()
            await store.write(prefix + file.path, body, Attributes(file.content_type, {}), ABSENT)
        advance(1)

    await for_each(files, write)
