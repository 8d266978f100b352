"""`sitegate check` and `sitegate copy`, as a user runs them."""

import asyncio
import random
import subprocess
import sys

import pytest

from gateway.maintenance.check import count_objects
from gateway.publishing.actions.settings import protect
from gateway.storage import open_store
from gateway.storage.embedded.store import EmbeddedStore
from gateway.versions.direct import StoreRecords
from tests.support.gateways import running_gateway
from tests.support.minio import use_minio
from tests.support.processes import sitegate
from tests.support.sites import new_site, publish, publish_flat
from tests.support.stores import damage_bodies, get, put

pytestmark = pytest.mark.anyio

FILES = {"index.html": b"home", "é 100%/[...a].js": b"", "a.bin": random.Random(1).randbytes(2**20)}


@pytest.fixture
async def real_store(tmp_path):
    async with EmbeddedStore.open(tmp_path / "first" / "store") as store:
        yield store


async def test_a_store_copied_to_minio_and_back_serves_the_same(
    gateway, real_store, tmp_path, clock, monkeypatch
):
    site, url = new_site(gateway.storage), use_minio(monkeypatch)
    receipts = [await publish(site, files) for files in ({"index.html": b"old"}, FILES)]

    async def served(by):
        replies = [await by.http.get(site.address.path + p.replace("%", "%25")) for p in FILES]
        return [(reply.content, reply.headers["content-type"]) for reply in replies]

    wanted, counts = await served(gateway), await count_objects(StoreRecords(real_store))
    objects = sum(counts.values()) - 2 * counts["plan"]  # A plan and its tree are not copied.
    assert [body for body, _ in wanted] == list(FILES.values())
    for source, target in ((tmp_path / "first", url), (url, tmp_path / "second")):
        copied, checked = sitegate("copy", source, target), sitegate("check", target)
        assert copied.stdout == f"Copied {objects}, already there 0, removed 0\n"
        assert copied.returncode == 0
        assert copied.stderr == ""  # Progress is drawn only on a terminal.
        assert (checked.returncode, checked.stdout.splitlines()[-1]) == (0, "Sites: 1 whole")
        async with (
            open_store(url if target == url else None, tmp_path / "second" / "store") as store,
            running_gateway(tmp_path / "other", store, clock) as other,
        ):
            assert await served(other) == wanted
            moved = new_site(other.storage, owner=site.namespace.owner)
            for head, *_ in receipts:
                assert await moved.result_of(head.operation.id) == head
            assert (await moved.state()).revision == 2


async def test_damage_is_named_and_fails_the_check(real_store, tmp_path):
    await put(real_store, "sites/abcd1234/a.json", b"{}")
    run = sitegate("check", env={"SITEGATE_DATA": str(tmp_path / "first")})
    assert run.returncode == 1
    assert run.stdout.startswith("sites/abcd1234/a.json: damaged: sites/abcd1234/a.json is invalid")


async def test_a_backup_of_damaged_bytes_fails(gateway, tmp_path):
    site = new_site(gateway.storage)
    await publish_flat(site, FILES)
    damage_bodies(tmp_path / "first/store", FILES["a.bin"], FILES["a.bin"][::-1])
    run = sitegate("copy", tmp_path / "first", tmp_path / "backup")
    assert run.returncode == 1
    assert f"{site.address.head_key}: not copied: version 1: s/" in run.stdout


async def test_a_lost_folder_is_restored_through_the_link_to_it(real_store, tmp_path):
    await put(real_store, "tok/kept", b"1")
    (tmp_path / "data").symlink_to("private/data")  # as systemd leaves it
    assert sitegate("copy", tmp_path / "first", tmp_path / "data").returncode == 0
    assert (tmp_path / "private/data/store/store.db").exists()


@pytest.mark.parametrize("options", [[], ["--prune"]])
async def test_a_backup_drops_a_deleted_token(real_store, tmp_path, options):
    await put(real_store, "tok/kept", b"1")
    async with EmbeddedStore.open(tmp_path / "backup/store") as backup:
        await put(backup, "tok/deleted", b"1")
        run = sitegate("copy", tmp_path / "first", tmp_path / "backup", *options)
        assert (run.returncode, await get(backup, "tok/deleted")) == (0, None)


async def test_a_copy_may_have_more_large_records_than_the_soft_descriptor_limit(
    real_store, tmp_path
):
    for number in range(100):
        await put(real_store, f"draft/{number}", bytes(300_000))
    program = "from gateway.cli.main import main; main()"
    command = ["sh", "-c", 'ulimit -Sn 64 && exec "$@"', "sh", sys.executable, "-c", program]
    arguments = ["copy", tmp_path / "first", tmp_path / "backup"]
    output = await asyncio.to_thread(subprocess.check_output, command + arguments)
    assert output.startswith(b"Copied 100,")


def test_a_mistyped_source_is_an_error_and_creates_nothing(tmp_path):
    for arguments in (["check", "typo"], ["copy", "typo", "backup"]):
        run = sitegate(*arguments, cwd=tmp_path)
        assert run.stderr == "sitegate: typo is not a data folder with a store in it\n"
        assert (run.returncode, list(tmp_path.iterdir())) == (1, [])


def test_a_mistyped_prefix_is_an_error(tmp_path, monkeypatch):
    run = sitegate("copy", url := use_minio(monkeypatch), "backup", cwd=tmp_path)
    assert (run.returncode, run.stderr) == (1, f"sitegate: {url} holds nothing\n")
    assert list(tmp_path.iterdir()) == []


async def test_a_private_site_is_not_copied_into_an_empty_bucket_of_a_workers(
    gateway, tmp_path, monkeypatch, scrypts
):
    site, url = new_site(gateway.storage), use_minio(monkeypatch)
    await site.do(protect, "open sesame")
    await publish_flat(site, FILES)
    assert sitegate("layout", "worker", "--store", url).stdout == "worker\n"
    copied = sitegate("copy", tmp_path / "first", url)
    assert (copied.returncode, "it has a password" in copied.stdout) == (1, True)
    async with open_store(url, tmp_path) as target:
        assert await target.keys("sites/", 1) == []
