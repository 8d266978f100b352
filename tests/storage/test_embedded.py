import asyncio
import fcntl
import random
import time

import pytest

from gateway.errors import BackendError
from gateway.storage import open_store
from gateway.storage.embedded.store import EmbeddedStore
from tests.support.gateways import Clock
from tests.support.maintenance import set_layout
from tests.support.sites import new_site, publish, publish_flat
from tests.support.stores import damage_bodies, get, put, query, write_old_store

pytestmark = pytest.mark.anyio

LARGE = bytes(300_000)
DAY = 86_400


def names(folder):
    return [path.name for path in folder.iterdir()]


async def test_equal_bodies_are_stored_once(real_store, tmp_path):
    for number in range(3):
        await put(real_store, f"q/large{number}", LARGE)
        await put(real_store, f"q/small{number}", b"small")
    assert len(names(tmp_path / "store/files")) == 1
    assert names(tmp_path / "store/spool") == []
    assert query(tmp_path / "store", "SELECT body FROM bodies") == [(b"small",)]


async def test_a_replaced_small_body_is_dropped(real_store, tmp_path):
    for body in (b"one", b"one", b"two"):
        await put(real_store, "q/a", body)
    assert query(tmp_path / "store", "SELECT body FROM bodies") == [(b"two",)]


async def test_only_uploads_and_counters_expire_and_a_shared_file_outlives_its_upload(tmp_path):
    clock = Clock(time.time())
    async with EmbeddedStore.open(tmp_path, clock) as store:
        for key in ("up/shared", "s/asset", "q/a", "tok/a"):
            await put(store, key, LARGE)
        for body in (LARGE + b"replaced", LARGE + b"!"):
            await put(store, "up/alone", body)
        (tmp_path / "spool/abandoned").touch()

        async def left_after(seconds):
            clock.now += seconds
            await store.sweep()
            files = len(names(tmp_path / "files") + names(tmp_path / "spool"))
            return await store.keys("", 9), files

        assert await left_after(DAY - 60) == (
            ["q/a", "s/asset", "tok/a", "up/alone", "up/shared"],
            3,
        )
        assert await left_after(120) == (["q/a", "s/asset", "tok/a"], 1)
        assert await left_after(DAY) == (["s/asset", "tok/a"], 1)
        assert await get(store, "s/asset") == LARGE


@pytest.mark.parametrize("damage", ["unlink", "truncate"])
async def test_a_damaged_file_is_an_error_and_never_absent_or_short(real_store, tmp_path, damage):
    await put(real_store, "q/a", LARGE)
    (file,) = (tmp_path / "store/files").iterdir()
    file.unlink() if damage == "unlink" else file.write_bytes(LARGE[:-1])
    with pytest.raises(BackendError):
        await get(real_store, "q/a")


async def test_a_newer_format_is_refused(tmp_path):
    query(tmp_path, "PRAGMA user_version = 99")
    with pytest.raises(BackendError, match=r"format 99.*upgrade Sitegate"):
        async with EmbeddedStore.open(tmp_path):
            pass


