"""Whole commands on MinIO, beside `rclone sync` on the same server."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median

from loadtests.publishing import MANUAL, write_files, write_vault
from tests.support.minio import ACCESS_KEY, BUCKET, SECRET_KEY, minio_port, minio_settings
from tests.support.processes import SITEGATE, ServerProcess
from tests.support.stores import query

_RCLONE = ["rclone", "sync", "--checksum", "--fast-list", "--transfers", "32", "--config", ""]
_REQUEST = re.compile(rb"([A-Z]{3,6}) /\S* HTTP/1.1\r\n")
# A child's peak starts at its parent's size, so a small process has to start the command.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def against_rclone(scratch: Path, rounds: int, builds: list[Path]) -> Iterator[tuple[str, ...]]:
    """`builds` may be a site of one's own, before and after an edit."""

    def before_and_after(folder: Path) -> list[Path]:
        edited = Path(shutil.copytree(folder, folder.with_suffix(".edited")))
        with min(edited.rglob("*.html")).open("a") as page:
            page.write("<!-- changed -->")
        return [folder, edited]

    sites = {"The given site": builds} if builds else {}
    sites["10,000 files of 2 KiB"] = before_and_after(write_files(scratch / "files", 10_000))
    sites["The Python manual"] = before_and_after(Path(shutil.copytree(MANUAL, scratch / "manual")))
    for delay in (0, 0.04):
        with _delayed(minio_port(), delay) as port, _server(scratch, port) as (server, _):
            for name, folders in sites.items():
                times = defaultdict(list)
                for _ in range(rounds):
                    slug = uuid.uuid4().hex
                    for stage, folder in zip(("first", "one edit"), folders, strict=True):
                        _settle(folder)
                        ours = _timed(server, "publish", folder, "--slug", slug)
                        _settle(folder)
                        times[stage].append((ours, _rclone(folder, slug, port)))
                for stage, pairs in times.items():
                    ours, theirs = map(median, zip(*pairs, strict=True))
                    ratios = [theirs / ours for ours, theirs in pairs]
                    yield (
                        f"{name}, {stage}{', 40 ms away' if delay else ''}",
                        f"Sitegate {ours:.2f}, rclone {theirs:.2f}",
                        f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})",
                    )


def notes(scratch: Path, rounds: int) -> tuple[float, float]:
    """The seconds of a first publication of 5,000 notes, and of one with a note changed."""
    vault, pairs = write_vault(scratch / "vault", 5000), []
    for _ in range(rounds):
        with _server(scratch, None) as (server, _):
            first = _timed(server, "publish", vault, "--markdown")
            with (vault / "0.md").open("a") as note:
                note.write("\nOne more line.\n")
            pairs.append((first, _timed(server, "publish", vault, "--markdown")))
    first, again = map(median, zip(*pairs, strict=True))
    return first, again


def requests_of_a_deploy(scratch: Path) -> Iterator[tuple[str, ...]]:
    """Counts requests to the bucket. It is far away, so that no work looks like a round trip."""
    folder, sent, delay = write_files(scratch / "counted", 10_000), [], 0.5
    with _delayed(minio_port(), delay, sent) as port, _server(scratch, port) as (server, _):
        for stage in ("first publication", "one file changed"):
            (folder / "index.html").write_text(stage)
            sent.clear()
            _timed(server, "publish", folder)
            in_a_row, answered_at = 0, 0.0
            for at, _ in sent:
                if at >= answered_at:
                    in_a_row, answered_at = in_a_row + 1, at + delay
            writes = sum(method == b"PUT" for _, method in sent)
            yield f"10,000 files, {stage}", str(in_a_row), str(len(sent) - writes), str(writes)


def purge_by_content(scratch: Path) -> Iterator[tuple[str, ...]]:
    """Searches 1 GiB of history for a secret that one of its sixteen versions has."""
    (needle := scratch / "needle").write_text(uuid.uuid4().hex)
    for name, port in {"embedded": None, "MinIO": minio_port()}.items():
        (folder := scratch / f"history-{name}").mkdir()
        with _server(scratch, port) as (server, _):
            for version in range(16):
                for number in range(1024):
                    (folder / f"{number}.js").write_bytes(os.urandom(2**16))
                (folder / "index.html").write_text(needle.read_text() * (version == 3))
                _timed(server, "publish", folder, "--slug", "site")
            seconds = _timed(server, "purge", "site", "--containing", needle, "--yes")
            yield name, f"{seconds:.1f} s", f"{server.peak_mib():.0f} MiB"


