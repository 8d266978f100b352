import asyncio
import fcntl
import sqlite3
import time
from contextlib import closing

import pytest

from gateway.storage.embedded import EmbeddedStore
from gateway.storage.errors import StoreError
from tests.support.gateways import Clock
from tests.support.stores import get, put

pytestmark = pytest.mark.anyio

LARGE = bytes(300_000)
DAY = 86_400


def query(folder, sql):
    with closing(sqlite3.connect(folder / "store.db")) as connection:
        return connection.execute(sql).fetchall()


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
        await put(store, "up/alone", LARGE + b"!")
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
    with pytest.raises(StoreError):
        await get(real_store, "q/a")


async def test_a_newer_format_is_refused(tmp_path):
    query(tmp_path, "PRAGMA user_version = 99")
    with pytest.raises(StoreError, match=r"format 99.*upgrade Sitegate"):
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
