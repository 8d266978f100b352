"""The embedded store's files, and the blocking operations on them.

    store.db   one row for each key, and one for each distinct small body
    files/     large bodies, immutable, named by their SHA-256
    spool/     bodies still arriving
    lock       held by the one process that is writing
    reserve    space that is held for a full disk

Keys never become file paths. A file is synced before the row that names it commits, and is placed
and removed only under the lock, so a committed row always has its bytes.
"""

import hashlib
import json
import math
import sqlite3
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from gateway.data_folder import sync_folder
from gateway.errors import BackendError, DamagedObject, DiskFull
from gateway.site.keys import PACK
from gateway.storage.disk import HEADROOM, MIB, Reserve, locked, room_on
from gateway.storage.embedded import schema
from gateway.storage.spool import Spool, sha256_of_file, sweep_spool
from gateway.storage.store import Attributes, Copied, Entry, Info
from signer import Condition, Copy
from signer.grants import MAX_OBJECT_BYTES
from signer.keys import AREAS

_INFO = "sha256, size, content_type, metadata"
_INSERT = "INSERT INTO objects VALUES (?, ?, ?, ?, ?, ?)"
_METADATA = TypeAdapter(dict[str, str])
_ESSENTIAL = tuple(f"{name}/" for name, area in AREAS.items() if area.essential)


