"""What the embedded store has deleted leaves its files, whatever SQLite's defaults are."""

import asyncio
import random
import sqlite3
import subprocess
import sys

import pytest

from gateway.errors import BackendError
from gateway.storage.embedded.store import EmbeddedStore
from tests.support.stores import files_with, get, put, query, write_old_store

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def no_secure_delete_by_default(monkeypatch):
    """Debian's SQLite has it on, and most others have it off."""

    def connect(*arguments, real=sqlite3.connect, **options):
        connection = real(*arguments, **options)
        connection.execute("PRAGMA secure_delete = OFF")
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect)


def marks_in(folder):
    found = subprocess.run(["grep", "-rhoaE", "<[0-9]{5}>", folder], capture_output=True, text=True)
    return set(found.stdout.split())


def size_of_database(folder):
    return sum(path.stat().st_size for path in folder.glob("store.db*"))


async def test_a_purge_after_a_collection_leaves_no_secret(real_store, tmp_path):
    await put(real_store, "dev/secret", b"a secret" * 10)
    for number in range(40):
        await put(real_store, f"dev/{number}", bytes([number]) * (900 if number % 2 else 90_000))
    for number in range(0, 40, 2):
        await real_store.delete(f"dev/{number}")
    await real_store.compact(False)
    await real_store.delete("dev/secret")
    await real_store.compact(True)
    assert files_with(tmp_path, b"a secret") == []


async def test_no_copy_of_a_row_is_left_where_sqlite_rearranged_a_page(real_store, tmp_path):
    dice, kept = random.Random(1), []  # Few seeds leave such a copy without the padding.
    for start in range(0, 3000, 300):
        marks = [f"<{number:05}>" for number in range(start, start + 300)]
        sizes = [dice.choice([3, 10, 30, 100, dice.randrange(1, 2000)]) for _ in marks]
        await asyncio.gather(
            *(
                put(real_store, f"dev/{mark[1:-1]}", mark.encode() * size)
                for mark, size in zip(marks, sizes, strict=True)
            )
        )
        kept += marks
        gone = [kept.pop(dice.randrange(len(kept))) for _ in range(200)]
        await asyncio.gather(*(real_store.delete(f"dev/{mark[1:-1]}") for mark in gone))
    await real_store.compact(True)
    assert marks_in(tmp_path) == set(kept)


async def test_a_body_of_any_size_lies_only_in_overflow_pages(tmp_path):
    sizes = [near + offset for near in (20, 489, 3580, 4061, 4092, 8184) for offset in range(-9, 9)]
    async with EmbeddedStore.open(tmp_path) as store:
        await asyncio.gather(*(put(store, f"dev/{size}", b"\xee" * size) for size in sizes))
    pages = (tmp_path / "store.db").read_bytes()
    leaves = [pages[at : at + 4096] for at in range(0, len(pages), 4096) if pages[at] == 13]
    assert leaves
    assert not any(b"\xee\xee" in leaf for leaf in leaves)


async def test_a_purge_fails_while_another_program_holds_the_log(real_store, tmp_path, monkeypatch):
    await put(real_store, "dev/a", b"a secret")
    connect, reader = sqlite3.connect, sqlite3.connect(tmp_path / "store/store.db")
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k, timeout=0))
    reader.executescript("BEGIN; SELECT * FROM objects")
    await real_store.delete("dev/a")
    await real_store.compact(False)
    with pytest.raises(BackendError, match="another program is reading"):
        await real_store.compact(True)
    reader.close()
    await real_store.compact(True)
    assert files_with(tmp_path, b"a secret") == []


def old_objects():
    dice = random.Random(1)
    sizes = [0, 1, 300_000, *(dice.randrange(40_000) for _ in range(60))]
    return {f"s/{number}": dice.randbytes(size) for number, size in enumerate(sizes)}


@pytest.mark.parametrize("erase", [False, True], ids=["gc", "purge"])
@pytest.mark.parametrize("version", [1, 2])
async def test_an_old_database_is_converted_once_while_it_is_in_use(tmp_path, version, erase):
    objects = old_objects()
    write_old_store(tmp_path, version, objects | {"dev/a": b"old secret" * 9000}, ["dev/a"])
    assert files_with(tmp_path, b"old secret")
    rows = query(tmp_path, "SELECT * FROM objects")
    async with EmbeddedStore.open(tmp_path) as server, EmbeddedStore.open(tmp_path) as command:
        await put(server, "dev/b", b"before")
        assert await get(server, "dev/b") == b"before"
        await server.delete("dev/b")
        await command.compact(erase)
        assert files_with(tmp_path, b"old secret") == []
        assert query(tmp_path, "SELECT * FROM objects") == rows
        assert {key: await get(server, key) for key in objects} == objects

        conversions = query(tmp_path, "PRAGMA schema_version")
        await put(server, "dev/b", b"after")
        await asyncio.gather(*map(server.delete, objects))
        await command.compact(erase)
        assert size_of_database(tmp_path) < 100_000
        assert query(tmp_path, "PRAGMA schema_version") == conversions
        assert await get(command, "dev/b") == b"after"
    assert query(tmp_path, "PRAGMA integrity_check") == [("ok",)]
    assert query(tmp_path, "PRAGMA journal_mode") == [("wal",)]


DIE_IN_CONVERSION = """
import os, pathlib, sqlite3, sys
from gateway.storage.disk import Reserve
from gateway.storage.embedded import database

class Dying(sqlite3.Connection):
    def backup(self, target):
        target.execute("PRAGMA cache_size = 10")
        super().backup(target, pages=200, progress=lambda *_: os._exit(9))

connect, folder = sqlite3.connect, pathlib.Path(sys.argv[1])
sqlite3.connect = lambda *arguments, **options: connect(*arguments, **options, factory=Dying)
database.compact(folder, Reserve(folder / "reserve"), False)
"""


async def test_a_crash_in_mid_conversion_loses_nothing_and_leaves_no_copy(tmp_path):
    objects = old_objects()
    write_old_store(tmp_path, 2, objects)
    (tmp_path / "spool").mkdir()
    dying = await asyncio.create_subprocess_exec(sys.executable, "-c", DIE_IN_CONVERSION, tmp_path)
    assert await dying.wait() == 9
    assert (tmp_path / "store.db-wal").stat().st_size > 500_000
    assert not (tmp_path / "converted.db").exists()
    async with EmbeddedStore.open(tmp_path) as store:
        for _ in ("as it was", "converted"):
            assert {key: await get(store, key) for key in objects} == objects
            await store.compact(True)
