"""The commands that work on a store directly."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import Data
from gateway.cli.output import note, progress_bars, result
from gateway.data_folder import DEFAULT_PATH, DataFolder
from gateway.errors import CommandError
from gateway.maintenance.check import Finding, Verdict, check_sites, count_objects
from gateway.maintenance.copy import Report, copy_store
from gateway.maintenance.heads import Obstacle
from gateway.server.limits import raise_descriptor_limit
from gateway.storage import open_store
from gateway.storage.store import Store
from signer.keys import AREAS

_PLACE = "s3://bucket/prefix, or a data folder."


def check(
    store: Annotated[
        str | None, typer.Argument(help=_PLACE, envvar="SITEGATE_STORE", show_default="--data")
    ] = None,
    data: Data = DEFAULT_PATH,
) -> None:
    """Verify that every head parses and every live artifact is whole."""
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
                return await copy_store(origin, destination, prune=prune, progress=progress)

    raise_descriptor_limit()  # each large record that has changed waits in an open file
    report = asyncio.run(work())
    for key, obstacle in sorted(report.held_back.items()):
        result(f"{key}: not copied: {obstacle.value}")
    result(
        f"Copied {report.copied:,}, already there {report.present:,}, removed {report.removed:,}"
    )
    if report.surplus:
        advice = "it is in use, so deleted tokens stay too" if report.in_use else "see --prune"
        note(f"Only in the target: {report.surplus:,} ({advice})")
    if set(report.held_back.values()) - {Obstacle.NEWER, Obstacle.IN_USE}:
        raise CommandError("some sites or objects could not be copied")


@asynccontextmanager
async def _open_source(place: str) -> AsyncIterator[Store]:
    """A mistyped place must not pass for a store with nothing wrong and nothing to copy."""
    if "://" not in place and not (DataFolder(Path(place)).store / "store.db").is_file():
        raise CommandError(f"{place} is not a data folder with a store in it")
    async with _open(place, writing=False) as store:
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
        async with open_store(None, data.store) as store:
            yield store
