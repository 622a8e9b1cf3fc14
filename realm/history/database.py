"""The one SQLite file that holds a workspace's history. Its transactions make a crash harmless."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from realm.folders import make_private
from realm.history import codes, long_path
from realm.kernel import errors
from realm.kernel.errors import RealmError

FORMAT = 2
FILE_NAME = "history.db"
_FILE = "SELECT CAST(file AS BLOB) FROM pragma_database_list"
_ROOM, _PAGES_AT_ONCE = 8 << 20, 24

_FORMAT_1 = """
-- An empty store is not worth waiting for the disk.
PRAGMA synchronous = OFF;
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN;
-- Compressed contents, by their hash.
CREATE TABLE objects (digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
-- The workspace as of the latest checkpoint.
CREATE TABLE files (path BLOB PRIMARY KEY, entry BLOB NOT NULL, stamp BLOB NOT NULL) WITHOUT ROWID;
CREATE INDEX left_out ON files (path) WHERE substr(entry, 1, 1) = x'78';
CREATE TABLE checkpoints (
    id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL, kind TEXT NOT NULL,
    undone INTEGER NOT NULL DEFAULT 0, details TEXT NOT NULL
);
-- How each checkpoint differs from the one before. An earlier state is `files` with these reversed.
CREATE TABLE changes (
    checkpoint INTEGER, path BLOB, before BLOB, after BLOB, PRIMARY KEY (checkpoint, path)
) WITHOUT ROWID;
PRAGMA user_version = 1;
COMMIT;
"""
_FORMAT_2 = """
BEGIN;
-- Single facts, as JSON.
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
-- What a sandbox wrote and the folder has not taken. No entry is a deletion.
CREATE TABLE held (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB NOT NULL, entry BLOB,
    in_force INTEGER NOT NULL, details TEXT NOT NULL
);
CREATE INDEX held_paths ON held (path);
PRAGMA user_version = 2;
COMMIT;
"""


def open_file(file: Path) -> sqlite3.Connection:
    """Make a private SQLite file if need be, and open it."""
    make_private(file.parent)
    os.close(os.open(file := file.resolve(), os.O_CREAT | os.O_RDWR, 0o600))
    opener = long_path.connect if len(bytes(file)) > long_path.LONG else sqlite3.connect
    db: sqlite3.Connection = opener(file, isolation_level=None, check_same_thread=False)
    return db


def connect(folder: Path) -> sqlite3.Connection:
    db = open_file(folder / FILE_NAME)
    try:
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            reason = f"this workspace's history has format {found}, and this Realm reads {FORMAT}"
            raise RealmError(codes.HISTORY_TOO_NEW, reason, "upgrade Realm")
        for upgrade in (_FORMAT_1, _FORMAT_2)[found:]:
            db.executescript(upgrade)
        # A power cut may lose the latest checkpoints, but never damages earlier ones.
        db.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16777216;"
            "PRAGMA temp_store = MEMORY; PRAGMA cache_size = -4096;"
            # Some builds overwrite what is deleted, which needs as much room again.
            "PRAGMA secure_delete = OFF"
        )
    except BaseException:
        db.close()
        raise
    return db


def check(folder: Path) -> None:
    """Raise if there is a store that cannot be opened. It reads only the first pages."""
    if (folder / FILE_NAME).exists():
        with map_errors(folder), closing(connect(folder)) as db:
            db.execute("SELECT max(id) FROM checkpoints")


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """One within another is part of it."""
    if db.in_transaction:
        yield
        return
    db.execute("BEGIN")
    with db:
        yield


def is_short_of_room(db: sqlite3.Connection) -> bool:
    """Whether the disk could not take a log as large as the store."""
    with suppress(OSError):
        file = os.fsdecode(db.execute(_FILE).fetchone()[0])
        disk = os.statvfs(file)
        return bool(disk.f_blocks) and disk.f_bavail * disk.f_frsize < os.stat(file).st_size + _ROOM
    return False


def compact(db: sqlite3.Connection) -> None:
    """Give the free pages back. Each that moves is first written to the log."""
    pages = _PAGES_AT_ONCE if is_short_of_room(db) else 0
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    free = db.execute("PRAGMA freelist_count").fetchone()[0]
    for _ in range(0, free, pages or free or 1):
        db.executescript(f"PRAGMA incremental_vacuum({pages}); PRAGMA wal_checkpoint(TRUNCATE)")


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob(f"{FILE_NAME}*"))


@contextmanager
def map_errors(folder: Path) -> Iterator[None]:
    """Give SQLite's and the system's failures their codes."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        kind = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if kind in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise codes.damaged(str(error), folder) from error
        if kind == sqlite3.SQLITE_FULL or not os.statvfs(folder).f_bavail:
            failure = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        else:
            failure = OSError(errno.EIO, str(error))
        raise errors.from_os_error(failure, f"save the history in {folder}") from error
    except OSError as error:
        raise errors.from_os_error(error, "save or restore the workspace's files") from error
