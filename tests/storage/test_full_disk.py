"""A small real file system, which another program fills."""

import random
import shutil
import subprocess
from functools import partial

import httpx
import pytest

from gateway.concurrency import for_each
from gateway.errors import BackendError, DiskFull, Problem, PublishError
from gateway.site.records import new_operation
from gateway.storage.embedded.store import EmbeddedStore
from signer import ABSENT, Code, Condition, Refusal
from tests.support.minio import free_port, use_minio
from tests.support.needs import need
from tests.support.processes import sitegate
from tests.support.sites import new_site, publish, write_folder
from tests.support.stores import files_with, get, put, write_old_store

pytestmark = pytest.mark.anyio

MIB = 2**20


class Disk:
    def __init__(self, path):
        self.path = path
        self._ballast = path / "ballast"

    def free(self):
        return shutil.disk_usage(self.path).free

    def fill(self, leaving=0):
        with self._ballast.open("ab", buffering=0) as file:
            while (surplus := self.free() - leaving) > 0:
                file.write(bytes(min(surplus, MIB)))

    def clear(self):
        self._ballast.unlink()


@pytest.fixture
def disk(tmp_path):
    path = tmp_path / "disk"
    path.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=160m", "tmpfs", path]
    need(subprocess.run(command, capture_output=True).returncode == 0, "the right to mount a tmpfs")
    yield Disk(path)
    subprocess.run(["umount", "--lazy", path], check=True)


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def command_for(server, folder):
    env = {"SITEGATE_URL": server.url, "SITEGATE_TOKEN": server.token()}
    return partial(sitegate, env=env, cwd=folder)


