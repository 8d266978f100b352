"""Results go to standard output, and everything else to standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from gateway.publishing.progress import Advance, Progress


def result(text: str) -> None:
    print(text, flush=True)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    columns = ("{task.description:9}", bars.BarColumn(), bars.DownloadColumn())
    console = Console(stderr=True)
    with bars.Progress(
        *columns, bars.TimeElapsedColumn(), console=console, redirect_stdout=False
    ) as display:

        def start(stage: str, total: int) -> Advance:
            task = display.add_task(stage, total=total, visible=total > 0)
            return lambda done: display.advance(task, done)

        yield start
