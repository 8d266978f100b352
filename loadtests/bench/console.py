"""The inventory and the console's pages, with few and with many sites and versions."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

import httpx

from gateway.client.remote import Client
from gateway.concurrency import for_each
from gateway.publishing.access.tokens import Tokens, digest_of
from gateway.publishing.namespace import MAX_SLUGS
from gateway.site.keys import Address
from gateway.storage.embedded.store import EmbeddedStore
from gateway.versions.direct import StoreRecords
from loadtests.bench import servers
from tests.support.minio import BUCKET, minio_settings
from tests.support.processes import ServerProcess, sitegate
from tests.support.retention import keep
from tests.support.sites import OwnedSite, publish
from tests.support.traffic import record, view

SIZES = {"few": (200, 20), "many": (2000, 2000)}  # the sites, and the versions of the first


def timings(scratch: Path, rounds: int) -> Iterator[list[str]]:
    """Yields each work's median on the embedded store, and then on MinIO."""
    cells = defaultdict[str, list[str]](list)
    sites = {name: asyncio.run(fill(scratch / name / "store", *SIZES[name])) for name in SIZES}
    for on_minio in (False, True):
        for name, site in sites.items():
            data, bucket = scratch / name, f"s3://{BUCKET}/console-{name}"
            store, env = (["--store", bucket], minio_settings()) if on_minio else ([], None)
            if on_minio:
                sitegate("copy", data, bucket, env=env, timeout=1800).check_returncode()
            with servers.sitegate(data, *store, env=env):
                for work, action in _works(data, site, SIZES[name][0]):
                    cells[work].append(f"{median(_timed(action) for _ in range(rounds)):.2f}")
    for work, figures in cells.items():
        yield [work, *figures]


async def fill(path: Path, count: int, versions: int) -> Address:
    """Gives each site a ledger, as `gc` would, and 30 days of traffic. Returns the first."""
    async with EmbeddedStore.open(path) as store:
        records = StoreRecords(store)
        tokens = [await Tokens(records).mint(trusted=True) for _ in range(count // MAX_SLUGS)]
        owners = [digest_of(token) for token in tokens]
        sites = [
            OwnedSite(records, owners[number % len(owners)], f"site-{number}")
            for number in range(count)
        ]

        async def create(site: OwnedSite) -> None:
            await keep(site, last=versions)
            for number in range(versions if site is sites[0] else 1):
                await publish(site, {"index.html": b"<h1>%d</h1>" % number}, inline=True)

        await for_each(sites, create, len(owners))
        hits = [view(site.address, f"{number}/") for site in sites for number in range(10)]
        for days_ago in range(30):
            await record(store, hits, days_ago)
    return sites[0].address


def _works(data: Path, site: Address, count: int) -> Iterator[tuple[str, Callable[[], None]]]:
    async def inventory() -> None:
        async with Client(None, data).connect("") as remote:
            pages = remote.pages("/inventory", "after")
            assert sum([len(page["sites"]) async for page in pages]) == count

    with servers.on_core(servers.LOAD_CORE):
        console = ServerProcess(data, "--no-browser", verb="console")
    with closing(console), httpx.Client(base_url=console.site_url(), timeout=120) as http:

        def load(path: str, expected: str) -> None:
            text = http.get(path).raise_for_status().text
            assert expected in text
            assert "cannot be read" not in text

        listed = f"{count:,} sites"
        yield "The inventory of 200 or 2,000 sites", lambda: asyncio.run(inventory())
        yield "The console's first page", partial(load, "?fresh=1", listed)
        yield "The same, sorted", partial(load, "?sort=views", listed)
        yield "A site's page, with 20 or 2,000 versions", partial(load, f"{site}/", "Top pages")
        yield "Its versions", partial(load, f"{site}/versions", "Roll back")


def _timed(action: Callable[[], None]) -> float:
    started = time.monotonic()
    action()
    return time.monotonic() - started
