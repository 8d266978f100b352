"""The files that every server serves, and a store that holds them."""

import asyncio
import hashlib
import pydoc_data.topics
import random
from pathlib import Path

from gateway.concurrency import for_each
from gateway.site.content_types import content_type_of
from gateway.site.keys import Address, artifact_prefix
from gateway.storage.embedded.store import EmbeddedStore
from loadtests.heads import head_record
from tests.support.processes import ServerProcess
from tests.support.sites import published
from tests.support.stores import put

PROSE = "".join(pydoc_data.topics.topics.values()).encode()
FILES = {
    "page.html": PROSE[:4096],
    "long.html": PROSE[: 40 * 1024],
    **dict.fromkeys(["asset.bin", "sent.bin"], random.Random(0).randbytes(2**20)),
}
RULES = {
    "_redirects": b"".join(b"/old/%d/* /new/%d/:splat\n" % (n, n) for n in range(10_000)),
    "_headers": b"".join(b"/new/%d/*\n  X-Section: %d\n" % (n, n) for n in range(200)),
}
SITE = Address("be0c0000", "site")
MANY_SITES = 10_000
COLD_PAGES = 40_000  # visited in a cycle, more than the default cache holds


def numbered_site(number: int) -> Address:
    return Address(f"{number:08}", "site")


def distinct_page(name: object) -> bytes:
    return f"<!-- {name} -->".encode().ljust(32) + FILES["page.html"][32:]


async def fill_store(folder: Path) -> None:
    """Straight into the store, since publishing is not what is being measured."""
    async with EmbeddedStore.open(folder) as store:

        async def add_site(address: Address, files: dict[str, bytes]) -> None:
            digest = hashlib.sha256(address.path.encode()).hexdigest()
            prefix = artifact_prefix(address.key8, digest)
            await for_each(
                files,
                lambda path: put(store, prefix + path, files[path], None, content_type_of(path)),
            )
            await put(store, address.head_key, head_record(address, digest))

        cold = {f"cold/{number}.html": distinct_page(number) for number in range(COLD_PAGES)}
        await add_site(SITE, FILES | cold)
        await put(store, "dev/page", FILES["page.html"])
        await for_each(
            map(numbered_site, range(MANY_SITES)),
            lambda address: add_site(address, {"page.html": distinct_page(address.key8)}),
        )


def publish(gateway: ServerProcess, files: dict[str, bytes]) -> str:
    """The root path of a new site with these files."""

    async def run() -> str:
        async with gateway.storage() as storage:
            return await published(storage, files)

    return asyncio.run(run())
