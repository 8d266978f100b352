"""A worker's peak memory under the loads that are meant to exhaust it."""

import asyncio
import random
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from gateway.public.files import MAX_BODY_BYTES
from loadtests.bench.content import COLD_PAGES, SITE, publish
from loadtests.bench.rates import cold_pages
from loadtests.bench.wrk import Load
from tests.support.processes import ServerProcess

IDLE_MIB = 100
LOADED_MIB = IDLE_MIB + 256 + 100


def peaks(gateway: ServerProcess) -> Iterator[tuple[str, float, int]]:
    """The load, the peak so far in MiB, and its target. Each load comes on top of the last."""
    yield "Idle", _peak(gateway), IDLE_MIB
    for load in (_fill_the_cache, _miss_a_million_paths, _never_read, _upload):
        load(gateway)
        yield str(load.__doc__), _peak(gateway), LOADED_MIB


def _fill_the_cache(gateway: ServerProcess) -> None:
    """A full cache"""
    _send(cold_pages(gateway), 2 * COLD_PAGES)


def _miss_a_million_paths(gateway: ServerProcess) -> None:
    """A million distinct missing paths"""
    paths = [f"{SITE.path}missing/{number}/" for number in range(10**6)]
    _send(Load(gateway.url, paths, misses=True), len(paths))


def _never_read(gateway: ServerProcess) -> None:
    """60 readers that never read"""
    sizes = [MAX_BODY_BYTES] * 50 + [16 * 2**20] * 10  # the largest held, and streamed ones
    files = {f"{n}.bin": random.Random(n).randbytes(size) for n, size in enumerate(sizes)}
    root = publish(gateway, files)
    with ExitStack() as readers:
        for name in files:
            reader = readers.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
            reader.sendall(f"GET {root}{name} HTTP/1.1\r\nhost: bench\r\n\r\n".encode() * 1000)
        time.sleep(2)
        _send(cold_pages(gateway), COLD_PAGES)  # so that only the readers still hold their files


def _upload(gateway: ServerProcess) -> None:
    """16 uploads of 64 MiB at once"""
    block = random.Random(0).randbytes(64 * 2**20)

    async def upload() -> None:
        async with gateway.storage() as storage:
            await asyncio.gather(*(storage.put(f"dev/large{n}", block) for n in range(16)))

    asyncio.run(upload())


def _send(load: Load, requests: int) -> None:
    for _ in range(100):
        if load.sent < requests:
            load.rate(5)
    if load.sent < requests:
        raise SystemExit(f"only {load.sent:,} of {requests:,} requests were sent in time")


def _peak(gateway: ServerProcess) -> float:
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024
