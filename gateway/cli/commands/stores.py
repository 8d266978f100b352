"""The commands that work on a store directly."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import get_args

import click

from gateway.cli.help import command
from gateway.cli.options import argument, data_option, flag, json_flag, option, setting
from gateway.client.output import note, printable, progress_bars, report, result
from gateway.data_folder import DataFolder
from gateway.errors import CommandError
from gateway.maintenance.check import Diagnosis, Verdict, check_sites, count_objects
from gateway.maintenance.copy import CopyReport, copy_store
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

_store_argument = argument(
    "store", f"{_PLACE} By default --data.", required=False, envvar="SITEGATE_STORE"
)


@command()
@_store_argument
@data_option
def check(store: str | None, data: Path) -> None:
    """Verify that every kept version and preview is whole.

    It reads every byte, changes nothing, and fails if a site is damaged.
    """
    place = store or str(data)

    async def work() -> tuple[dict[str, int], list[Diagnosis]]:
        async with _open_source(place) as records:
            with progress_bars(of_bytes=False) as progress:
                return await count_objects(records), await check_sites(records, progress)

    objects, findings = asyncio.run(work())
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
@argument("source", _PLACE, metavar="FROM")
@argument("target", _PLACE, metavar="TO")
@flag("--prune", "Remove all that FROM has deleted, not only tokens and pointers.")
def copy(source: str, target: str, prune: bool) -> None:
    """Back up or move a store, even one in use.

    Run it again to resume, or to catch up. A bucket's credentials are in the AWS_* variables.

    sitegate copy .sitegate /backups/sitegate
    sitegate copy .sitegate s3://bucket/prefix
    """

    async def work() -> CopyReport:
        async with _open_source(source) as origin, _open(target, writing=True) as destination:
            with progress_bars(of_bytes=False) as progress:
                return await copy_store(origin, destination, prune=prune, progress=progress)

    raise_descriptor_limit()  # Each large object waits in an open file.
    done = asyncio.run(work())
    for name, reason in sorted(done.held_back.items()):
        result(f"{name}: not copied: {reason}")
    result(f"Copied {done.copied:,}, already there {done.present:,}, removed {done.removed:,}")
    if done.surplus:
        note(f"Only in the target: {done.surplus:,} (see --prune)")
    if done.held_back:
        raise CommandError("the copy is incomplete: deal with what is named, and run it again")


@command()
@_store_argument
@flag("--dry-run", "Report, and remove nothing.")
@option(
    "--grace SECONDS",
    "Spare what was in use this recently.",
    type=click.IntRange(0),
    default=GRACE_SECONDS,
)
@data_option
@json_flag
def gc(store: str | None, dry_run: bool, grace: int, data: Path, as_json: bool) -> None:
    """Free the space that no kept version needs.

    It applies each site's retention policy first. The server does this by itself once a day.
    """
    place = store or str(data)

    async def work() -> Run:
        async with _open_source(place, writing=not dry_run) as records:
            with ExitStack() as resources:
                run = Run(Rehearsal(records) if dry_run else records, grace)
                stamps = DataFolder(data if "://" in place else Path(place)).stamps
                if stamps.exists() and not dry_run:
                    run.stamps = resources.enter_context(Stamps.open(stamps))
                progress = resources.enter_context(progress_bars(of_bytes=False))
                await collect_store(run, progress)
        return run

    done = asyncio.run(work()).report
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
@argument(
    "name",
    "The layout to change to.",
    type=click.Choice(get_args(LayoutName)),
    required=False,
    metavar="packed|worker",
)
@setting("--store STORE", _PLACE, show_default="--data")
@data_option
def layout(name: LayoutName | None, store: str | None, data: Path) -> None:
    """Show or set whether a Worker also serves the store.

    A Cloudflare Worker cannot read packs. In the layout `worker`, each file is also stored as an
    object of its own.
    """
    place = store or str(data)

    async def work() -> tuple[LayoutName, list[str]]:
        # An empty bucket can be given a layout, for a copy that is to follow.
        opener = _open if name and "://" in place else _open_source
        async with opener(place, writing=name is not None) as records:
            problems = []
            if name:
                with progress_bars(of_bytes=False) as progress:
                    problems = await set_layout(records, name, progress)
            return await records.layout(), problems

    raise_descriptor_limit()
    present, problems = asyncio.run(work())
    result(present)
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
