"""A real store with hooks around each call, for counting, delaying and failing them."""

import asyncio
import hashlib
import sqlite3
import subprocess
from contextlib import closing

from gateway.errors import BackendError
from gateway.site.index import PackName
from gateway.storage.store import Attributes


async def put(store, key, body, condition=None, content_type="text/plain", metadata=None):
    async with store.spool() as spool:
        for start in range(0, len(body), 100_000):
            await spool.add(body[start : start + 100_000])
        await spool.finish()
        return await store.write(key, spool, Attributes(content_type, metadata or {}), condition)


async def get(store, key, span=None):
    stored = await store.read(key, span)
    return stored and await stored.body()


def query(folder, sql, *values):
    """Read or change an embedded store's database behind its back."""
    with closing(sqlite3.connect(folder / "store.db")) as connection, connection:
        return connection.execute(sql, values).fetchall()


OLD_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = OFF;
CREATE TABLE objects (
    key TEXT PRIMARY KEY, sha256 TEXT NOT NULL, size INTEGER NOT NULL,
    content_type TEXT NOT NULL, metadata TEXT NOT NULL, written_at REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX objects_by_body ON objects (sha256);
CREATE TABLE bodies (sha256 TEXT NOT NULL UNIQUE, body BLOB NOT NULL);
CREATE TRIGGER drop_unused_body AFTER DELETE ON objects
WHEN NOT EXISTS (SELECT 1 FROM objects WHERE sha256 = old.sha256)
BEGIN DELETE FROM bodies WHERE sha256 = old.sha256; END;
"""


def write_old_store(folder, version, objects, deleted=()):
    """Makes an embedded store as earlier releases did, in which deleted rows are not zeroed."""
    (folder / "files").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "store.db")) as old, old:
        old.executescript(f"{OLD_SCHEMA} PRAGMA user_version = {version}")
        for key, body in objects.items():
            name = hashlib.sha256(body).hexdigest()
            row = key, name, len(body)
            old.execute("INSERT INTO objects VALUES (?, ?, ?, 'a/b', '{\"c\": \"d\"}', 2e9)", row)
            if len(body) > 256 * 1024:
                (folder / "files" / name).write_bytes(body)
            else:
                old.execute("INSERT OR IGNORE INTO bodies VALUES (?, ?)", (name, body))
        old.executemany("DELETE FROM objects WHERE key = ?", [(key,) for key in deleted])


def damage_bodies(folder, original, damaged):
    """Change an embedded store's copy of some bytes, as a failing disk might."""
    query(folder, "UPDATE bodies SET body = ? WHERE body = ?", damaged, original)
    for file in (folder / "files").iterdir():
        if file.read_bytes() == original:
            file.write_bytes(damaged)


def files_with(folder, text):
    """Another process reads them, since closing a database's file would drop this one's locks."""
    found = subprocess.run(["grep", "-rlF", text, folder], capture_output=True, text=True)
    assert found.returncode < 2, found.stderr
    return found.stdout.splitlines()


async def nothing(*_):
    pass


async def fail(*_):
    raise BackendError("injected")


class WatchedStore:
    def __init__(self, store):
        self._store = store
        self.spool = store.spool
        self.calls = []
        self.before = self.after = nothing

    def peek(self, *_):
        """Gives nothing, so that every read passes the hooks."""

    def __getattr__(self, method):
        async def call(subject, *arguments):
            self.calls.append((method, subject))
            await self.before(method, subject)
            result = await getattr(self._store, method)(subject, *arguments)
            await self.after(method, subject)
            return result

        return call

    def reads(self, prefix):
        return [key for method, key in self.calls if method == "read" and key.startswith(prefix)]

    def changes(self):
        return [call for call in self.calls if call[0] in ("write", "copy", "delete")]


async def round_trips(watched, work):
    """Returns what the work gives, and for how many rounds of store calls it had to wait."""
    waiting, trips = [], 0

    async def hold(*_):
        waiting.append(turn := asyncio.Event())
        await turn.wait()

    watched.before, task = hold, asyncio.create_task(work)
    while not (await asyncio.wait([task], timeout=0.15))[0]:
        trips += bool(waiting)
        while waiting:
            waiting.pop().set()
    watched.before = nothing
    for turn in waiting:
        turn.set()
    return task.result(), trips


def packed_bytes(watched):
    """The size of each pack that has been written."""
    keys = [key for method, key in watched.calls if method == "write" and key.startswith("pack/")]
    return [PackName.parse(key.rpartition("/")[2]).size for key in keys]
