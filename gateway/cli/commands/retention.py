"""`sitegate retention` and `purge`."""

import sys
from typing import Annotated

import typer

from gateway.cli.client.remote import Client, Json, given, settled_by_rerun
from gateway.cli.options import AsJson, Slug, with_client
from gateway.cli.output import note, printable, report
from gateway.errors import CommandError
from gateway.site.keys import check_slug


@with_client
def retention(
    client: Client,
    slug: Slug,
    last: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Keep the newest N versions.")
    ] = None,
    days: Annotated[
        int | None, typer.Option(min=1, metavar="D", help="Keep what was live in the last D days.")
    ] = None,
    keep_all: Annotated[bool, typer.Option("--all", help="Keep every version.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show or replace a site's policy. A version stays if either rule keeps it."""
    check_slug(slug)
    path, rules = f"/sites/{slug}/retention", given(last=last, days=days)
    if keep_all and rules:
        raise CommandError("--all cannot be combined with --last or --days")
    policy = client.call("PUT", path, json=rules) if keep_all or rules else client.call("GET", path)
    kept = [f"the last {policy['last']:,d}"] if policy["last"] else []
    kept += [f"those that were live in the last {policy['days']:,d} days"] if policy["days"] else []
    report(policy, as_json, f"Versions kept: {', and '.join(kept) or 'all'}")


@with_client
def purge(
    client: Client,
    slug: Slug,
    versions: Annotated[list[str], typer.Argument(metavar="VERSION...", help="Numbers or ids.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Erase versions for good, as when a secret was published by mistake."""
    check_slug(slug)

    def ask(*, dry_run: bool) -> Json:
        request = {"versions": versions, "dryRun": dry_run}
        return client.call("POST", f"/sites/{slug}/purge", json=request)

    # Once the files are erased they cannot be compared, so the holders are named beforehand.
    named = _note_holders(ask(dry_run=True)["report"], [])
    if not yes:
        if not sys.stdin.isatty():
            raise CommandError("a purge cannot be undone: add --yes")
        typer.confirm(f"Erase {', '.join(versions)} of {slug} for good?", abort=True, err=True)
    with settled_by_rerun("the purge"):
        reply = ask(dry_run=False)
    outcome = reply["report"]
    _note_holders(outcome, named)
    removed, erased = outcome["removedBytes"], outcome["erasedBytes"]
    report(reply, as_json, f"Removed {removed:,d} bytes, and zeroed {erased:,d} in shared packs")
    for problem in outcome["problems"]:
        note(printable(problem))
    if outcome["problems"]:
        raise CommandError("the purge is unfinished: run it again")


def _note_holders(outcome: Json, named: list[Json]) -> list[Json]:
    holders = [holder for holder in outcome["holders"] if holder not in named]
    for holder in holders:
        note(printable(f"warning: {_warning(holder)}"))
    return holders


def _warning(holder: Json) -> str:
    name, files = holder["name"], ", ".join(holder["paths"])
    if holder["morePaths"]:
        files += f" and {holder['morePaths']:,d} more"
    if holder["isLive"]:
        return (
            f"the live {name} still serves {files}: "
            f"publish without --keep-assets, and then purge {name} too"
        )
    return f"{name} still has {files}" if files else f"{name} may still have these files"
