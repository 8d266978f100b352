"""The files that every server serves, and a store that holds them."""

import asyncio
import functools
import gzip
import pydoc_data.topics
import random
from pathlib import Path

from gateway.concurrency import for_each
from gateway.site.keys import Address
from gateway.storage.embedded.store import EmbeddedStore
from tests.support.processes import ServerProcess
from tests.support.sites import published, put_version, write_folder

PROSE = "".join(pydoc_data.topics.topics.values()).encode()
FILES = {
    "page.html": PROSE[:4096],
    "asset.bin": random.Random(0).randbytes(2**20),
}
RULES = {
    "_redirects": b"".join(b"/old/%d/* /new/%d/:splat\n" % (n, n) for n in range(10_000)),
    "_headers": b"".join(b"/new/%d/*\n  X-Section: %d\n" % (n, n) for n in range(200)),
}
SITE = Address("be0c0000", "site")
MANY_SITES = 10_000
COLD_PAGES = 40_000  # They are visited in a cycle, and are more than the default cache holds.

MANUAL_SITE = Address("be0c0000", "manual")
CLIP = "clip.mp4"
MOVED = {f"lib/module-{number}.html": "library/index.html" for number in range(200)}

_MANUAL_FOLDER = Path("/usr/share/doc/python3.11/html")


@functools.cache
def manual() -> dict[str, bytes]:
    """Debian's build of the Python manual, with a video and some redirects added."""
    if not _MANUAL_FOLDER.is_dir():
        raise SystemExit("The benchmark needs Debian's python3.11-doc")
    paths = sorted(path for path in _MANUAL_FOLDER.rglob("*") if path.is_file())
    files = {str(path.relative_to(_MANUAL_FOLDER)): path.read_bytes() for path in paths}
    redirects = "".join(f"/{old} /{new}\n" for old, new in MOVED.items())
    return files | {CLIP: FILES["asset.bin"], "_redirects": redirects.encode()}


def numbered_site(number: int) -> Address:
    return Address(f"{number:08}", "site")


def distinct_page(name: object) -> bytes:
    return f"<!-- {name} -->".encode().ljust(32) + FILES["page.html"][32:]


def _cold_files() -> dict[str, bytes]:
    return {f"cold/{number}.html": distinct_page(number) for number in range(COLD_PAGES)}


def fill_folder(root: Path) -> None:
    """For the peers, each page of the manual also gets a copy that is compressed with `gzip -9`."""
    pages = {path: body for path, body in manual().items() if path.endswith(".html")}
    packed = {f"{path}.gz": gzip.compress(body, 9) for path, body in pages.items()}
    write_folder(root / MANUAL_SITE.path.strip("/"), manual() | packed)
    write_folder(root / SITE.path.strip("/"), FILES | _cold_files())


async def fill_store(folder: Path) -> None:
    """This writes straight into the store, since publishing is not what is being measured."""
    async with EmbeddedStore.open(folder) as store:
        await put_version(store, MANUAL_SITE, manual())
        await put_version(store, SITE, FILES | _cold_files())
        await for_each(
            map(numbered_site, range(MANY_SITES)),
            lambda address: put_version(store, address, {"page.html": distinct_page(address.key8)}),
        )


def publish(gateway: ServerProcess, files: dict[str, bytes]) -> str:
    """The root path of a new site with these files."""

    async def run() -> str:
        async with gateway.storage() as storage:
            return await published(storage, files)

    return asyncio.run(run())
