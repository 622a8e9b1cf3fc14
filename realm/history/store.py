"""The checkpoints, their changes, and the latest state of every path."""

import json
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from realm.history import codes
from realm.history.database import transaction
from realm.history.entries import (
    FOLDER,
    LEFT_OUT,
    REASONS,
    Change,
    Entry,
    is_gits,
    is_missed,
    kind_of,
    unpack,
)
from realm.kernel.errors import RealmError
from realm.protocol.results import Checkpoint

#: `undo` takes back a `command` or a `restore`. A `gap` is what is left of evicted checkpoints.
Kind = Literal["start", "edits", "command", "undo", "restore", "gap"]

_BATCH = 500
_NOT_COVERED, _NO_FILE = {None, LEFT_OUT}, {None, FOLDER}
_NO_SUCH = "`realm log` lists those that there are"


@dataclass(frozen=True)
class Cause:
    """Why a checkpoint is made."""

    kind: Kind = "edits"
    command: str | None = None
    #: Whether someone else may have written too.
    mixed: bool = False
    label: str | None = None
    #: Made even if nothing changed.
    asked_for: bool = False


def verb(change: Change) -> str:
    return "added" if not change.before else "deleted" if not change.after else "changed"


def counts(changes: Mapping[str, Change]) -> dict[str, int]:
    """Files by what happened to them. Folders count only if there is nothing else."""
    files = {
        p: c for p, c in changes.items() if not _NO_FILE.issuperset(map(kind_of, c))
    } or changes
    found = Counter("git" if is_gits(path) else verb(change) for path, change in files.items())
    return {name: found[name] for name in ("added", "changed", "deleted", "git")}


def _beneath(path: str) -> tuple[bytes, bytes]:
    # "0" is the character after "/". No name sorts above 256 bytes of 0xff.
    return (os.fsencode(f"{path}/"), os.fsencode(f"{path}0")) if path else (b"", b"\xff" * 256)


def is_loss(path: str, change: Change) -> bool:
    return not change.after and is_missed(path, change.before)


def _matters(path: str, change: Change) -> bool:
    return not _NOT_COVERED.issuperset(map(kind_of, change)) or is_loss(path, change)


def _pack(entry: Entry | None) -> bytes | None:
    return entry.pack() if entry else None