def upkeep(scratch: Path) -> Iterator[tuple[str, ...]]:
    """The seconds of each command, by store, at two sizes ten times apart."""
    rows = defaultdict(list)
    for port in (None, minio_port()):
        for count in (1000, 10_000):
            home = scratch / uuid.uuid4().hex
            folder, vault = (
                write_files(home / "site", count),
                write_vault(home / "notes", count // 4),
            )
            changed = Path(shutil.copytree(folder, home / "changed"))
            (changed / "new.html").write_text("<!-- new -->")
            preview = ["publish", changed, "--slug", "site", "--preview", "next"]
            with _server(home, port) as (server, store):
                commands = {
                    "`publish`": ["publish", folder],
                    "`publish --fresh`": ["publish", folder, "--fresh"],
                    "`rollback`": ["rollback", "site", "1"],
                    "`publish --preview`, one new file": preview,
                    "`diff`": ["diff", "site", "next"],
                    "`promote`": ["promote", "site", "next"],
                    "`pull`": ["pull", "site", home / "pulled"],
                    "`publish --markdown`, a quarter as many notes": [
                        "publish",
                        vault,
                        "--markdown",
                    ],
                    "`check`": ["check", store],
                    "`copy` to a folder": ["copy", store, home / "backup"],
                    "`retention --last 1`": ["retention", "site", "--last", 1],
                    "`gc`": ["gc", store, "--grace", 0],
                }
                for name, command in commands.items():
                    rows[name].append(f"{_timed(server, *command):.2f}")
    for name, seconds in rows.items():
        yield name, *seconds


def largest(scratch: Path) -> Iterator[tuple[str, ...]]:
    """The time, memory and space of the largest sites, on the embedded store."""
    (video := scratch / "video").mkdir()
    (video / "index.html").write_text("<video src=clip.mp4></video>")
    with (video / "clip.mp4").open("wb") as clip:
        clip.writelines(os.urandom(2**20) for _ in range(1024))
    many = write_files(scratch / "many", 100_000)
    for name, folder in {"One file of 1 GiB": video, "100,000 files of 2 KiB": many}.items():
        with _server(scratch, None) as (server, _):
            for stage in ("first publication", "one small file changed"):
                (folder / "index.html").write_text(stage)
                before, start = _bytes_in(server), time.perf_counter()
                command = [sys.executable, "-c", _PEAK, SITEGATE, "publish", folder]
                peak = subprocess.check_output([*command, "--data", server.data])
                yield (
                    f"{name}, {stage}",
                    f"{time.perf_counter() - start:.1f} s",
                    f"{int(peak) / 1024:.0f} MiB",
                    f"{server.peak_mib():.0f} MiB",
                    f"{(_bytes_in(server) - before) / 2**20:,.2f} MiB",
                )


def _bytes_in(server: ServerProcess) -> int:
    return query(server.data / "store", "SELECT coalesce(sum(size), 0) FROM objects")[0][0]


@contextmanager
def _server(home: Path, port: int | None) -> Iterator[tuple[ServerProcess, str]]:
    """Without a port, the store is embedded."""
    data = home / uuid.uuid4().hex
    store = f"s3://{BUCKET}/{data.name}" if port else str(data)
    options = ["--store", store] if port else []
    with closing(ServerProcess(data, *options, env=minio_settings(port))) as server:
        yield server.wait_until_listening(), store


def _settle(folder: Path) -> None:
    """Each tool starts as after a build: with the files in memory, and the disk idle.

    rclone tells the system to forget the files that it has read, which would slow the next tool.
    """
    os.sync()
    for file in filter(Path.is_file, folder.rglob("*")):
        file.read_bytes()


def _timed(server: ServerProcess, *arguments: object) -> float:
    return _run([SITEGATE, *arguments], minio_settings() | {"SITEGATE_DATA": str(server.data)})


def _rclone(folder: Path, prefix: str, port: int) -> float:
    remote = {
        "PROVIDER": "Minio",
        "ENDPOINT": f"http://127.0.0.1:{port}",
        "ACCESS_KEY_ID": ACCESS_KEY,
        "SECRET_ACCESS_KEY": SECRET_KEY,
        "NO_CHECK_BUCKET": "true",
    }
    env = {f"RCLONE_S3_{name}": value for name, value in remote.items()}
    return _run([*_RCLONE, folder, f":s3:{BUCKET}/{prefix}"], env)


def _run(command: list[object], env: dict[str, str]) -> float:
    start = time.perf_counter()
    done = subprocess.run(
        [*map(str, command)], env=os.environ | env, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start


@contextmanager
def _delayed(upstream: int, seconds: float, sent: list | None = None) -> Iterator[int]:
    """The port of a relay that adds `seconds` to each round trip, and leaves the bandwidth.

    It adds each request's time and method to `sent`.
    """
    if not seconds:
        yield upstream
        return
    runner = asyncio.Runner()
    loop = runner.get_loop()

    async def pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(2**20):
                if sent is not None and (request := _REQUEST.match(data)):
                    sent.append((time.monotonic(), request[1]))
                loop.call_later(seconds / 2, writer.write, data)
        loop.call_later(seconds / 2, writer.close)

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        replies, requests = await asyncio.open_connection("127.0.0.1", upstream)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(pipe(reader, requests), pipe(replies, writer))

    listener = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield listener.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        runner.close()
        listener.close()