async def test_a_blocked_write_holds_up_neither_the_loop_nor_reads(real_store, tmp_path):
    await put(real_store, "q/a", b"old")
    with (tmp_path / "store/lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        write = asyncio.create_task(put(real_store, "q/a", b"new"))
        await asyncio.sleep(0.05)
        assert (await get(real_store, "q/a"), write.done()) == (b"old", False)
    assert await write


@pytest.mark.parametrize("page", [b"first", b"second"], ids=["same site", "changed site"])
@pytest.mark.parametrize("damage", [slice(-1), slice(None, None, -1)], ids=["short", "wrong"])
@pytest.mark.parametrize("size", [1000, 300_000], ids=["row", "file"])
async def test_publishing_again_repairs_a_body(gateway, real_store, tmp_path, size, damage, page):
    site, body = new_site(gateway.storage), random.Random(1).randbytes(size)
    await put(real_store, "s/theirs", body)
    await publish_flat(site, {"index.html": b"first", "a.bin": body})
    damage_bodies(tmp_path / "store", body, body[damage])
    await publish_flat(site, {"index.html": page, "a.bin": body})
    assert await get(real_store, "s/theirs") == body
    assert (await gateway.http.get(site.address.path + "a.bin")).content == body


@pytest.mark.parametrize(
    "change",
    [
        "metadata = '{'",
        "metadata = '[1]'",
        """metadata = '{"a": 1}'""",
        r"""metadata = '{"a": "\ud800"}'""",
        "metadata = x'ff'",
        "metadata = CAST(x'ff' AS TEXT)",
        "content_type = x'00'",
        "size = 'large'",
    ],
)
async def test_an_invalid_row_fails_only_its_own_reads(real_store, tmp_path, change):
    for key in ("q/good", "q/bad"):
        await put(real_store, key, b"x")
    query(tmp_path / "store", f"UPDATE objects SET {change} WHERE key = 'q/bad'")
    calls = [get(real_store, "q/good"), real_store.read("q/bad"), real_store.stat("q/bad")]
    first, *bad, last = await asyncio.gather(
        *calls, get(real_store, "q/good"), return_exceptions=True
    )
    assert (first, last) == (b"x", b"x")
    assert all(isinstance(outcome, BackendError) for outcome in bad)


async def test_a_short_body_in_a_row_is_an_error(real_store, tmp_path):
    await put(real_store, "q/a", b"whole")
    damage_bodies(tmp_path / "store", b"whole", b"who")
    with pytest.raises(BackendError, match="q/a is not of the size"):
        await real_store.read("q/a")


async def test_invalid_metadata_is_not_copied_into_the_next_version(gateway, store, tmp_path):
    site = new_site(gateway.storage)
    await set_layout(store, "worker")
    await publish(site, {"index.html": b"first", "a.css": b"a"})
    query(tmp_path / "store", "UPDATE objects SET metadata = '{' WHERE key LIKE '%a.css'")
    live = (await publish(site, {"index.html": b"second", "a.css": b"a"})).head.site
    assert await get(store, f"s/{live.key8}/{live.digest}/a.css") == b"a"


async def write_together(store, folder, failure):
    """Three writes in one batch. The second fails once it has removed the old row."""
    await put(store, "q/b", b"old")
    query(
        folder,
        "CREATE TRIGGER sabotage BEFORE INSERT ON objects WHEN new.key = 'q/b' "
        f"BEGIN SELECT RAISE({failure}, 'sabotage'); END",
    )
    keys = ["q/a", "q/b", "q/c"]
    ends = await asyncio.gather(*(put(store, key, b"new") for key in keys), return_exceptions=True)
    failed = [isinstance(end, BackendError) and "sabotage" in str(end) for end in ends]
    return failed, [await get(store, key) for key in keys]


async def test_a_failed_write_is_undone_and_fails_no_other(real_store, tmp_path):
    outcome = await write_together(real_store, tmp_path / "store", "ABORT")
    assert outcome == ([False, True, False], [b"new", b"old", b"new"])


async def test_no_write_is_acknowledged_if_sqlite_drops_the_transaction(real_store, tmp_path):
    outcome = await write_together(real_store, tmp_path / "store", "ROLLBACK")
    assert outcome == ([True] * 3, [None, b"old", None])
    assert await put(real_store, "q/a", b"next")


async def test_format_1_is_upgraded_by_a_writer_and_left_alone_by_a_reader(tmp_path):
    write_old_store(tmp_path, 1, {"s/small": b"small", "s/large": LARGE})
    for writing, version in [(False, 1), (True, 2), (False, 2)]:
        async with open_store(None, tmp_path, probe=writing) as store:
            assert [await get(store, "s/small"), await get(store, "s/large")] == [b"small", LARGE]
        assert query(tmp_path, "PRAGMA user_version") == [(version,)]


async def test_compacting_gives_the_space_of_deleted_objects_back(real_store, tmp_path):
    dice = random.Random(1)
    for number in range(20):
        await put(real_store, f"q/{number}", dice.randbytes(20_000 * number))
    for number in range(20):
        await real_store.delete(f"q/{number}")
    await real_store.compact(False)
    assert names(tmp_path / "store/files") == []
    assert sum(path.stat().st_size for path in (tmp_path / "store").glob("store.db*")) < 100_000