@pytest.mark.parametrize("size", [50_000, 900_000], ids=["rows", "files"])
async def test_a_write_is_refused_and_damages_nothing(disk, serve, size):
    server = serve(data=disk.path / "data")
    update = {"index.html": b"new", "big": noise(1, size)}
    async with server.storage() as storage, httpx.AsyncClient(base_url=server.url) as http:
        site, operation = new_site(storage), new_operation(1)
        await publish(site, {"index.html": b"old"})
        await storage.put("dev/there", b"x")
        disk.fill()

        for key in ("dev/big", "dev/there"):
            with pytest.raises(Refusal) as refusal:
                await storage.put(key, update["big"])
            assert refusal.value.code is Code.DISK_FULL
        with pytest.raises(Refusal, match="precondition_failed"):  # A retry learns that it applied.
            await storage.put("dev/there", b"x", condition=ABSENT)
        with pytest.raises(PublishError) as failure:
            await publish(site, update, operation)
        assert failure.value.problem is Problem.DISK_FULL
        assert (await storage.get("dev/big"), (await storage.get("dev/there")).body) == (None, b"x")
        assert (await http.get(site.address.path)).content == b"old"
        for area in ("ledger", "event", "mark", "cap", "q", "revoked"):
            await storage.put(f"{area}/a", noise(area, size // 9), condition=ABSENT)

        disk.clear()
        await publish(site, update, operation)
        assert (await http.get(site.address.path + "big")).content == update["big"]
    assert "Traceback" not in server.stderr
    assert list((server.data / "store/spool").iterdir()) == []


def test_the_commands_free_a_disk_that_is_filled_again_before_each(disk, serve, tmp_path):
    port, secret = free_port(), b"a secret that shares its packs"
    server = serve("--metrics-port", port, "--workers", 2, data=disk.path / "data")
    run = command_for(server, tmp_path)
    shared = {f"{number}.bin": noise(number, 7 * MIB) for number in range(4)}
    secrets = {f"{number}.txt": secret + b"%d" % number for number in range(4)}
    for number, files in enumerate([{"old.bin": noise("old", 30 * MIB)}, shared | secrets, shared]):
        folder = write_folder(tmp_path / str(number), {"index.html": b"home"} | files)
        url = run("publish", folder, "--slug=docs").stdout.strip()
    update = write_folder(tmp_path / "update", {"index.html": b"new"} | shared)

    def shown():
        metrics = httpx.get(f"http://127.0.0.1:{port}/metrics").text
        ready = httpx.get(f"{server.url}/readyz")
        return ready.status_code, ready.json().get("error"), "disk_room_bytes 0.0\n" in metrics

    def succeeds(*arguments):
        disk.fill()
        done = run(*arguments)
        assert done.returncode == 0, done.stderr

    assert shown() == (200, None, False)
    disk.fill()
    assert shown() == (503, "disk_full", True)
    refused = run("publish", update, "--slug=docs")
    assert (refused.returncode, "disk is full" in refused.stderr) == (1, True), refused.stderr
    assert "run this again" not in refused.stderr
    assert httpx.get(url + "3.bin").content == shared["3.bin"]

    succeeds("purge", "docs", 2, "--yes")
    assert files_with(server.data, secret) == []
    succeeds("retention", "docs", "--last", 1)
    succeeds("gc", "--grace", 0, "--data", server.data)
    assert shown() == (200, None, False)
    assert run("publish", update, "--slug=docs").returncode == 0
    assert run("check", server.data).returncode == 0
    assert "Traceback" not in server.stderr


@pytest.mark.parametrize("kind", ["embedded", "minio"])
def test_an_upload_that_does_not_fit_is_refused_once(disk, serve, tmp_path, monkeypatch, kind):
    store = ["--store", use_minio(monkeypatch)] if kind == "minio" else []
    server = serve(*store, data=disk.path / "data")
    folder = write_folder(tmp_path / "docs", {"index.html": b"home", "a": noise(1, 7 * MIB)})
    disk.fill(leaving=(1 if store else 20) * MIB)
    refused = command_for(server, tmp_path)("publish", folder)
    assert (refused.returncode, "disk is full" in refused.stderr) == (1, True), refused.stderr
    assert server.stderr.count("is full") == 1
    assert list((server.data / "store/spool").iterdir()) == []


async def test_a_closed_store_opens_and_gives_its_space_back_without_any_to_spare(disk):
    bodies = {f"pack/a/b/{number}": noise(number, 250_000) for number in range(200)}
    async with EmbeddedStore.open(disk.path / "store") as store:
        await for_each(bodies, lambda key: put(store, key, bodies[key]))
    disk.fill()
    async with EmbeddedStore.open(disk.path / "store") as store:
        await for_each(list(bodies)[::2], store.delete)
        await store.compact(False)
        assert disk.free() > 100 * 240_000
        assert all([await get(store, key) == bodies[key] for key in list(bodies)[1::2]])


async def test_packs_are_replaced_from_the_reserve_which_no_other_write_can_use(disk):
    reserve, keys = disk.path / "store/reserve", [f"pack/a/b/{number}" for number in range(6)]
    async with EmbeddedStore.open(disk.path / "store") as store:
        identities = {key: await put(store, key, noise(key, 8 * MIB)) for key in keys}
        disk.fill()
        held = reserve.stat().st_size

        async def replace(key):
            assert await put(store, key, noise(key + "!", 8 * MIB), Condition(identities[key]))

        await for_each(keys, replace, 2)
        for size in (10, MIB, 40 * MIB):
            with pytest.raises(DiskFull, match=f"the disk of {disk.path}"):
                await put(store, "pack/a/b/new", noise(size, size), ABSENT)
        assert reserve.stat().st_size == held


async def test_the_sweep_of_many_uploads_works_on_a_full_disk(disk, clock):
    async with EmbeddedStore.open(disk.path / "store", clock) as store:
        await for_each(range(200), lambda n: put(store, f"up/a/{n}", noise(n, 250_000)))
        await for_each(range(100), lambda n: put(store, f"s/a/{n}", noise(-n - 1, 250_000)))
        disk.fill()
        clock.now += 86_401
        await store.sweep()
        assert await store.keys("up/", 1) == []


async def test_an_old_database_says_what_room_its_conversion_needs(disk):
    folder, bodies = disk.path / "store", {f"s/{n}": noise(n, 200_000) for n in range(100)}
    write_old_store(folder, 2, bodies)
    async with EmbeddedStore.open(folder) as store:
        disk.fill()
        await store.delete("s/0")
        with pytest.raises(BackendError, match=r"converted, once: make 39 MiB free"):
            await store.compact(True)
        assert await get(store, "s/1") == bodies["s/1"]
        disk.clear()
        disk.fill(leaving=39 * MIB)
        await store.compact(True)
        assert {key: await get(store, key) for key in bodies} == bodies | {"s/0": None}
