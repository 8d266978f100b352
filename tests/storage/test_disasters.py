"""Real processes killed in mid-write, and a disk that is really full."""

import asyncio
import itertools
import random
import subprocess

import httpx
import pytest

from gateway.errors import PublishError
from gateway.site.records import new_operation
from signer import ABSENT, Condition, OutcomeUnknown
from tests.support.needs import need
from tests.support.sites import new_site, publish

pytestmark = pytest.mark.anyio


def body_of(key):
    dice = random.Random(key)
    return dice.randbytes(dice.choice([10, 4096, 4096, 400_000]))


async def test_kill_9_loses_nothing_that_was_acknowledged(serve):
    dice, numbers, acknowledged, counted = random.Random(3), itertools.count(), set(), 0

    async def create(storage):
        while True:
            key = f"s/{next(numbers)}"
            await storage.put(key, body_of(key), condition=ABSENT)
            acknowledged.add(key)

    async def count(storage):
        nonlocal counted
        stored = await storage.get("sites/counter")
        value, identity = (int(stored.body), stored.identity) if stored else (0, None)
        assert value in (counted, counted + 1)
        for counted in itertools.count(value):
            written = await storage.put(
                "sites/counter", b"%d" % (counted + 1), condition=Condition(identity)
            )
            identity = written.identity

    for _ in range(5):
        server = serve("--workers", 2)
        async with server.storage() as storage:
            writers = [count(storage), *(create(storage) for _ in range(8))]
            writing = asyncio.gather(*writers, return_exceptions=True)
            await asyncio.sleep(dice.uniform(0.4, 0.7))
            server.kill()
            assert {type(end) for end in await writing} == {OutcomeUnknown}

    async with serve().storage() as storage:
        present = {key async for key in storage.keys("s/")}
        assert present >= acknowledged != set()
        for key in present:
            assert (await storage.get(key)).body == body_of(key)
        assert int((await storage.get("sites/counter")).body) in (counted, counted + 1)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]
    need(subprocess.run(command, capture_output=True).returncode == 0, "the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("size", [50_000, 900_000], ids=["rows", "files"])
async def test_a_full_disk_gives_an_error_and_damages_nothing(small_disk, serve, size):
    server = serve(data=small_disk / "data")
    update = {"index.html": b"new", "big": random.Random(1).randbytes(size)}
    async with server.storage() as storage, httpx.AsyncClient(base_url=server.url) as http:
        site, operation = new_site(storage), new_operation(1)
        await publish(site, {"index.html": b"old"})
        with pytest.raises(OSError, match="No space"):
            (small_disk / "ballast").write_bytes(bytes(8 * 2**20))

        with pytest.raises(OutcomeUnknown):
            await storage.put("q/big", update["big"])
        with pytest.raises(PublishError) as failure:
            await publish(site, update, operation)
        assert failure.value.problem.status == 502
        assert await storage.get("q/big") is None
        assert (await http.get(site.address.path)).content == b"old"

        (small_disk / "ballast").unlink()
        await publish(site, update, operation)
        assert (await http.get(site.address.path + "big")).content == update["big"]
    assert "Traceback" not in server.stderr
    assert list((server.data / "store/spool").iterdir()) == []
