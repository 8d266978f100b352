"""How `store.db` is set up, so that a deletion leaves no trace in it and gives its space back."""

import math
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from gateway.data_folder import sync_folder
from gateway.errors import BackendError, DiskFull
from gateway.storage.disk import HEADROOM, MIB, Reserve

# Format 2 may hold packed versions, which a Sitegate that reads only format 1 would serve as empty
# sites. Both are read and written by the same statements, with or without the `padding` below.
FORMAT_VERSION = 2

# SQLite zeroes a deleted row and its overflow pages, but not the copies of the row's start that it
# leaves behind when it rearranges a table. The padding fills that start, which is 489 bytes plus
# whatever does not fill an overflow page of 4,092. So a body is only ever in overflow pages.
_PADDING = "zeroblob(512 + 4091 - (length(body) + 4091) % 4092)"
_MAX_PADDING = 512 + 4091
_PAGE_BYTES = 4096

_SETTINGS = f"""
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;  -- A plain fsync on macOS stops at the drive's cache.
PRAGMA secure_delete = ON;  -- Builds of SQLite differ in their default.
PRAGMA journal_size_limit = {HEADROOM};
-- With these two, a transaction needs no disk until it commits.
PRAGMA cache_spill = OFF;
PRAGMA temp_store = MEMORY;
"""
_SCHEMA = f"""
PRAGMA page_size = {_PAGE_BYTES};
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE objects (
    key TEXT PRIMARY KEY, sha256 TEXT NOT NULL, size INTEGER NOT NULL,
    content_type TEXT NOT NULL, metadata TEXT NOT NULL, written_at REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX objects_by_body ON objects (sha256);
CREATE TABLE bodies (
    sha256 TEXT NOT NULL UNIQUE, padding BLOB AS ({_PADDING}) STORED, body BLOB NOT NULL
);
CREATE TRIGGER drop_unused_body AFTER DELETE ON objects
WHEN NOT EXISTS (SELECT 1 FROM objects WHERE sha256 = old.sha256)
BEGIN DELETE FROM bodies WHERE sha256 = old.sha256; END;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_IS_CONVERTED = """
SELECT 1 FROM pragma_auto_vacuum, pragma_table_xinfo('bodies')
WHERE auto_vacuum AND name = 'padding'
"""


def connect(folder: Path) -> sqlite3.Connection:
    database = sqlite3.connect(folder / "store.db", isolation_level=None, check_same_thread=False)
    database.executescript(_SETTINGS)
    return database


def prepare(database: sqlite3.Connection, folder: Path, upgrade: bool) -> None:
    """Creates the tables, or checks their format."""
    version = _pragma(database, "user_version")
    if version > FORMAT_VERSION:
        raise BackendError(
            f"{folder} has format {version}, and this Sitegate reads up to {FORMAT_VERSION}: "
            "upgrade Sitegate"
        )
    if version == 0:
        database.executescript(_SCHEMA)
        sync_folder(folder.parent)
    elif upgrade and version < FORMAT_VERSION:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    database.execute("PRAGMA journal_mode = WAL")


def convert(database: sqlite3.Connection, folder: Path, reserve: Reserve) -> None:
    """Gives an earlier release's database today's schema, and so wipes what it had deleted.

    The rows are copied to a new file, which is written back through the log in one transaction.
    So other processes can keep the database open, and a crash leaves it as it was.
    """
    if database.execute(_IS_CONVERTED).fetchall():
        return
    (bodies,) = database.execute("SELECT count(*) FROM bodies").fetchone()
    needed, path = 2 * (bytes_in_use(database) + bodies * _MAX_PADDING), folder / "converted.db"
    with reserve.lending(needed):
        if shutil.disk_usage(folder).free < needed:
            raise DiskFull(
                f"{folder / 'store.db'} keeps what was deleted until it has been converted, once: "
                f"make {math.ceil(needed / MIB):,} MiB free on its disk, and run this again"
            )
        with closing(sqlite3.connect(path, isolation_level=None)) as new:
            path.unlink()  # A crash then leaves no copy behind.
            new.executescript(f"PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON; {_SCHEMA}")
            new.execute("ATTACH ? AS old", (os.fsencode(folder / "store.db"),))
            new.execute("INSERT INTO main.objects SELECT * FROM old.objects")
            new.execute("INSERT INTO main.bodies SELECT sha256, body FROM old.bodies")
            database.execute("PRAGMA cache_spill = ON")  # It may not fit in memory.
            new.backup(database)
        empty_log(database)


def bytes_in_use(database: sqlite3.Connection) -> int:
    return (_pragma(database, "page_count") - _pragma(database, "freelist_count")) * _PAGE_BYTES


def empty_log(database: sqlite3.Connection) -> bool:
    """Moves the log into the database. Returns False if a reader still needs the log."""
    return not _pragma(database, "wal_checkpoint(TRUNCATE)")


def _pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])
