"""The embedded store's files, and the blocking operations on them.

    store.db   one row for each key, and one for each distinct small body
    files/     large bodies, immutable, named by their SHA-256
    spool/     bodies still arriving
    lock       held by the one process that is writing

Keys never become file paths. A file is synced before the row that names it commits, and is placed
and removed only under the lock, so a committed row always has its bytes.
"""

import fcntl
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gateway.storage.errors import StoreError
from gateway.storage.spool import Spool
from gateway.storage.store import Attributes, Copied, Info
from signer import Condition, Copy
from signer.keys import AREAS

FORMAT_VERSION = 1
ORPHAN_SECONDS = 86_400

_SCHEMA = f"""
BEGIN;
CREATE TABLE objects (
    key TEXT PRIMARY KEY, sha256 TEXT NOT NULL, size INTEGER NOT NULL,
    content_type TEXT NOT NULL, metadata TEXT NOT NULL, written_at REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX objects_by_body ON objects (sha256);
CREATE TABLE bodies (sha256 TEXT NOT NULL UNIQUE, body BLOB NOT NULL);
CREATE TRIGGER drop_unused_body AFTER DELETE ON objects
WHEN NOT EXISTS (SELECT 1 FROM objects WHERE sha256 = old.sha256)
BEGIN DELETE FROM bodies WHERE sha256 = old.sha256; END;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_INFO = "sha256, size, content_type, metadata"


class Database:
    """The reading methods belong to one thread, and the writing ones to another."""

    def __init__(self, folder: Path) -> None:
        self.files, self.spool = folder / "files", folder / "spool"
        for each in (folder, self.files, self.spool):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as resources:
            self._lock = resources.enter_context((folder / "lock").open("ab"))
            with _locked(self._lock):
                self._writer = resources.enter_context(closing(_connect(folder)))
                self._prepare(folder)
            self._reader = resources.enter_context(closing(_connect(folder)))
            self.close = resources.pop_all().close

    def _prepare(self, folder: Path) -> None:
        (version,) = self._writer.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{folder} has format {version}, and this Sitegate reads up to {FORMAT_VERSION}: "
                "upgrade Sitegate"
            )
        self._writer.execute("PRAGMA journal_mode = WAL")
        self._writer.execute("PRAGMA synchronous = FULL")
        self._writer.execute("PRAGMA fullfsync = ON")  # macOS's plain fsync stops at the drive
        self._writer.execute(f"PRAGMA journal_size_limit = {16 * 2**20}")
        if version == 0:
            self._writer.executescript(_SCHEMA)
            sync_folder(folder.parent)

    # Reading

    def stat(self, key: str) -> Info | None:
        row = self._reader.execute(f"SELECT {_INFO} FROM objects WHERE key = ?", (key,)).fetchone()
        return _info(*row) if row else None

    def read(self, key: str) -> tuple[Info, bytes | Path] | None:
        row = self._reader.execute(
            f"SELECT {_INFO}, body FROM objects LEFT JOIN bodies USING (sha256) WHERE key = ?",
            (key,),
        ).fetchone()
        if row is None:
            return None
        *info, body = row
        return _info(*info), self.files / info[0] if body is None else body

    def keys(self, prefix: str, limit: int, after: str) -> list[str]:
        # No UTF-8 text holds the byte FF, so every key with the prefix sorts before prefix + FF.
        rows = self._reader.execute(
            "SELECT key FROM objects WHERE key >= max(:prefix, :after) AND key != :after "
            "AND key < :prefix || CAST(x'ff' AS TEXT) ORDER BY key LIMIT :limit",
            {"prefix": prefix, "after": after, "limit": limit},
        )
        return [key for (key,) in rows]

    # Writing, always inside `transaction`

    @contextmanager
    def transaction(self) -> Iterator[None]:
        # SQLite checkpoints as it commits, so the lock also keeps checkpoints and other processes'
        # writes apart. Before 3.51.3 those two could race.
        with _locked(self._lock), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield

    def write(
        self, key: str, body: Spool, attributes: Attributes, condition: Condition | None, now: float
    ) -> str | None:
        current = self._digest(key)
        refused = condition and condition.identity != (current and _identity(current))
        # Even a refused write restores a file that has been lost, so publishing again repairs it.
        if body.path and (not refused or (current == body.sha256 and not self._has_body(current))):
            body.path.replace(self.files / body.sha256)
            sync_folder(self.files)
        if refused:
            return None
        if current:
            self.delete(key)
        if not body.path:
            self._writer.execute(
                "INSERT OR IGNORE INTO bodies VALUES (?, ?)", (body.sha256, body.held)
            )
        metadata = json.dumps(dict(attributes.metadata)) if attributes.metadata else ""
        self._writer.execute(
            "INSERT INTO objects VALUES (?, ?, ?, ?, ?, ?)",
            (key, body.sha256, body.size, attributes.content_type, metadata, now),
        )
        return _identity(body.sha256)

    def copy(self, copy: Copy, now: float) -> Copied:
        current = self._digest(copy.target)
        if current not in (None, copy.sha256):
            return Copied.CONFLICT
        if not self._has_body(copy.sha256):
            return Copied.MISSING
        if current:
            return Copied.PRESENT
        inserted = self._writer.execute(
            f"INSERT INTO objects SELECT ?, {_INFO}, ? FROM objects WHERE key = ? AND sha256 = ?",
            (copy.target, now, copy.source, copy.sha256),
        )
        return Copied.PRESENT if inserted.rowcount else Copied.MISSING

    def delete(self, key: str) -> None:
        self._writer.execute("DELETE FROM objects WHERE key = ?", (key,))

    def expire(self, now: float) -> None:
        for name, area in AREAS.items():
            if area.lifetime:
                self._writer.execute(  # `0` is the character after `/`
                    "DELETE FROM objects WHERE key > ? AND key < ? AND written_at < ?",
                    (f"{name}/", f"{name}0", now - area.lifetime),
                )

    def _has_body(self, sha256: str) -> bool:
        inline = self._writer.execute("SELECT 1 FROM bodies WHERE sha256 = ?", (sha256,)).fetchone()
        return inline is not None or (self.files / sha256).exists()

    def _digest(self, key: str) -> str | None:
        row = self._writer.execute("SELECT sha256 FROM objects WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None


def remove_orphans(folder: Path, now: float) -> None:
    """Remove day-old files that no row names, as any other writing process might."""
    for path in _older_than(folder / "spool", now - ORPHAN_SECONDS):
        path.unlink(missing_ok=True)
    with (folder / "lock").open("ab") as lock, closing(_connect(folder)) as connection:
        for path in _older_than(folder / "files", now - ORPHAN_SECONDS):
            with _locked(lock):
                query = "SELECT 1 FROM objects WHERE sha256 = ? LIMIT 1"
                if not connection.execute(query, (path.name,)).fetchall():
                    path.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _locked(lock: BinaryIO) -> Iterator[None]:
    fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)


def _older_than(folder: Path, moment: float) -> Iterator[Path]:
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # another process got there first
            if path.stat().st_mtime < moment:
                yield path


def _connect(folder: Path) -> sqlite3.Connection:
    return sqlite3.connect(folder / "store.db", isolation_level=None, check_same_thread=False)


def _identity(sha256: str) -> str:
    return f'"{sha256}"'


def _info(sha256: str, size: int, content_type: str, metadata: str) -> Info:
    attributes = Attributes(content_type, json.loads(metadata) if metadata else {})
    return Info(_identity(sha256), size, attributes)
