"""The commands that work on a store directly."""

import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import get_args

from click import Choice, IntRange

from gateway.cli.declare import argument, command, option, setting
from gateway.cli.options import JSON
from gateway.client.output import note, printable, progress_bars, report, result
from gateway.data_folder import DEFAULT_PATH, DataFolder
from gateway.errors import CommandError
from gateway.maintenance.check import Verdict, check_sites, count_objects
from gateway.maintenance.copy import copy_store
from gateway.maintenance.gc import Rehearsal, Run, collect_store
from gateway.maintenance.layout import set_layout
from gateway.server.limits import raise_descriptor_limit
from gateway.site.collection import GRACE_SECONDS
from gateway.site.ledger import LayoutName
from gateway.stamps import Stamps
from gateway.storage import open_store
from gateway.versions.direct import StoreRecords
from signer.keys import AREAS

_PLACE = "s3://bucket/prefix, or a data folder."
_DATA = setting("--data FOLDER", "The server's data folder.", type=Path, default=DEFAULT_PATH)
_STORE = argument("STORE", f"{_PLACE} By default --data.", required=False, envvar="SITEGATE_STORE")


@command()
async def check(store: str | None = _STORE, data: Path = _DATA) -> None:
    """Verify that every kept version and preview is whole.

    It reads every byte, changes nothing, and fails if a site is damaged.
    """
    place = store or str(data)
    async with _open_source(place) as records:
        with progress_bars(of_bytes=False) as progress:
            objects = await count_objects(records)
            findings = await check_sites(records, progress)
    for key, verdict, reason in findings:
        if reason:
            result(f"{key}: {verdict.value}: {reason}")
    sites = Counter(finding.verdict for finding in findings)
    result("Objects: " + ", ".join(f"{count:,} in {area}/" for area, count in objects.items()))
    tally = ", ".join(
        f"{sites[verdict]:,} {verdict.value}" for verdict in Verdict if sites[verdict]
    )
    result(f"Sites: {tally or 'none'}")
    if sites[Verdict.DAMAGED] or sites[Verdict.UNREADABLE]:
        raise CommandError(f"{place} has sites that are damaged or unreadable")


@command()
async def copy(
    source: str = argument("FROM", _PLACE),
    target: str = argument("TO", _PLACE),
    prune: bool = option("--prune", "Remove all that FROM deleted, not only tokens and pointers."),
) -> None:
    """Back up or move a store, even one in use.

    Run it again to resume, or to catch up. A bucket's credentials are in the AWS_* variables.

    sitegate copy .sitegate /backups/sitegate
    sitegate copy .sitegate s3://bucket/prefix
    """
    raise_descriptor_limit()  # Each large object waits in an open file.
    async with _open_source(source) as origin, _open(target, writing=True) as destination:
        with progress_bars(of_bytes=False) as progress:
            done = await copy_store(origin, destination, prune=prune, progress=progress)
    for name, reason in sorted(done.held_back.items()):
        result(f"{name}: not copied: {reason}")
    result(f"Copied {done.copied:,}, already there {done.present:,}, removed {done.removed:,}")
    if done.surplus:
        note(f"Only in the target: {done.surplus:,} (see --prune)")
    if done.held_back:
        raise CommandError("the copy is incomplete: deal with what is named, and run it again")


@command()
async def gc(
    store: str | None = _STORE,
    dry_run: bool = option("--dry-run", "Report, and remove nothing."),
    grace: int = option(
        "--grace SECONDS",
        "Spare what was in use this recently.",
        type=IntRange(0),
        default=GRACE_SECONDS,
    ),
    data: Path = _DATA,
    as_json: bool = JSON,
) -> None:
    """Free the space that no kept version needs.

    It applies each site's retention policy first. The server does this by itself once a day.
    """
    place = store or str(data)
    stamps = DataFolder(data if "://" in place else Path(place)).stamps
    async with _open_source(place, writing=not dry_run) as records:
        run = Run(Rehearsal(records) if dry_run else records, grace)
        shared = Stamps.open(stamps) if stamps.exists() and not dry_run else nullcontext()
        with shared as run.stamps, progress_bars(of_bytes=False) as progress:
            await collect_store(run, progress)
    done = run.report
    lines = [
        f"Versions {'to expire' if dry_run else 'expired'}: {done.expired_versions:,}",
        f"Objects {'to remove' if dry_run else 'removed'}: {done.removed_objects:,} "
        f"({done.removed_bytes:,} bytes)",
    ]
    if done.waiting_bytes:
        lines.append(f"Another {done.waiting_bytes:,} bytes can go once their grace is over")
    report(done.model_dump(), as_json, "\n".join(lines))
    _fail_on(done.problems, "whatever these might need was kept")


@command()
async def layout(
    name: LayoutName | None = argument(
        "packed|worker", "The one to change to.", type=Choice(get_args(LayoutName)), required=False
    ),
    store: str | None = setting("--store STORE", _PLACE, show_default="--data"),
    data: Path = _DATA,
) -> None:
    """Show or set whether a Worker also serves the store.

    A Cloudflare Worker cannot read packs. In the layout `worker`, each file is also stored as an
    object of its own.
    """
    place = store or str(data)
    raise_descriptor_limit()
    # An empty bucket can be given a layout, for a copy that is to follow.
    opener = _open if name and "://" in place else _open_source
    async with opener(place, writing=name is not None) as records:
        with progress_bars(of_bytes=False) as progress:
            problems = await set_layout(records, name, progress) if name else []
        result(await records.layout())
    _fail_on(problems, "a Worker cannot serve these sites yet")


def _fail_on(problems: list[str], consequence: str) -> None:
    for problem in problems:
        note(printable(problem))
    if problems:
        raise CommandError(consequence)


@asynccontextmanager
async def _open_source(place: str, *, writing: bool = False) -> AsyncIterator[StoreRecords]:
    """Opens a store that has something in it, so that a mistyped place does not pass as sound."""
    if "://" not in place and not (DataFolder(Path(place)).store / "store.db").is_file():
        raise CommandError(f"{place} is not a data folder with a store in it")
    async with _open(place, writing=writing) as records:
        if not any([await records.keys(f"{area}/", 1) for area in AREAS]):
            raise CommandError(f"{place} holds nothing")
        yield records


@asynccontextmanager
async def _open(place: str, *, writing: bool) -> AsyncIterator[StoreRecords]:
    if "://" in place:
        with tempfile.TemporaryDirectory() as scratch:
            async with open_store(place, Path(scratch), probe=writing) as store:
                yield StoreRecords(store, is_bucket=True)
    else:
        data = DataFolder(Path(place))
        data.create()
        async with open_store(None, data.store, probe=writing) as store:
            yield StoreRecords(store)
