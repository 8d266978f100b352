"""A real store with hooks around each call, for counting, delaying and failing them."""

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


def packed_bytes(watched):
    """The size of each pack that has been written."""
    keys = [key for method, key in watched.calls if method == "write" and key.startswith("pack/")]
    return [PackName.parse(key.rpartition("/")[2]).size for key in keys]
