"""Results go to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gateway.concurrency import Advance, Progress, silently

SHORT_DIGITS = 12  # A table shows this much of a commit or of a digest.


def result(text: str) -> None:
    print(printable_lines(text), flush=True)


def report(value: object, as_json: bool, text: str) -> None:
    result(json.dumps(value) if as_json else text)


def note(text: str) -> None:
    print(printable_lines(text), file=sys.stderr, flush=True)


def printable(value: object) -> str:
    """Others' text, with nothing that a terminal would act on."""
    if (text := str(value)).isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def printable_lines(text: str) -> str:
    """The same for a whole message, which keeps its line breaks and tabs."""
    return re.sub(r"[^\n\t]+", lambda part: printable(part[0]), text)


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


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
                """Telling the display of every small file would take as long as hashing it."""
                nonlocal held_back, total
                held_back += done
                if held_back * 200 >= total:
                    display.advance(task, held_back)
                    total, held_back = total - held_back, 0

            return advance

        yield start


def note_issues(quality: dict[str, Any] | None) -> None:
    for issue in quality["issues"] if quality else ():
        note(printable(f"{issue['severity']}: {issue['title']}. {issue['detail']}"))
    if quality and quality["omittedIssues"]:
        note(f"and {quality['omittedIssues']:,d} more")
