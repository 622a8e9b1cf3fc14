"""A program that copies one SQLite database, in a jail where it sees only that one's folder.

A database in the copy is hostile input: its journal can name any file for SQLite to delete.
"""

import hashlib
import os
import sqlite3
import sys
from urllib.parse import quote

from realm.guest import linux

BUSY, CHANGED = 3, 4
_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
# The journal mode and the counters, which a backup or a checkpoint changes.
_VOLATILE = ((18, 20), (24, 28), (40, 44), (92, 100))
_PATIENCE_SECONDS = 1


def _scratch(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path)
    db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
    return db


def _digest(fd: int) -> str:
    header = bytearray(os.read(fd, 100))
    for start, end in _VOLATILE if header else ():
        header[start:end] = bytes(end - start)
    hasher = hashlib.sha256(header)
    while data := os.read(fd, 1 << 20):
        hasher.update(data)
    return hasher.hexdigest()


def _stop_if_busy(status: int, *_: int) -> None:
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        sys.exit(BUSY)


def main() -> None:
    """Takes the folder's descriptor, the database's name, whether to jail, and a file for a
    snapshot, whose hash it prints. Given a hash and a source too, it then writes that in."""
    folder, name, jailed, snapshot, *writing = sys.argv[1:]
    into, fd = _scratch(snapshot), os.open(snapshot, os.O_RDONLY)
    source = (
        sqlite3.connect(f"file:{quote(os.fsencode(writing[1]))}?immutable=1", uri=True)
        if writing
        else None
    )
    os.fchdir(int(folder))
    if jailed:
        if os.geteuid():
            linux.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNET)
        os.chroot(".")
    os.close(int(folder))

    def connect() -> sqlite3.Connection:
        return sqlite3.connect(
            f"file:./{quote(os.fsencode(name))}?mode=rw", timeout=_PATIENCE_SECONDS, uri=True
        )

    try:
        reader = connect()
        is_wal = reader.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
        # It stays open, since closing it would drop this process's locks.
        header = os.open(name, os.O_RDONLY | os.O_NOFOLLOW)

        def last_change() -> object:
            """With a rollback journal, the writer's lock keeps `reader` out too."""
            return (
                reader.execute("PRAGMA data_version").fetchall()
                if is_wal
                else os.pread(header, 4, 24)
            )

        version = last_change()
        reader.backup(into, progress=_stop_if_busy)
        digest = _digest(fd)
        if source:
            if digest != writing[0]:
                sys.exit(CHANGED)
            checked: list[bool] = []

            def check_once_locked(status: int, remaining: int, _: int) -> None:
                _stop_if_busy(status)
                if remaining and not checked:
                    checked.append(True)
                    if last_change() != version:
                        sys.exit(CHANGED)

            source.backup(target := connect(), pages=1, progress=check_once_locked)
            target.close()
        reader.close()
    except sqlite3.Error as error:
        sys.exit(BUSY if "locked" in str(error) else str(error))
    print(digest)
