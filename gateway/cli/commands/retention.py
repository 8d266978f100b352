"""`sitegate retention` and `purge`."""

import base64
import codecs
import sys
from collections.abc import Sequence
from typing import BinaryIO

from click import File, IntRange

from gateway.cli.declare import argument, built_by, command, option
from gateway.cli.options import JSON, REMOTE, SITE, YES, confirm
from gateway.client.output import note, policy_text, printable, report
from gateway.client.remote import Json, Remote, given, settled_by_rerun
from gateway.errors import CommandError
from gateway.site.contract import MAX_NEEDLE_BYTES, MIN_NEEDLE_BYTES


@command()
async def retention(
    slug: str = SITE,
    last: int | None = option("--last N", "Keep the newest N versions.", type=IntRange(1)),
    days: int | None = option(
        "--days D", "Keep what was live in the last D days.", type=IntRange(1)
    ),
    keep_all: bool = option("--all", "Keep every version."),
    as_json: bool = JSON,
    remote: Remote = REMOTE,
) -> None:
    """Show or set which versions are kept.

    Options replace the whole policy, and a version stays if either rule keeps it. The next `gc`,
    which the server runs daily, removes the others for good.

    sitegate retention docs --last 20 --days 90
    """
    path, rules = f"/sites/{slug}/retention", given(last=last, days=days)
    if keep_all and rules:
        raise CommandError("--all cannot be combined with --last or --days")
    is_change = keep_all or rules
    policy = await (remote.call("PUT", path, json=rules) if is_change else remote.call("GET", path))
    if not policy["live"]:
        note(f"Nothing is live at {slug!r}. The policy holds for whatever is published there.")
    report(policy, as_json, f"Versions kept: {policy_text(policy)}")


def _needle_in(file: BinaryIO | None) -> Json | None:
    """Reads the bytes to search for, without an editor's byte order mark and final line break."""
    if file is None:
        return None
    needle = file.read(2 * MAX_NEEDLE_BYTES).removeprefix(codecs.BOM_UTF8)
    needle = needle.removesuffix(b"\n").removesuffix(b"\r")
    if not MIN_NEEDLE_BYTES <= len(needle) <= MAX_NEEDLE_BYTES:
        raise CommandError(f"--containing takes {MIN_NEEDLE_BYTES} to {MAX_NEEDLE_BYTES:,} bytes")
    return {"base64": base64.b64encode(needle).decode()}


@command()
async def purge(
    slug: str = SITE,
    versions: Sequence[str] = argument("VERSION", "Numbers or ids.", nargs=-1),
    containing: Json | None = built_by(
        _needle_in,
        file=option("--containing FILE", "Erase all with its bytes; - is stdin.", type=File("rb")),
    ),
    yes: bool = YES,
    as_json: bool = JSON,
    remote: Remote = REMOTE,
) -> None:
    """Erase versions for good, as after a leaked secret.

    The live version cannot be erased, so first publish another or roll back. It warns of other
    versions that have the same files, and asks.

    sitegate purge docs 14 15
    sitegate purge docs --containing secret.txt
    """
    if bool(versions) == bool(containing):
        raise CommandError("give either the versions to erase, or --containing FILE")
    wanted = {"containing": containing} if containing else {"versions": versions}
    route, told = f"/sites/{slug}/purge", list[str]()
    if not yes:
        rehearsed = (await remote.call("POST", route, json=wanted | {"dryRun": True}))["report"]
        _tell(rehearsed, told)
        if not sys.stdin.isatty():
            raise CommandError("a purge cannot be undone: add --yes")
        names = ", ".join(versions or [each["name"] for each in rehearsed["found"]])
        confirm(f"Erase {printable(names) or 'what is left over'} of {slug} for good?")
    with settled_by_rerun("the purge"):
        reply = await remote.call("POST", route, json=wanted | {"dryRun": False})
    outcome = reply["report"]
    _tell(outcome, told)
    if containing:
        verdict = "" if outcome["found"] else "No kept version or preview has those bytes. "
        note(f"{verdict}Compressed files, such as archives and PDFs, were not opened.")
    else:
        note("Whatever the live version also has stays. --containing searches for a secret itself.")
    removed, erased = outcome["removedBytes"], outcome["erasedBytes"]
    report(reply, as_json, f"Removed {removed:,d} bytes, and zeroed {erased:,d} in shared packs")
    if outcome["problems"]:
        raise CommandError("the purge is unfinished: deal with what is named, and run it again")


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
