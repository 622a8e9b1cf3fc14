"""The checkpoints, their changes, and the latest state of every path."""

import json
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

from realm.folders import within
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
from realm.workspace.tree import ancestors

#: `undo` takes back a `command` or a `restore`. A `gap` is what is left of evicted checkpoints.
Kind = Literal["start", "edits", "command", "undo", "restore", "gap"]

#: A path's entry and its stamp, or None if it is gone.
Found = tuple[Entry, bytes] | None

#: The note that says how far the user has looked.
REVIEWED = "reviewed"
_BATCH = 500
_NOT_COVERED, _NO_FILE = {None, LEFT_OUT}, {None, FOLDER}
_NO_SUCH = "`realm log` lists those that there are"


@dataclass(frozen=True)
class Cause:
    """Why a checkpoint is made."""

    kind: Kind = "edits"
    command: str | None = None
    #: Whether another command may have written too.
    mixed: bool = False
    label: str | None = None
    #: Made even if nothing changed.
    asked_for: bool = False
    #: An earlier checkpoint of the same command, which this one joins if it can.
    extends: int | None = None
    #: Whether nobody waits for the command, and once it has ended, its status.
    job: bool = False
    exit_code: int | None = None
    #: The dependency folders in which it added or removed packages.
    dependencies: tuple[str, ...] = ()
    #: What it has renamed as a whole, in order: each old path with the new one.
    renames: tuple[tuple[str, str], ...] = ()
    #: For an undo, its step, and whether an agent asked for it.
    undoes: int | None = None
    by_agent: bool = False


def verb(change: Change) -> str:
    return "added" if not change.before else "deleted" if not change.after else "changed"


def counts(changes: Mapping[str, Change]) -> dict[str, int]:
    """Files by what happened to them. Folders count only if there is nothing else."""
    files = {
        p: c for p, c in changes.items() if not _NO_FILE.issuperset(map(kind_of, c))
    } or changes
    found = Counter("git" if is_gits(path) else verb(change) for path, change in files.items())
    return {name: found[name] for name in ("added", "changed", "deleted", "git")}


def beneath(path: str) -> tuple[bytes, bytes]:
    # "0" is the character after "/". No name sorts above 256 bytes of 0xff.
    return (os.fsencode(f"{path}/"), os.fsencode(f"{path}0")) if path else (b"", b"\xff" * 256)


def rows_at(db: sqlite3.Connection, select: str, paths: Iterable[str]) -> Iterator[Any]:
    names = [path.encode(errors="surrogateescape") for path in paths]
    for start in range(0, len(names), _BATCH):
        batch = names[start : start + _BATCH]
        yield from db.execute(f"{select} WHERE path IN ({','.join('?' * len(batch))})", batch)


def is_loss(path: str, change: Change) -> bool:
    return not change.after and is_missed(path, change.before)


def _matters(path: str, change: Change, moved: list[str]) -> bool:
    if not _NOT_COVERED.issuperset(map(kind_of, change)):
        return True
    return is_loss(path, change) and not any(within(path, old) for old in moved)


def _pack(entry: Entry | None) -> bytes | None:
    return entry.pack() if entry else None


