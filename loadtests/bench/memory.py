"""A worker's peak memory under the loads that are meant to exhaust it."""

import asyncio
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import httpx

from gateway.api.routes.traffic import daily_totals
from gateway.publishing.signed import SignedRecords
from gateway.server.limits import raise_descriptor_limit
from loadtests.bench.content import COLD_PAGES, MANY_SITES, SITE, numbered_site, publish
from loadtests.bench.rates import cold_pages
from loadtests.bench.wrk import Load, Request
from loadtests.publishing import write_files
from tests.support.api import operation
from tests.support.floods import FLOODS, flood_files, flooding
from tests.support.processes import ServerProcess, sitegate

IDLE_MIB = 100
LOADED_MIB = IDLE_MIB + 256 + 100


def peaks(gateway: ServerProcess) -> Iterator[tuple[str, float, int]]:
    """The load, the peak so far in MiB, and its target. Each load comes on top of the last."""
    yield "Idle", gateway.peak_mib(), IDLE_MIB
    misses = _miss_a_million_paths, _miss_in_many_sites
    for load in (_fill_the_cache, _publish_the_largest, *misses, _upload, _send_unknown_members):
        load(gateway)
        yield str(load.__doc__), gateway.peak_mib(), LOADED_MIB
    raise_descriptor_limit()
    root = publish(gateway, flood_files())
    for name, requests in FLOODS.items():
        with flooding(gateway, requests(root)):
            # After this, only the clients still hold their files.
            _send(cold_pages(gateway.url), COLD_PAGES)
        yield name, gateway.peak_mib(), LOADED_MIB


def _fill_the_cache(gateway: ServerProcess) -> None:
    """A full cache"""
    _send(cold_pages(gateway.url), 2 * COLD_PAGES)


def _publish_the_largest(gateway: ServerProcess) -> None:
    """100,000 files published, and then one changed"""
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_files(Path(scratch, "largest"), 100_000)
        for text in ("first", "second"):
            (folder / "index.html").write_text(text)
            sitegate("publish", folder, "--data", gateway.data, timeout=300).check_returncode()


def _miss_a_million_paths(gateway: ServerProcess) -> None:
    """A million distinct missing paths"""
    paths = [Request(f"{SITE.path}missing/{number}/", status=404) for number in range(10**6)]
    _send(Load(gateway.url, paths), len(paths))


def _miss_in_many_sites(gateway: ServerProcess) -> None:
    """Another million over 10,000 sites, counted and written"""
    roots = [numbered_site(number).path for number in range(MANY_SITES)]
    paths = [Request(f"{roots[n % MANY_SITES]}missing/{n}/", status=404) for n in range(10**6)]
    _send(load := Load(gateway.url, paths), len(paths))

    async def counted() -> int:
        async with gateway.storage() as storage:
            totals = await daily_totals(SignedRecords(storage), (), 2)
        return sum(sum(site.not_found) for site in totals.sites if site.slug == "site")

    load.run(61)  # The worker writes once a minute.
    if (misses := asyncio.run(counted())) < 2 * len(paths):
        raise SystemExit(f"only {misses:,} misses were recorded")


def _send_unknown_members(gateway: ServerProcess) -> None:
    """A refused PUT of 480,000 unknown members"""
    files = {
        f"{number}.md": dict.fromkeys(map("{:x}".format, range(8000)), 0) for number in range(60)
    }
    reply = httpx.put(
        f"{gateway.url}/api/v1/sites/refused",
        json={"operation": operation(), "files": files},
        headers={"authorization": f"Bearer {gateway.token()}"},
        timeout=60,
    )
    if reply.status_code != 400:
        raise SystemExit(f"the PUT got {reply.status_code}")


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
            load.run(5)
    if load.sent < requests:
        raise SystemExit(f"only {load.sent:,} of {requests:,} requests were sent in time")
