"""The embedded store's files, and the blocking operations on them.

    store.db   one row for each key, and one for each distinct small body
    files/     large bodies, immutable, named by their SHA-256
    spool/     bodies still arriving
    lock       held by the one process that is writing
    format-1   present until the first rebuild of a database that came from format 1
    purged     present from a purge until the next rebuild

Keys never become file paths. A file is synced before the row that names it commits, and is placed
and removed only under the lock, so a committed row always has its bytes.
"""

import fcntl
import hashlib
import json
import math
import sqlite3
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import TypeAdapter, ValidationError

from gateway.data_folder import sync_folder
from gateway.errors import BackendError, DamagedObject
from gateway.storage.spool import Spool, files_from_before, sha256_of_file, sweep_spool
from gateway.storage.store import Attributes, Copied, Entry, Info
from signer import Condition, Copy
from signer.keys import AREAS

# Format 2 has the tables of format 1. It may hold packed versions, which a Sitegate that reads only
# format 1 would serve as empty sites.
FORMAT_VERSION = 2

_FROM_FORMAT_1, _PURGED = "format-1", "purged"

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
_INSERT = "INSERT INTO objects VALUES (?, ?, ?, ?, ?, ?)"
_METADATA = TypeAdapter(dict[str, str])


class Database:
    """The reading methods belong to one thread, and the writing ones to another."""

    def __init__(self, folder: Path, upgrade: bool) -> None:
        self.files, self.spool = folder / "files", folder / "spool"
        self._last_failure = ""
        for each in (folder, self.files, self.spool):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as resources:
            self._lock = resources.enter_context((folder / "lock").open("ab"))
            with _locked(self._lock):
                self._writer = resources.enter_context(closing(_connect(folder)))
                self._prepare(folder, upgrade)
            self._reader = resources.enter_context(closing(_connect(folder)))
            self.close = resources.pop_all().close

    def _prepare(self, folder: Path, upgrade: bool) -> None:
        (version,) = self._writer.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise BackendError(
                f"{folder} has format {version}, and this Sitegate reads up to {FORMAT_VERSION}: "
                "upgrade Sitegate"
            )
        self._writer.execute("PRAGMA journal_mode = WAL")
        self._writer.execute("PRAGMA synchronous = FULL")
        self._writer.execute("PRAGMA secure_delete = ON")
        # A plain fsync on macOS stops at the drive's cache.
        self._writer.execute("PRAGMA fullfsync = ON")
        self._writer.execute(f"PRAGMA journal_size_limit = {16 * 2**20}")
        if version == 0:
            self._writer.executescript(_SCHEMA)
            sync_folder(folder.parent)
        elif upgrade and version < FORMAT_VERSION:
            _leave_note(folder / _FROM_FORMAT_1)
            self._writer.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    # Reading

    def stat(self, key: str) -> Info | None:
        row = self._reader.execute(f"SELECT {_INFO} FROM objects WHERE key = ?", (key,)).fetchone()
        return _info(key, *row) if row else None

    def read(self, key: str) -> tuple[Info, bytes | Path, str] | None:
        """The object's info, its body or the file that holds it, and its SHA-256."""
        row = self._reader.execute(
            f"SELECT {_INFO}, body FROM objects LEFT JOIN bodies USING (sha256) WHERE key = ?",
            (key,),
        ).fetchone()
        if row is None:
            return None
        *columns, body = row
        info, sha256 = _info(key, *columns), columns[0]
        if body is None:
            return info, self.files / sha256, sha256
        if not isinstance(body, bytes) or len(body) != info.size:
            raise DamagedObject(f"{key} is not of the size that was written")
        return info, body, sha256

    def entries(self, prefix: str, limit: int, after: str) -> list[Entry]:
        # No UTF-8 text holds the byte FF, so every key with the prefix sorts before prefix + FF.
        rows = self._reader.execute(
            "SELECT key, CAST(size AS INTEGER), CAST(written_at AS REAL) FROM objects "
            "WHERE key >= max(:prefix, :after) AND key != :after "
            "AND key < :prefix || CAST(x'ff' AS TEXT) ORDER BY key LIMIT :limit",
            {"prefix": prefix, "after": after, "limit": limit},
        )
        return list(map(Entry._make, rows))

    # Writing, always inside `transaction` and `savepoint`

    @contextmanager
    def transaction(self) -> Iterator[None]:
        # SQLite checkpoints as it commits, so the lock also keeps checkpoints and other processes'
        # writes apart. Before 3.51.3 those two could race.
        with _locked(self._lock), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield
            self._require_transaction()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """A failure undoes what was done inside, and leaves the rest of the transaction."""
        self._require_transaction()
        self._writer.execute("SAVEPOINT job")
        try:
            yield
        except Exception as error:
            self._last_failure = str(error)
            if self._writer.in_transaction:
                self._writer.execute("ROLLBACK TO job")
            raise
        finally:
            if self._writer.in_transaction:
                self._writer.execute("RELEASE job")

    def _require_transaction(self) -> None:
        """After some failures, such as a full disk, SQLite rolls back everything by itself."""
        if not self._writer.in_transaction:
            raise sqlite3.OperationalError(self._last_failure)

    def write(
        self, key: str, body: Spool, attributes: Attributes, condition: Condition | None, now: float
    ) -> str | None:
        current = self._digest(key)
        if condition and condition.identity != (current and _identity(current)):
            if current == body.sha256:
                self._keep_body(body)  # Writing the same bytes again repairs a damaged body.
            return None
        if current:
            self.delete(key)
        self._keep_body(body)
        metadata = json.dumps(dict(attributes.metadata)) if attributes.metadata else ""
        self._writer.execute(
            _INSERT, (key, body.sha256, body.size, attributes.content_type, metadata, now)
        )
        return _identity(body.sha256)

    def copy(self, copy: Copy, whole_files: Container[str], now: float) -> Copied:
        """A damaged source counts as missing, so that the caller uploads the bytes again."""
        current = self._digest(copy.target)
        if current not in (None, copy.sha256):
            return Copied.CONFLICT
        key = copy.target if current else copy.source
        row = self._writer.execute(
            f"SELECT {_INFO} FROM objects WHERE key = ? AND sha256 = ?", (key, copy.sha256)
        ).fetchone()
        if row is None or not self._has_body(copy.sha256, whole_files):
            return Copied.MISSING
        try:
            _info(key, *row)
        except DamagedObject:
            if current:
                raise  # No upload can replace the target's row.
            return Copied.MISSING
        if not current:
            self._writer.execute(_INSERT, (copy.target, *row, now))
        return Copied.PRESENT

    def delete(self, key: str) -> None:
        self._writer.execute("DELETE FROM objects WHERE key = ?", (key,))

    def expire(self, now: float) -> None:
        for name, area in AREAS.items():
            if area.lifetime:
                self._writer.execute(  # The character after `/` is `0`.
                    "DELETE FROM objects WHERE key > ? AND key < ? AND written_at < ?",
                    (f"{name}/", f"{name}0", now - area.lifetime),
                )

    def _keep_body(self, body: Spool) -> None:
        """It takes the place of any body with the same name, which may be damaged."""
        if body.path:
            body.path.replace(self.files / body.sha256)
            sync_folder(self.files)
        else:
            self._writer.execute(
                "INSERT INTO bodies VALUES (?, ?) ON CONFLICT (sha256) "
                "DO UPDATE SET body = excluded.body WHERE body != excluded.body",
                (body.sha256, body.held),
            )

    def _has_body(self, sha256: str, whole_files: Container[str]) -> bool:
        row = self._writer.execute("SELECT body FROM bodies WHERE sha256 = ?", (sha256,)).fetchone()
        if row:
            return isinstance(row[0], bytes) and hashlib.sha256(row[0]).hexdigest() == sha256
        return sha256 in whole_files and (self.files / sha256).exists()

    def _digest(self, key: str) -> str | None:
        row = self._writer.execute("SELECT sha256 FROM objects WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None


def whole_files_among(folder: Path, names: Iterable[str]) -> set[str]:
    """The files that are there, can be read, and hold the bytes that they are named for."""
    whole = set()
    for name in names:
        with suppress(OSError):
            if sha256_of_file(folder / name) == name:
                whole.add(name)
    return whole


def remove_orphans(folder: Path, before: float) -> None:
    """Removes the files from before that time that no row names."""
    sweep_spool(folder / "spool", before)
    with (folder / "lock").open("ab") as lock, closing(_connect(folder)) as connection:
        for path in files_from_before(folder / "files", before):
            with _locked(lock):
                query = "SELECT 1 FROM objects WHERE sha256 = ? LIMIT 1"
                if not connection.execute(query, (path.name,)).fetchall():
                    path.unlink(missing_ok=True)


def compact(folder: Path, erase: bool) -> None:
    """Rebuilding the database holds up every writer, so erasing, which tokens ask for, avoids it.

    Deleted rows have been zeroed, so it is enough to empty the log, with two exceptions. Format 1
    did not ask for zeroing, so the first erasure after it rebuilds. And in rare cases SQLite leaves
    a stale copy of a row within a page that it rearranges, so the next plain compaction rebuilds.
    """
    remove_orphans(folder, math.inf)
    from_format_1, purged = folder / _FROM_FORMAT_1, folder / _PURGED
    with (folder / "lock").open("ab") as lock, _locked(lock), closing(_connect(folder)) as database:
        if erase:
            _leave_note(purged)
            rebuilds = from_format_1.exists()
        else:
            (free,) = database.execute("PRAGMA freelist_count").fetchone()
            (total,) = database.execute("PRAGMA page_count").fetchone()
            rebuilds = purged.exists() or 4 * free >= total
        database.execute("PRAGMA fullfsync = ON")
        if rebuilds:
            database.execute("VACUUM")
            from_format_1.unlink(missing_ok=True)
        if purged.exists() or rebuilds:
            is_busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if is_busy and purged.exists():
                raise BackendError(f"another program is reading {folder / 'store.db'}: close it")
        if rebuilds:
            purged.unlink(missing_ok=True)


def _leave_note(path: Path) -> None:
    path.touch()
    sync_folder(path.parent)


@contextmanager
def _locked(lock: BinaryIO) -> Iterator[None]:
    fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)


def _connect(folder: Path) -> sqlite3.Connection:
    return sqlite3.connect(folder / "store.db", isolation_level=None, check_same_thread=False)


def _identity(sha256: str) -> str:
    return f'"{sha256}"'


def _info(key: str, sha256: object, size: object, content_type: object, metadata: str) -> Info:
    """SQLite lets any column hold any type, so a damaged row can hold anything."""
    if isinstance(sha256, str) and isinstance(size, int) and isinstance(content_type, str):
        with suppress(ValidationError):
            names = {} if metadata == "" else _METADATA.validate_json(metadata)
            return Info(_identity(sha256), size, Attributes(content_type, names))
    raise DamagedObject(f"{key} has invalid metadata")
