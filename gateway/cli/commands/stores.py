"""The commands that work on a store directly."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import AsJson, Data, setting
from gateway.cli.output import note, printable, progress_bars, report, result
from gateway.data_folder import DEFAULT_PATH, DataFolder
from gateway.errors import CommandError
from gateway.maintenance.check import Finding, check_sites, count_objects
from gateway.maintenance.copy.obstacles import Obstacle
from gateway.maintenance.copy.whole_store import Report, copy_store
from gateway.maintenance.gc.old_versions import collect_store
from gateway.maintenance.gc.run import Run
from gateway.maintenance.layout import LayoutName, layout_of_bucket, read_layout, set_layout
from gateway.maintenance.verify import Verdict
from gateway.server.limits import raise_descriptor_limit
from gateway.site.collection import GRACE_SECONDS
from gateway.stamps import Stamps
from gateway.storage import open_store
from gateway.storage.store import Store
from signer.keys import AREAS

_PLACE = "s3://bucket/prefix, or a data folder."


_Place = Annotated[
    str | None, typer.Argument(help=_PLACE, envvar="SITEGATE_STORE", show_default="--data")
]


class _Layout(StrEnum):
    PACKED = "packed"
    WORKER = "worker"


def check(store: _Place = None, data: Data = DEFAULT_PATH) -> None:
    """Verify that every head parses and every live version is whole."""
    place = store or str(data)

    async def work() -> tuple[dict[str, int], list[Finding]]:
        async with _open_source(place) as store:
            with progress_bars(of_bytes=False) as progress:
                return await count_objects(store), await check_sites(store, progress)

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


def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help=_PLACE)],
    target: Annotated[str, typer.Argument(metavar="TO", help=_PLACE)],
    prune: Annotated[
        bool,
        typer.Option(
            "--prune", help="Remove all that FROM has deleted, not only tokens and pointers."
        ),
    ] = False,
) -> None:
    """Back up or move a store, even one in use. Run it again to resume, or to catch up."""

    async def work() -> Report:
        async with _open_source(source) as origin, _open(target, writing=True) as destination:
            with progress_bars(of_bytes=False) as progress:
                return await copy_store(
                    origin,
                    destination,
                    from_bucket="://" in source,
                    to_bucket="://" in target,
                    prune=prune,
                    progress=progress,
                )

    raise_descriptor_limit()  # Each large record that has changed waits in an open file.
    done = asyncio.run(work())
    for key, obstacle in sorted(done.held_back.items()):
        result(f"{key}: not copied: {obstacle.value}")
    result(f"Copied {done.copied:,}, already there {done.present:,}, removed {done.removed:,}")
    if done.surplus:
        advice = "it is in use, so deleted tokens stay too" if done.in_use else "see --prune"
        note(f"Only in the target: {done.surplus:,} ({advice})")
    if set(done.held_back.values()) - {Obstacle.NEWER, Obstacle.IN_USE}:
        raise CommandError("some sites or objects could not be copied")


def gc(
    store: _Place = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only report.")] = False,
    grace: Annotated[
        int, typer.Option(min=0, metavar="SECONDS", help="How long an upload may take.")
    ] = GRACE_SECONDS,
    data: Data = DEFAULT_PATH,
    as_json: AsJson = False,
) -> None:
    """Apply the retention policies, and remove what no kept version needs."""
    place = store or str(data)

    async def work() -> Run:
        async with _open_source(place, writing=not dry_run) as store:
            with ExitStack() as resources:
                run = Run(store, grace, dry_run)
                stamps = DataFolder(data if "://" in place else Path(place)).stamps
                if stamps.exists() and not dry_run:
                    run.stamps = resources.enter_context(Stamps.open(stamps))
                progress = resources.enter_context(progress_bars(of_bytes=False))
                await collect_store(run, await _layout_of(store, place), progress)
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


def layout(
    name: Annotated[
        _Layout | None,
        typer.Argument(metavar="[packed|worker]", help="With worker, versions are also kept flat."),
    ] = None,
    store: Annotated[str | None, setting("--store", _PLACE, "--data")] = None,
    data: Data = DEFAULT_PATH,
) -> None:
    """Show or set whether a Worker also serves the store."""
    place = store or str(data)

    async def work() -> tuple[LayoutName, list[str]]:
        async with _open_source(place, writing=name is not None) as store:
            problems = []
            if name:
                with progress_bars(of_bytes=False) as progress:
                    problems = await set_layout(store, name.value, progress)
            return await _layout_of(store, place), problems

    raise_descriptor_limit()
    present, problems = asyncio.run(work())
    result(present)
    _fail_on(problems, "a Worker cannot serve these sites yet")


async def _layout_of(store: Store, place: str) -> LayoutName:
    return await (layout_of_bucket(store) if "://" in place else read_layout(store))


def _fail_on(problems: list[str], consequence: str) -> None:
    for problem in problems:
        note(printable(problem))
    if problems:
        raise CommandError(consequence)


@asynccontextmanager
async def _open_source(place: str, *, writing: bool = False) -> AsyncIterator[Store]:
    """A mistyped place must not pass for a store with nothing wrong and nothing to copy."""
    if "://" not in place and not (DataFolder(Path(place)).store / "store.db").is_file():
        raise CommandError(f"{place} is not a data folder with a store in it")
    async with _open(place, writing=writing) as store:
        if not any([await store.keys(f"{area}/", 1) for area in AREAS]):
            raise CommandError(f"{place} holds nothing")
        yield store


@asynccontextmanager
async def _open(place: str, *, writing: bool) -> AsyncIterator[Store]:
    if "://" in place:
        with tempfile.TemporaryDirectory() as scratch:
            async with open_store(place, Path(scratch), probe=writing) as store:
                yield store
    else:
        data = DataFolder(Path(place))
        data.create()
        async with open_store(None, data.store, probe=writing) as store:
            yield store
