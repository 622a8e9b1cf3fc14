"""The base: how each path was on both sides when they last agreed."""

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from realm.history import database
from realm.history.database import transaction
from realm.history.entries import FILE, LINK, Seen
from realm.history.store import beneath, rows_at
from realm.workspace.watcher import Side

FILE_NAME = "base.db"
#: A path's roles. The copy has a stand-in for a `SECRET`, and a mount point for a `MOUNT`.
#: `HELD` is a held change that is in force inside. A `LANDMARK` tells what the host would run.
#: A `LOG` differs on the two sides until the job that writes it has closed it.
SECRET, MOUNT, HELD, DATABASE, LANDMARK, LOG = 1, 2, 4, 8, 16, 32
#: No file has this stamp, so one whose row has it counts as changed.
STALE = Seen(FILE, 0).stamp()
_LANDMARKS = ("/HEAD", "/config", "/config.worktree")

_SCHEMA = """
PRAGMA synchronous = OFF;
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 4194304;
PRAGMA temp_store = MEMORY;
CREATE TABLE IF NOT EXISTS paths (
    path BLOB PRIMARY KEY, folder BLOB, copy BLOB, role INTEGER NOT NULL, note BLOB NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS marked ON paths (role) WHERE role != 0;
CREATE TABLE IF NOT EXISTS refs (
    repository BLOB, name BLOB, value BLOB NOT NULL, PRIMARY KEY (repository, name)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
"""


class Row(NamedTuple):
    #: The stamp on each side. None is no such path there.
    folder: bytes | None = None
    copy: bytes | None = None
    role: int = 0
    #: What its role needs to remember.
    note: bytes = b""


NO_ROW = Row()


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def is_landmark(path: str) -> bool:
    return f"/{path}".endswith(_LANDMARKS)


class Base:
    """It is never synced to disk: a copy that was not closed before a reboot is made anew."""

    def __init__(self, folder: Path) -> None:
        self.db = database.open_file(folder / FILE_NAME)
        try:
            self.db.executescript(_SCHEMA)
            rows = self.db.execute("SELECT * FROM paths WHERE role != 0")
            #: The rows that have a role.
            self.marked = {_text(path): Row(*row) for path, *row in rows}
            notes = self.db.execute("SELECT * FROM notes")
            self.notes: dict[str, Any] = {key: json.loads(value) for key, value in notes}
        except sqlite3.Error:
            self.db.close()
            raise

    def reset(self) -> None:
        self.db.executescript(
            "BEGIN; DELETE FROM notes; DELETE FROM paths; DELETE FROM refs; COMMIT"
        )
        self.marked, self.notes = {}, {}

    def note(self, **values: object) -> None:
        if not values.items() <= self.notes.items():
            rows = [(key, json.dumps(value)) for key, value in values.items()]
            with transaction(self.db):
                self.db.executemany("REPLACE INTO notes VALUES (?, ?)", rows)
            self.notes |= values

    def with_role(self, role: int) -> dict[str, Row]:
        return {path: row for path, row in self.marked.items() if row.role & role}

    def rows(self, paths: Iterable[str]) -> dict[str, Row]:
        return {_text(p): Row(*row) for p, *row in rows_at(self.db, "SELECT * FROM paths", paths)}

    def stamps_beneath(self, side: Side, folder: str) -> dict[str, bytes]:
        query = f"SELECT path, {side} FROM paths WHERE path > ? AND path < ? AND {side} NOT NULL"
        rows = self.db.execute(query, beneath(folder))
        return {path.decode(errors="surrogateescape"): stamp for path, stamp in rows}

    def folders_in_copy(self) -> list[str]:
        """With the mount points."""
        query = "SELECT path FROM paths WHERE substr(copy, 1, 1) IN (x'64', x'6d')"
        return [_text(path) for (path,) in self.db.execute(query)]

    def has_files_beneath(self, folder: str) -> bool:
        query = "SELECT 1 FROM paths WHERE path > ? AND path < ? AND substr(folder, 1, 1) = x'66'"
        return self.db.execute(query, beneath(folder)).fetchone() is not None

    def count_files(self) -> int:
        """Those on both sides, without git's own."""
        query = (
            "SELECT count(*) FROM paths WHERE substr(folder, 1, 1) = x'66' AND copy NOT NULL "
            "AND NOT instr(path, CAST('.git/' AS BLOB))"
        )
        return int(self.db.execute(query).fetchone()[0])

    def put(self, rows: Mapping[str, Row]) -> None:
        kept, gone = [], []
        for path, row in rows.items():
            name = path.encode(errors="surrogateescape")
            if is_landmark(path) or (row.folder and row.folder[:1] == LINK):
                row = row._replace(role=row.role | LANDMARK)
            exists = row.folder or row.copy
            if exists and row.role:
                self.marked[path] = row
            elif path in self.marked:
                del self.marked[path]
            if exists:
                kept.append((name, *row))
            else:
                gone.append((name,))
        with transaction(self.db):
            self.db.executemany("DELETE FROM paths WHERE path = ?", gone)
            self.db.executemany("REPLACE INTO paths VALUES (?, ?, ?, ?, ?)", sorted(kept))

    def refs(self, repository: str, names: Iterable[str] | None = None) -> dict[str, bytes]:
        query, key = "SELECT name, value FROM refs WHERE repository = ?", os.fsencode(repository)
        if names is None:
            return {_text(name): value for name, value in self.db.execute(query, (key,))}
        found = (self.db.execute(f"{query} AND name = ?", (key, os.fsencode(n))) for n in names)
        return {_text(name): value for rows in found for name, value in rows}

    def put_refs(self, repository: str, values: Mapping[str, bytes | None]) -> None:
        with transaction(self.db):
            for name, value in values.items():
                key = os.fsencode(repository), os.fsencode(name)
                if value:
                    self.db.execute("REPLACE INTO refs VALUES (?, ?, ?)", (*key, value))
                else:
                    self.db.execute("DELETE FROM refs WHERE repository = ? AND name = ?", key)