def joined(renames: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """With each that only goes on from the one before taken together with that."""
    found: list[tuple[str, str]] = []
    for old, new in renames:
        found.append((found.pop()[0] if found and found[-1][1] == old else old, new))
    return found


def _optional_details(cause: Cause) -> dict[str, Any]:
    names = ("mixed", "job", "dependencies", "renames", "undoes", "by_agent")
    found = {name: value for name in names if (value := getattr(cause, name))}
    return found if cause.exit_code is None else found | {"exit_code": cause.exit_code}


class CheckpointStore:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        #: Whether a checkpoint has been extended, which leaves contents that nothing refers to.
        self.has_garbage = False

    def latest(self) -> int:
        return int(self.db.execute("SELECT coalesce(max(id), 0) FROM checkpoints").fetchone()[0])

    def lookup(self, path: str) -> tuple[Entry | None, bytes | None]:
        """The entry and the stamp that the latest checkpoint has for a path."""
        query = "SELECT entry, stamp FROM files WHERE path = ?"
        entry, stamp = self.db.execute(query, (os.fsencode(path),)).fetchone() or (None, None)
        return unpack(entry), stamp

    def entry(self, path: str) -> Entry | None:
        return self.lookup(path)[0]

    def entry_at(self, path: str, checkpoint: int) -> Entry | None:
        query = (
            "SELECT before FROM checkpoints CROSS JOIN changes ON checkpoint = id AND path = ? "
            "WHERE id > ? ORDER BY id LIMIT 1"
        )
        row = self.db.execute(query, (os.fsencode(path), checkpoint)).fetchone()
        return unpack(row[0]) if row else self.entry(path)

    def lookups(self, paths: Iterable[str]) -> dict[str, Found]:
        """`lookup` for each, in far fewer queries."""
        found: dict[str, Found] = dict.fromkeys(paths)
        for name, data, stamp in rows_at(self.db, "SELECT path, entry, stamp FROM files", found):
            if entry := unpack(data):
                found[name.decode(errors="surrogateescape")] = entry, stamp
        return found

    def entries(self, paths: Iterable[str]) -> dict[str, Entry | None]:
        return {path: found and found[0] for path, found in self.lookups(paths).items()}

    def note(self, key: str) -> Any:
        row = self.db.execute("SELECT value FROM notes WHERE key = ?", (key,)).fetchone()
        return row and json.loads(row[0])

    def set_note(self, key: str, value: object) -> None:
        self.db.execute("REPLACE INTO notes VALUES (?, ?)", (key, json.dumps(value)))

    def stamps_beneath(self, path: str) -> dict[str, bytes]:
        rows = self.db.execute(
            "SELECT path, stamp FROM files WHERE path > ? AND path < ?", beneath(path)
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

    def put(self, found: Mapping[str, Found]) -> None:
        """Take these in as how things have been all along, with no checkpoint."""
        with transaction(self.db):
            gone = ((os.fsencode(path),) for path, now in found.items() if not now)
            self.db.executemany("DELETE FROM files WHERE path = ?", gone)
            rows = sorted(
                (os.fsencode(p), now[0].pack(), now[1]) for p, now in found.items() if now
            )
            self.db.executemany("REPLACE INTO files VALUES (?, ?, ?)", rows)

    def record(
        self, cause: Cause, found: Mapping[str, Found]
    ) -> tuple[int | None, dict[str, Change]]:
        """Make a checkpoint of what was `found`. All or nothing."""
        latest = self.latest()
        changes, before = {}, self.entries(found) if latest else {}
        for path, now in found.items():
            change = Change(before.get(path), now[0] if now else None)
            if change.before != change.after:
                changes[path] = change
        moved = [old for old, _ in cause.renames]
        covered = {p: change for p, change in changes.items() if _matters(p, change, moved)}
        made, is_news = None, bool(covered or cause.dependencies or moved)
        with transaction(self.db):
            self.put(found)
            if is_news and cause.extends and self._can_extend(cause.extends, latest):
                made = self._extend(cause.extends, latest, cause, covered)
            elif is_news or not latest or cause.asked_for:
                kind = "start" if not latest else cause.kind if is_news else "edits"
                made = self.add(kind, cause, counts(covered))
                # Nothing comes before the first, so its changes would never be reversed.
                self.put_changes(made, covered if latest else {})
        return made, changes

    def _can_extend(self, earlier: int, latest: int) -> bool:
        """It has to move past the user's edits since, so those must be to other paths."""
        since = list(self.checkpoints("id >= ?", earlier))
        if not since or since[-1]["id"] != earlier or any(one.get("asked_for") for one in since):
            return False
        first = since.pop()
        is_closed = first["undone"] or "undone_paths" in first or "left" in first
        is_seen = (self.note(REVIEWED) or {}).get("checkpoint", 0) >= earlier
        if is_closed or is_seen or any(one["kind"] != "edits" for one in since):
            return False
        if not since:
            return True
        own, edited = self.changes(earlier).keys(), self.changes(earlier + 1, latest).keys()
        return all(
            one.isdisjoint(up for path in other for up in (path, *ancestors(path)))
            for one, other in ((own, edited), (edited, own))
        )

    def _extend(
        self, earlier: int, latest: int, cause: Cause, covered: dict[str, Change]
    ) -> int | None:
        known, self.has_garbage = self.changes(earlier), True
        net = known | {
            p: Change(known[p].before, new.after) if p in known else new
            for p, new in covered.items()
        }
        net = {path: change for path, change in net.items() if change.before != change.after}
        so_far = self.find(earlier)
        touched = sorted({*so_far.get("dependencies", ()), *cause.dependencies})
        renames = (*((old, new) for old, new in so_far.get("renames", ())), *cause.renames)
        cause = replace(cause, dependencies=tuple(touched), renames=renames)
        is_empty = not (net or touched or any(old != new for old, new in joined(renames)))
        if earlier != latest or is_empty:
            self.db.execute("DELETE FROM checkpoints WHERE id = ?", (earlier,))
            self.put_changes(earlier, {})
            if is_empty:
                return None
            self.put_changes(made := self.add(cause.kind, cause, counts(net)), net)
            return made
        for path in covered:
            key = earlier, os.fsencode(path)
            self.db.execute("DELETE FROM changes WHERE checkpoint = ? AND path = ?", key)
            if path in net:
                self.db.execute(
                    "INSERT INTO changes VALUES (?, ?, ?, ?)", (*key, *map(_pack, net[path]))
                )
        self.amend(earlier, counts=counts(net), **_optional_details(cause))
        return earlier

    def add(self, kind: Kind, cause: Cause, numbers: dict[str, int]) -> int:
        """A checkpoint with no changes yet."""
        details: dict[str, object] = {"command": None, "mixed": False, "label": cause.label}
        details["counts"] = numbers
        if kind not in ("start", "edits"):
            details |= {"command": cause.command, **_optional_details(cause)}
        details |= {"renames": cause.renames} if cause.renames else {}
        details |= {"asked_for": True} if cause.asked_for else {}
        query = "INSERT INTO checkpoints (at, kind, details) VALUES (?, ?, ?)"
        return int(self.db.execute(query, (time.time(), kind, json.dumps(details))).lastrowid or 0)

    def put_changes(self, checkpoint: int, changes: Mapping[str, Change]) -> None:
        rows = ((checkpoint, os.fsencode(p), *map(_pack, change)) for p, change in changes.items())
        self.db.execute("DELETE FROM changes WHERE checkpoint = ?", (checkpoint,))
        self.db.executemany("INSERT INTO changes VALUES (?, ?, ?, ?)", rows)

    def changes(
        self, first: int, last: int | None = None, *, but: Iterable[str] = ()
    ) -> dict[str, Change]:
        """What the checkpoints from `first` to `last` changed, taken together.

        `but` are folders to leave out, with all that is in them.
        """
        skipped = [name for one in but for name in (os.fsencode(one), *beneath(one))]
        query = "SELECT path, before, after FROM changes WHERE checkpoint BETWEEN ? AND ?"
        query += " AND path != ? AND NOT (path > ? AND path < ?)" * (len(skipped) // 3)
        merged: dict[bytes, tuple[bytes | None, bytes | None]] = {}
        for path, before, after in self.db.execute(
            f"{query} ORDER BY checkpoint", (first, last or first, *skipped)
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

    def touches(self, checkpoint: Checkpoint, only: Sequence[str]) -> bool:
        """Whether it changed anything at or beneath these paths. None of them means all."""
        named = {*checkpoint.get("dependencies", ()), *chain(*checkpoint.get("renames", ()))}
        if not (only and all(only)) or not named.isdisjoint(only):
            return True
        select = "SELECT 1 FROM changes WHERE checkpoint = ?1 AND"
        query = f"{select} path = ?2 UNION ALL {select} path > ?3 AND path < ?4 LIMIT 1"
        keys = ((checkpoint["id"], os.fsencode(path), *beneath(path)) for path in only)
        return any(self.db.execute(query, key).fetchone() for key in keys)

    def knows(self, path: str) -> bool:
        """Whether any checkpoint has it."""
        query = "SELECT 1 FROM checkpoints CROSS JOIN changes ON checkpoint = id AND path = ?"
        return bool(self.entry(path) or self.db.execute(query, (os.fsencode(path),)).fetchone())

    def require_known(self, paths: Iterable[str]) -> None:
        for path in (one for one in paths if one and not self.knows(one)):
            fix = "check the path, and see `realm log`"
            raise RealmError(codes.CHECKPOINT_NOT_FOUND, f"history knows no {path}", fix)

    def that_changed(self, only: Sequence[str], after: int = 0) -> Iterator[Checkpoint]:
        """Newest first."""
        later = self.checkpoints("kind != 'gap' AND id > ?", after)
        return (one for one in later if self.touches(one, only))

    def find(self, name: int | str) -> Checkpoint:
        """A checkpoint by its id, or the latest one with this label."""
        is_id = str(name).isascii() and str(name).isdigit() and len(str(name)) < 18
        among = self.checkpoints("kind != 'gap' AND id = ?", int(name)) if is_id else None
        for found in among or self.checkpoints():
            if is_id or name == found["label"]:
                return found
        raise RealmError(codes.CHECKPOINT_NOT_FOUND, f"there is no checkpoint {name!r}", _NO_SUCH)

    def amend(self, checkpoint: int, **details: object) -> None:
        query = "SELECT details FROM checkpoints WHERE id = ?"
        for (known,) in self.db.execute(query, (checkpoint,)).fetchall():
            query = "UPDATE checkpoints SET details = ? WHERE id = ?"
            self.db.execute(query, (json.dumps(json.loads(known) | details), checkpoint))

    def mark_partly_undone(self, step: int, paths: list[str]) -> None:
        self.amend(step, undone_paths=[*self.find(step).get("undone_paths", ()), *paths])

    def mark_undone(self, step: int) -> None:
        self.db.execute("UPDATE checkpoints SET undone = 1 WHERE id = ?", (step,))
