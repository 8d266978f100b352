"""Times publishing to a fresh server on the embedded store, and prints a Markdown table.

A time is that of the whole `sitegate publish` command, Python's start included, unless its row
names a request.
"""

import argparse
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from gateway.site.records import new_operation

SITEGATE = Path(sys.executable).with_name("sitegate")
MANUAL = Path("/usr/share/doc/python3.11/html")  # Debian's python3.11-doc

Sample = tuple[float, str]  # seconds, and how many files were uploaded


@contextmanager
def server(home: Path) -> Iterator[None]:
    command = [SITEGATE, "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=home, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            if not any("Listening" in line for line in process.stderr):
                sys.exit("the server did not start")
            yield
        finally:
            process.terminate()


def publish(folder: Path, *options: str) -> Sample:
    start = time.perf_counter()
    command = [SITEGATE, "publish", folder, *options]
    done = subprocess.run(command, cwd=folder.parent, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if not (uploaded := re.search(r"uploaded: (.*)\)", done.stderr)):
        sys.exit(done.stderr)
    return seconds, uploaded[1]


def timed_request(home: Path, method: str, route: str, revision: int, **members: object) -> float:
    url, token = ((home / ".sitegate" / name).read_text().strip() for name in ("url", "token"))
    reply = httpx.request(
        method,
        f"{url}/api/v1/sites/{route}",
        json={"operation": new_operation(revision).model_dump(), **members},
        headers={"authorization": f"Bearer {token}"},
        timeout=180,
    )
    return reply.raise_for_status().elapsed.total_seconds()


def put_files(vault: Path) -> Sample:
    files = {note.name: note.read_text() for note in vault.iterdir()}
    seconds = timed_request(vault.parent, "PUT", vault.name, 0, files=files)
    return seconds, f"{len(files)} of {len(files)}"


def roll_back(folder: Path) -> Sample:
    """From a second version, so that the head has other files to leave."""
    timed_request(folder.parent, "PUT", folder.name, 1, files={"index.md": "# Oops"})
    return timed_request(folder.parent, "POST", f"{folder.name}/versions/1/restore", 2), "none"


def add_snippet(folder: Path, revision: int) -> Sample:
    snippets = [{"id": "a", "slot": "head", "code": "window.seen = true;", "enabled": True}]
    route = f"{folder.name}/content"
    return timed_request(folder.parent, "PUT", route, revision, codeSnippets=snippets), "none"


def write_files(folder: Path, count: int) -> Path:
    draw = random.Random(count)
    for number in range(count):
        file = folder / str(number // 100) / f"{number}.html"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(draw.randbytes(1024).hex())
    (folder / "0/0.html").rename(folder / "index.html")
    return folder


def write_vault(folder: Path, count: int) -> Path:
    draw = random.Random(count)
    words = [draw.randbytes(3).hex() for _ in range(5000)]
    folder.mkdir()
    for number in range(count):
        sections = (
            f"## Part {part}\n\n{' '.join(draw.choices(words, k=70))} [[{draw.randrange(count)}]]\n"
            for part in range(4)
        )
        front = f"---\ntitle: Note {number}\ntags: [t{number % 10}]\n---\n"
        (folder / f"{number}.md").write_text(front + "\n".join(sections))
    return folder


def add_rich_syntax(vault: Path) -> Path:
    """Gives every note a callout, an embed, a picture, a formula, code, HTML, a tag and a URL."""
    notes = sorted(vault.glob("*.md"))
    for number, note in enumerate(notes):
        with note.open("a") as file:
            file.write(
                f"\n> [!tip]- Tip {number}\n> ==Marked== <kbd>K</kbd> #tag{number % 9}\n\n"
                f"![[{(number + 1) % len(notes)}#Part 2]]\n\n"
                f"![[picture.svg]] $x_{{{number}}} = \\frac{{a}}{{b}}$ https://example.org/\n\n"
                f"```python\ndef square(x):\n    return x * x + {number}\n```\n"
            )
    (vault / "picture.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    return vault


def one_run(home: Path) -> Iterator[tuple[str, Sample]]:
    manual = Path(shutil.copytree(MANUAL, home / "manual"))
    yield "The Python manual, first time", publish(manual)
    with (manual / "index.html").open("a") as page:
        page.write("<!-- changed -->")
    yield "The Python manual, one file changed", publish(manual)
    yield "The Python manual, a snippet added, one PUT", add_snippet(manual, 2)
    for count in (10, 1000, 10_000):
        folder = write_files(home / f"files-{count}", count)
        yield f"{count:,} files of 2 KiB", publish(folder)
        yield f"Rollback to {count:,} files, one POST", roll_back(folder)
    yield "A vault of 256 notes of 2 KiB, one PUT", put_files(write_vault(home / "inline", 256))
    for count in (256, 257):  # the first is the most that goes in one request
        vault = write_vault(home / f"notes-{count}", count)
        yield f"A vault of {count:,} notes of 2 KiB", publish(vault, "--markdown")
    rich = add_rich_syntax(write_vault(home / "rich", 256))
    yield "A vault of 256 notes with all the syntax", publish(rich, "--markdown")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    samples: dict[str, list[Sample]] = {}
    for _ in range(parser.parse_args().runs):
        with tempfile.TemporaryDirectory() as home, server(Path(home)):
            for case, sample in one_run(Path(home)):
                print(f"{case}: {sample[0]:.2f} s", file=sys.stderr)
                samples.setdefault(case, []).append(sample)
    print("| Publication | Files uploaded | Median | Range |\n|---|---|---|---|")
    for case, runs in samples.items():
        times = [seconds for seconds, _ in runs]
        spread = f"{min(times):.3f} to {max(times):.3f} s"
        print(f"| {case} | {runs[-1][1]} | {statistics.median(times):.3f} s | {spread} |")


if __name__ == "__main__":
    main()
