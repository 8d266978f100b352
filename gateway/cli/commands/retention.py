"""`sitegate retention` and `purge`."""

import base64
import codecs
import sys
from collections.abc import Sequence
from typing import BinaryIO

import click

from gateway.cli.help import command
from gateway.cli.options import (
    argument,
    confirm,
    flag,
    json_flag,
    option,
    site_argument,
    with_client,
    yes_flag,
)
from gateway.client.output import note, policy_text, printable, report
from gateway.client.remote import Client, Json, given, settled_by_rerun
from gateway.errors import CommandError
from gateway.site.contract import MAX_NEEDLE_BYTES, MIN_NEEDLE_BYTES


@command()
@site_argument
@option("--last N", "Keep the newest N versions.", type=click.IntRange(1))
@option("--days D", "Keep what was live in the last D days.", type=click.IntRange(1))
@flag("--all", "Keep every version.", name="keep_all")
@json_flag
@with_client
def retention(
    client: Client, slug: str, last: int | None, days: int | None, keep_all: bool, as_json: bool
) -> None:
    """Show or set which versions are kept.

    Options replace the whole policy, and a version stays if either rule keeps it. The next `gc`,
    which the server runs daily, removes the others for good.

    sitegate retention docs --last 20 --days 90
    """
    path, rules = f"/sites/{slug}/retention", given(last=last, days=days)
    if keep_all and rules:
        raise CommandError("--all cannot be combined with --last or --days")
    policy = client.call("PUT", path, json=rules) if keep_all or rules else client.call("GET", path)
    if not policy["live"]:
        note(f"Nothing is live at {slug!r}. The policy holds for whatever is published there.")
    report(policy, as_json, f"Versions kept: {policy_text(policy)}")


@command()
@site_argument
@argument("versions", "Numbers or ids.", nargs=-1, metavar="VERSION")
@option(
    "--containing FILE", "Erase all that has this file's bytes; - is stdin.", type=click.File("rb")
)
@yes_flag
@json_flag
@with_client
def purge(
    client: Client,
    slug: str,
    versions: Sequence[str],
    containing: BinaryIO | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Erase versions for good, as after a leaked secret.

    The live version cannot be erased, so first publish another or roll back. It warns of other
    versions that have the same files, and asks.

    sitegate purge docs 14 15
    sitegate purge docs --containing secret.txt
    """
    if bool(versions) == bool(containing):
        raise CommandError("give either the versions to erase, or --containing FILE")
    wanted = {"containing": _needle_in(containing)} if containing else {"versions": versions}

    def ask(*, dry_run: bool) -> Json:
        return client.call("POST", f"/sites/{slug}/purge", json=wanted | {"dryRun": dry_run})

    told: list[str] = []
    if not yes:
        rehearsed = ask(dry_run=True)["report"]
        _tell(rehearsed, told)
        if not sys.stdin.isatty():
            raise CommandError("a purge cannot be undone: add --yes")
        names = ", ".join(versions or [each["name"] for each in rehearsed["found"]])
        confirm(f"Erase {printable(names) or 'what is left over'} of {slug} for good?")
    with settled_by_rerun("the purge"):
        reply = ask(dry_run=False)
    outcome = reply["report"]
    _tell(outcome, told)
    if containing:
        verdict = "" if outcome["found"] else "No kept version or preview has those bytes. "
        note(f"{verdict}Compressed files, such as archives and PDFs, were not opened.")
    removed, erased = outcome["removedBytes"], outcome["erasedBytes"]
    report(reply, as_json, f"Removed {removed:,d} bytes, and zeroed {erased:,d} in shared packs")
    if outcome["problems"]:
        raise CommandError("the purge is unfinished: deal with what is named, and run it again")


def _needle_in(file: BinaryIO) -> Json:
    """Reads the bytes to search for, without an editor's byte order mark and final line break."""
    needle = file.read(2 * MAX_NEEDLE_BYTES).removeprefix(codecs.BOM_UTF8)
    needle = needle.removesuffix(b"\n").removesuffix(b"\r")
    if not MIN_NEEDLE_BYTES <= len(needle) <= MAX_NEEDLE_BYTES:
        raise CommandError(f"--containing takes {MIN_NEEDLE_BYTES} to {MAX_NEEDLE_BYTES:,} bytes")
    return {"base64": base64.b64encode(needle).decode()}


def _tell(outcome: Json, told: list[str]) -> None:
    """Prints what a report says, apart from what has been `told` already."""
    lines = [f"{each['name']} has them, in {_paths_of(each)}" for each in outcome["found"]]
    lines += [f"warning: {_warning(each)}" for each in outcome["holders"]]
    lines += [
        f"warning: the files of {name} cannot be read, so they were not compared with the other "
        "versions. --containing searches for the secret itself"
        for name in outcome["notCompared"]
        if not any(problem.startswith(f"{name} ") for problem in outcome["problems"])
    ]
    for line in (each for each in (*lines, *outcome["problems"]) if each not in told):
        note(printable(line))
        told.append(line)


def _paths_of(holder: Json) -> str:
    more = holder["morePaths"]
    return ", ".join(holder["paths"]) + (f" and {more:,d} more" if more else "")


def _warning(holder: Json) -> str:
    name, files = holder["name"], _paths_of(holder)
    if holder["isLive"]:
        return (
            f"the live {name} still serves {files}: "
            f"publish without --keep-assets, and then purge {name} too"
        )
    return f"{name} still has {files}" if files else f"{name} may still have these files"