class Database:
    """An open store. The reading methods belong to one thread, and the writing ones to another."""

    def __init__(self, folder: Path, upgrade: bool) -> None:
        self.files, self.spool = folder / "files", folder / "spool"
        self.reserve = Reserve(folder / "reserve")
        self._folder, self._lock = folder, folder / "lock"
        self._largest_pack = 0
        self._room = 0  # What the transaction under way may still take of the disk.
        self._deleted: set[str] = set()  # The bodies of the rows that it has deleted.
        self._last_failure = ""
        for each in (folder, self.files, self.spool):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as resources:
            with locked(self._lock), self.reserve.lending(MIB):  # Opening makes the log's index.
                self._writer = resources.enter_context(closing(schema.connect(folder)))
                schema.prepare(self._writer, folder, upgrade)
            self._reader = resources.enter_context(closing(schema.connect(folder)))
            if upgrade:
                self._size_reserve(afresh=True)
                self.reserve.fill()
            self.close = resources.pop_all().close

    # Reading

    def stat(self, key: str) -> Info | None:
        row = self._reader.execute(f"SELECT {_INFO} FROM objects WHERE key = ?", (key,)).fetchone()
        return _info(key, *row) if row else None

    def read(self, key: str) -> tuple[Info, bytes | Path, str] | None:
        """Returns the object's info, its body or the file that holds it, and its SHA-256."""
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
        with locked(self._lock), self._writer:
            self.reserve.fill()
            self._room, self._deleted = room_on(self._folder), set()
            changes = self._writer.total_changes
            self._writer.execute("BEGIN IMMEDIATE")
            yield
            self._require_transaction()
            if self._writer.total_changes > changes:
                self._commit()

    def _commit(self) -> None:
        """Commits, and on a full disk gives back the log and the deleted files at once."""
        is_full = not room_on(self._folder)
        self._size_reserve(afresh=is_full)
        with self.reserve.lending(HEADROOM):
            self._writer.commit()
            if is_full:
                with suppress(sqlite3.Error, OSError):  # The commit stands.
                    for name in self._deleted:
                        _remove_if_orphan(self._writer, self.files / name)
                    schema.empty_log(self._writer)
        self.reserve.fill()

    def _size_reserve(self, *, afresh: bool) -> None:
        """Provides for the log, and for the two packs that a purge rewrites at a time."""
        if afresh:
            query = "SELECT max(CAST(size AS INTEGER)) FROM objects WHERE key > ? AND key < ?"
            self._largest_pack = self._writer.execute(query, _bounds("pack")).fetchone()[0] or 0
        for_log = MIB * (1 + 2 * schema.bytes_in_use(self._writer) // MIB)
        self.reserve.wanted = min(for_log, HEADROOM) + 2 * min(self._largest_pack, MAX_OBJECT_BYTES)

    def _take_room(self, size: int) -> None:
        """Refuses unless a body fits twice over: in the log as well, or in the reserve."""
        if self._room <= 2 * size:
            raise DiskFull(f"the disk of {self._folder} is full")
        self._room -= 2 * size

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undoes the block if it fails, and leaves the rest of the transaction."""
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
        """Fails if SQLite has rolled everything back by itself, as it does on a full disk."""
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
        is_pack = key.startswith(PACK.prefix())
        # A pack is replaced only by a purge.
        if not (key.startswith(_ESSENTIAL) or (is_pack and current)):
            self._take_room(body.size)
        if is_pack:
            self._largest_pack = max(self._largest_pack, body.size)
        if current:
            self.delete(key)
        self._keep_body(body)
        metadata = json.dumps(dict(attributes.metadata)) if attributes.metadata else ""
        self._writer.execute(
            _INSERT, (key, body.sha256, body.size, attributes.content_type, metadata, now)
        )
        return _identity(body.sha256)

    def copy(self, copy: Copy, whole_files: Container[str], now: float) -> Copied:
        """Adds a row for the target. A damaged source counts as missing, and so is sent again."""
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
            self._take_room(0)
            self._writer.execute(_INSERT, (copy.target, *row, now))
        return Copied.PRESENT

    def delete(self, key: str) -> None:
        if current := self._digest(key):
            self._deleted.add(str(current))
        self._writer.execute("DELETE FROM objects WHERE key = ?", (key,))

    def expire(self, area: str, before: float) -> bool:
        """Deletes a few of an area's objects from before that time. Returns False if none is."""
        query = "SELECT key FROM objects WHERE key > ? AND key < ? AND written_at < ? LIMIT 32"
        keys = self._writer.execute(query, (*_bounds(area), before)).fetchall()
        for (key,) in keys:
            self.delete(key)
        return bool(keys)

    def _keep_body(self, body: Spool) -> None:
        """Stores a body in place of any with the same name, which may be damaged."""
        if body.path:
            with self.reserve.lending(MIB):  # The folder may have to grow.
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
    """Returns the files that can be read, and hold the bytes that they are named for."""
    whole = set()
    for name in names:
        with suppress(OSError):
            if sha256_of_file(folder / name) == name:
                whole.add(name)
    return whole


def remove_orphans(folder: Path, before: float) -> None:
    """Removes the files that no row names, and what was spooled before that time."""
    sweep_spool(folder / "spool", before)
    with closing(schema.connect(folder)) as database:
        for path in (folder / "files").iterdir():
            with locked(folder / "lock"):
                _remove_if_orphan(database, path)


def _remove_if_orphan(database: sqlite3.Connection, file: Path) -> None:
    query = "SELECT 1 FROM objects WHERE sha256 = ? LIMIT 1"
    if not database.execute(query, (file.name,)).fetchall():
        file.unlink(missing_ok=True)


def compact(folder: Path, reserve: Reserve, erase: bool) -> None:
    """Removes unused files, and empties the log. The database itself shrinks as it commits."""
    remove_orphans(folder, math.inf)
    with locked(folder / "lock"), closing(schema.connect(folder)) as database:
        schema.convert(database, folder, reserve)
        with reserve.lending(HEADROOM):
            if not schema.empty_log(database) and erase:
                raise BackendError(f"another program is reading {folder / 'store.db'}: close it")
    reserve.fill()


def _bounds(area: str) -> tuple[str, str]:
    return f"{area}/", f"{area}0"  # The character after `/` is `0`.


def _identity(sha256: str) -> str:
    return f'"{sha256}"'


def _info(key: str, sha256: object, size: object, content_type: object, metadata: str) -> Info:
    """Checks a row. SQLite lets any column hold any type, so a damaged one can hold anything."""
    if isinstance(sha256, str) and isinstance(size, int) and isinstance(content_type, str):
        with suppress(ValidationError):
            names = {} if metadata == "" else _METADATA.validate_json(metadata)
            return Info(_identity(sha256), size, Attributes(content_type, names))
    raise DamagedObject(f"{key} has invalid metadata")