class CheckpointStore:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def latest(self) -> int:
        return int(self.db.execute("SELECT coalesce(max(id), 0) FROM checkpoints").fetchone()[0])

    def lookup(self, path: str) -> tuple[Entry | None, bytes | None]:
        """The entry and the stamp that the latest checkpoint has for a path."""
        query = "SELECT entry, stamp FROM files WHERE path = ?"
        entry, stamp = self.db.execute(query, (os.fsencode(path),)).fetchone() or (None, None)
        return unpack(entry), stamp

    def entry(self, path: str) -> Entry | None:
        return self.lookup(path)[0]

    def entries(self, paths: Iterable[str]) -> dict[str, Entry | None]:
        """`entry` for each, in far fewer queries."""
        found: dict[str, Entry | None] = dict.fromkeys(paths)
        names = [path.encode(errors="surrogateescape") for path in found]
        for start in range(0, len(names), _BATCH):
            batch = names[start : start + _BATCH]
            query = f"SELECT path, entry FROM files WHERE path IN ({','.join('?' * len(batch))})"
            for name, entry in self.db.execute(query, batch):
                found[name.decode(errors="surrogateescape")] = unpack(entry)
        return found

    def stamps_beneath(self, path: str) -> dict[str, bytes]:
        rows = self.db.execute(
            "SELECT path, stamp FROM files WHERE path > ? AND path < ?", _beneath(path)
        )
        return {name.decode(errors="surrogateescape"): stamp for name, stamp in rows}

    def names_of(self, stamps: list[bytes]) -> list[str]:
        """The paths whose inode is that of one of these stamps: its hard links."""
        inodes = {stamp[-8:] for stamp in stamps}
        rows = self.db.execute("SELECT path, substr(stamp, -8) FROM files")
        return [os.fsdecode(path) for path, inode in rows if inode in inodes]

    def left_out(self) -> dict[str, str]:
        rows = self.db.execute("SELECT path, entry FROM files WHERE substr(entry, 1, 1) = x'78'")
        entries = ((os.fsdecode(path), unpack(data)) for path, data in rows)
        return {path: REASONS[entry.mode] for path, entry in entries if entry}

    def record(
        self, cause: Cause, found: Mapping[str, tuple[Entry, bytes] | None]
    ) -> tuple[int | None, dict[str, Change]]:
        """Take in what was `found`: an entry and a stamp, or None if gone. All or nothing."""
        first = not self.latest()
        changes, before = {}, {} if first else self.entries(found)
        for path, now in found.items():
            change = Change(before.get(path), now[0] if now else None)
            if change.before != change.after:
                changes[path] = change
        covered = {path: change for path, change in changes.items() if _matters(path, change)}
        made = None
        with transaction(self.db):
            gone = ((os.fsencode(path),) for path, now in found.items() if not now)
            self.db.executemany("DELETE FROM files WHERE path = ?", gone)
            rows = sorted(
                (os.fsencode(p), now[0].pack(), now[1]) for p, now in found.items() if now
            )
            self.db.executemany("REPLACE INTO files VALUES (?, ?, ?)", rows)
            if covered or first or cause.asked_for:
                kind = "start" if first else cause.kind if covered else "edits"
                made = self._add(kind, cause, counts(covered))
                # Nothing comes before the first, so its changes would never be reversed.
                self.put_changes(made, {} if first else covered)
        return made, changes

    def _add(self, kind: Kind, cause: Cause, numbers: dict[str, int]) -> int:
        step = kind not in ("start", "edits")
        details = {"command": cause.command if step else None, "mixed": cause.mixed and step}
        query = "INSERT INTO checkpoints (at, kind, details) VALUES (?, ?, ?)"
        text = json.dumps(details | {"label": cause.label, "counts": numbers})
        return int(self.db.execute(query, (time.time(), kind, text)).lastrowid or 0)

    def put_changes(self, checkpoint: int, changes: Mapping[str, Change]) -> None:
        rows = ((checkpoint, os.fsencode(p), *map(_pack, change)) for p, change in changes.items())
        self.db.execute("DELETE FROM changes WHERE checkpoint = ?", (checkpoint,))
        self.db.executemany("INSERT INTO changes VALUES (?, ?, ?, ?)", rows)

    def changes(self, first: int, last: int | None = None) -> dict[str, Change]:
        """What the checkpoints from `first` to `last` changed, taken together."""
        query = "SELECT path, before, after FROM changes WHERE checkpoint BETWEEN ? AND ?"
        merged: dict[bytes, tuple[bytes | None, bytes | None]] = {}
        for path, before, after in self.db.execute(
            f"{query} ORDER BY checkpoint", (first, last or first)
        ):
            merged[path] = (merged.get(path, (before,))[0], after)
        return {
            os.fsdecode(p): Change(unpack(old), unpack(new)) for p, (old, new) in merged.items()
        }

    def checkpoints(self, where: str = "kind != 'gap'", *values: object) -> Iterator[Checkpoint]:
        """Newest first."""
        query = (
            f"SELECT id, at, kind, undone, details FROM checkpoints WHERE {where} ORDER BY id DESC"
        )
        for number, at, kind, undone, details in self.db.execute(query, values):
            found: Checkpoint = json.loads(details)
            yield {"id": number, "at": at, "kind": kind, "undone": bool(undone), **found}

    def steps(self) -> Iterator[Checkpoint]:
        """Those that `undo` can still take back."""
        return self.checkpoints("kind IN ('command', 'restore') AND NOT undone")

    def find(self, name: int | str) -> Checkpoint:
        """A checkpoint by its id, or the latest one with this label."""
        for found in self.checkpoints():
            if str(name) in (str(found["id"]), found["label"]):
                return found
        raise RealmError(codes.CHECKPOINT_NOT_FOUND, f"there is no checkpoint {name!r}", _NO_SUCH)

    def withdraw(self, checkpoint: int, paths: Collection[str]) -> None:
        """Take these paths out of the latest checkpoint, so that the next one gets the credit."""
        changes = self.changes(checkpoint)
        kept = {path: change for path, change in changes.items() if path not in paths}
        with transaction(self.db):
            for path in changes.keys() - kept.keys():
                self.db.execute("DELETE FROM files WHERE path = ?", (name := os.fsencode(path),))
                if before := changes[path].before:
                    self.db.execute("INSERT INTO files VALUES (?, ?, x'')", (name, before.pack()))
            self.put_changes(checkpoint, kept)
            self._amend(checkpoint, "counts", counts(kept))
            if not kept:
                self.db.execute("DELETE FROM checkpoints WHERE id = ?", (checkpoint,))

    def _amend(self, checkpoint: int, key: str, value: object) -> None:
        query = "SELECT details FROM checkpoints WHERE id = ?"
        details = json.loads(self.db.execute(query, (checkpoint,)).fetchone()[0]) | {key: value}
        query = "UPDATE checkpoints SET details = ? WHERE id = ?"
        self.db.execute(query, (json.dumps(details), checkpoint))

    def mark_partly_undone(self, step: int, paths: list[str]) -> None:
        self._amend(step, "undone_paths", [*self.find(step).get("undone_paths", ()), *paths])

    def mark_undone(self, step: int) -> None:
        self.db.execute("UPDATE checkpoints SET undone = 1 WHERE id = ?", (step,))
