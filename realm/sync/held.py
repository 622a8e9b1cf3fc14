"""The held changes. Their contents are in the history's store, and are never evicted."""

import json
import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from realm.history.entries import Entry, unpack
from realm.history.store import CheckpointStore


class Held(NamedTuple):
    id: int
    path: str
    #: None is a deletion.
    entry: Entry | None
    #: Whether the sandbox still sees it.
    in_force: bool
    reason: str
    command: str | None
    at: float


def listed(store: CheckpointStore) -> list[Held]:
    """Oldest first. A path can have several."""
    rows = store.db.execute("SELECT id, path, entry, in_force, details FROM held ORDER BY id")
    return [
        Held(number, os.fsdecode(path), unpack(entry), bool(in_force), **json.loads(details))
        for number, path, entry, in_force, details in rows
    ]


def count(store: CheckpointStore) -> int:
    return int(store.db.execute("SELECT count(DISTINCT path) FROM held").fetchone()[0])


def add(
    store: CheckpointStore,
    path: str,
    entry: Entry | None,
    reason: str,
    command: str | None,
    *,
    in_force: bool,
) -> bool:
    """It takes the place of the one that is in force. False if just this is held already."""
    name, packed = os.fsencode(path), entry.pack() if entry else None
    query = "SELECT 1 FROM held WHERE path = ? AND entry IS ? AND in_force = ?"
    if store.db.execute(query, (name, packed, in_force)).fetchone():
        return False
    store.db.execute("DELETE FROM held WHERE path = ? AND (in_force OR entry IS ?)", (name, packed))
    details = json.dumps({"reason": reason, "command": command, "at": time.time()})
    store.db.execute(
        "INSERT INTO held VALUES (NULL, ?, ?, ?, ?)", (name, packed, in_force, details)
    )
    return True


def withdraw(store: CheckpointStore, paths: Iterable[str]) -> None:
    """The sandbox has itself taken these back."""
    store.db.executemany(
        "DELETE FROM held WHERE path = ? AND in_force", ((os.fsencode(p),) for p in paths)
    )


def overrule(store: CheckpointStore, paths: Iterable[str] | None = None) -> None:
    """The user's version has replaced these inside, or all. They stay held."""
    if paths is None:
        store.db.execute("UPDATE held SET in_force = 0")
    else:
        store.db.executemany(
            "UPDATE held SET in_force = 0 WHERE path = ?", ((os.fsencode(p),) for p in paths)
        )


def drop(store: CheckpointStore, changes: Iterable[Held]) -> None:
    store.db.executemany("DELETE FROM held WHERE id = ?", ((one.id,) for one in changes))
