"""Results go to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from gateway.concurrency import Advance, Progress, silently
from gateway.site.artifact import Artifact

SHORT_DIGITS = 12  # as much of a commit or a digest as a table shows
A_MINUTE = "Browsers may take a minute to follow."


def result(text: str) -> None:
    print(printable_lines(text), flush=True)


def report(value: object, as_json: bool, text: str) -> None:
    result(json.dumps(value) if as_json else text)


def note(text: str) -> None:
    print(printable_lines(text), file=sys.stderr, flush=True)


def printable(value: object) -> str:
    """Returns others' text with nothing in it that a terminal would act on."""
    if (text := str(value)).isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def printable_lines(text: str) -> str:
    """Makes a whole message printable, and keeps its line breaks and tabs."""
    return re.sub(r"[^\n\t]+", lambda part: printable(part[0]), text)


def moment(timestamp: str | None) -> str:
    """Returns a time from the API in the local zone, to the minute."""
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M}" if timestamp else ""


def author(by: dict[str, Any] | None) -> str:
    return (by["label"] or by["id"] or "") if by else ""


def policy_text(policy: dict[str, Any] | None) -> str:
    """Says which versions a retention policy keeps."""
    rules = {"last": "the last {:,d}", "days": "those that were live in the last {:,d} days"}
    kept = (text.format(policy[name]) for name, text in rules.items() if policy and policy[name])
    return ", and ".join(kept) or "all"


def what_changed(event: dict[str, Any]) -> str:
    """Says what an event of the activity did."""
    it, made = event["details"], f"version {event['revision']}"
    match event["action"]:
        case "publish" | "patch":
            return f"Published {made}" + (f": {it['label']}" if "label" in it else "")
        case "rollback":
            old = f" version {it['restores']}" if "restores" in it else ""
            return f"Restored{old} as {made}"
        case "promote":
            return f"Promoted {it['promotes']} as {made}"
        case "delete":
            return "Deleted the site"
        case "preview":
            return f"{'Ended' if it.get('ended') else 'Published'} the preview {it['name']}"
        case "protect":
            return f"{'Set' if it['protected'] else 'Removed'} the password"
        case "domain":
            return f"Added {it['added']}" if "added" in it else f"Removed {it['removed']}"
        case "retention":
            return f"Chose to keep {policy_text(it)}"
        case "purge":
            names = [*map("version {}".format, it["versions"]), *it["previews"]]
            return f"Purged {', '.join(names) or 'what was left over'}"
        case "member":
            return f"{'Revoked' if it.get('revoked') else 'Added'} {it['label']} ({it['id']})"
    return str(it.get("reason", ""))


def size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def totals(files: Artifact) -> str:
    return f"(files: {len(files.files):,}, bytes: {files.size:,})"


def table(rows: Sequence[Sequence[object]]) -> str:
    """Returns the rows in columns, without any column that is empty below its heading."""
    cells = (["" if cell is None else printable(cell) for cell in row] for row in rows)
    columns = zip(*cells, strict=True)
    shown = [column for column in columns if any(column[1:] or column)]
    widths = [max(map(len, column)) for column in shown]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in zip(*shown, strict=True))
    return "\n".join(map(str.rstrip, lines))


@contextmanager
def progress_bars(*, of_bytes: bool = True) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield silently
        return
    from rich import progress as bars
    from rich.console import Console

    amount = bars.DownloadColumn() if of_bytes else bars.MofNCompleteColumn()
    columns = ("{task.description:16}", bars.BarColumn(), amount)
    console = Console(stderr=True)
    with bars.Progress(
        *columns, bars.TimeElapsedColumn(), console=console, redirect_stdout=False
    ) as display:

        def start(stage: str, total: int) -> Advance:
            task = display.add_task(stage, total=total, visible=total > 0)
            held_back = 0

            def advance(done: int) -> None:
                """Moves the bar in steps, since a move costs as much as a small file's hash."""
                nonlocal held_back, total
                held_back += done
                if held_back * 200 >= total:
                    display.advance(task, held_back)
                    total, held_back = total - held_back, 0

            return advance

        yield start


def working_address(addresses: dict[str, Any], *, with_other: bool = False) -> str:
    """Returns the address to give out, and notes any warning about it, or else the other one."""
    working, own = addresses["workingUrl"], addresses["ownUrl"]
    if warning := addresses["addressWarning"]:
        note(printable(f"warning: {warning}"))
    elif with_other and working != addresses["url"]:
        note(
            printable(f"Its links start with /, so use its own origin, and not {addresses['url']}")
        )
    elif with_other and own:
        note(printable(f"Its own origin: {own}"))
    return printable(working)


def report_release(reply: dict[str, Any], as_json: bool, outcome: str) -> None:
    """Reports a change to the live site, with the address at which to see it."""
    note(f"{outcome}. {A_MINUTE}")
    report(reply, as_json, working_address(reply["version"]))


def note_issues(quality: dict[str, Any] | None) -> None:
    for issue in quality["issues"] if quality else ():
        note(printable(f"{issue['severity']}: {issue['title']}. {issue['detail']}"))
    if quality and quality["omittedIssues"]:
        note(f"and {quality['omittedIssues']:,d} more")
