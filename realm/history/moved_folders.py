"""Undoes the move of a folder by moving it back, with whatever it holds by now.

The work is SQLite's, since a folder may have hundreds of thousands of files.
"""

import os
from collections import Counter
from itertools import permutations

from realm.folders import within
from realm.history.entries import FOLDER, Entry, kind_of
from realm.history.store import CheckpointStore, beneath, joined
from realm.protocol.results import Checkpoint
from realm.workspace.tree import parent_of

_MOST = 50
_WITHIN = "(path = :{0} OR (path > :{0}_first AND path < :{0}_last))"
_RENAMED = "CAST(:{0} || substr({2}, length(:{1}) + 1) AS BLOB)"
_COUNT = (
    "SELECT count(*) FROM changes WHERE checkpoint = :step AND path > :{0}_first AND "
    "path < :{0}_last AND coalesce(before, after) < x'78'"
)
_ALIKE = f"""
    SELECT count(*) FROM changes AS a CROSS JOIN changes AS b
    ON b.checkpoint = :step AND b.path = {_RENAMED.format("new", "old", "a.path")}
    WHERE a.checkpoint = :step AND a.path > :old_first AND a.path < :old_last
    AND a.after IS NULL AND b.before IS NULL AND a.before = b.after
"""


def _names(**paths: str) -> dict[str, bytes]:
    found = {}
    for key, path in paths.items():
        found[key], (found[f"{key}_first"], found[f"{key}_last"]) = os.fsencode(path), beneath(path)
    return found


def find(store: CheckpointStore, step: Checkpoint) -> dict[str, str]:
    """The folders that the step did nothing to but move, and that can go back: where to."""
    renames = joined((old, new) for old, new in step.get("renames", ()))
    paths = [path for pair in renames for path in pair]
    if len(renames) > _MOST or any(within(a, b) for a, b in permutations(paths, 2)):
        return {}
    return {new: old for old, new in renames if _is_only_moved(store, step["id"], old, new)}


def _is_only_moved(store: CheckpointStore, step: int, old: str, new: str) -> bool:
    def at(path: str, checkpoint: int) -> Entry | None:
        return store.entry_at(path, checkpoint) if path else Entry(FOLDER, 0)

    # The folders around it must be there before the move, and stay after it.
    around = (at(parent_of(old), store.latest()), at(parent_of(new), step - 1), store.entry(new))
    if set(map(kind_of, around)) != {FOLDER} or store.entry(old):
        return False
    names = {"step": step, **_names(old=old, new=new)}
    queries = _COUNT.format("old"), _COUNT.format("new"), _ALIKE
    counts = {store.db.execute(query, names).fetchone()[0] for query in queries}
    return len(counts) == 1 and at(old, step - 1) == at(new, step)


def record(store: CheckpointStore, checkpoint: int, now: str, to: str) -> None:
    """Add a move that has been made to the latest checkpoint. The files keep their stamps."""
    names = {"step": checkpoint, **_names(now=now, to=to)}
    within, renamed = _WITHIN.format("now"), _RENAMED.format("to", "now", "path")
    covered = f"FROM files WHERE {within} AND entry < x'78'"
    (files,) = store.db.execute(f"SELECT count(*) {covered} AND entry > x'65'", names).fetchone()
    for statement in (
        f"INSERT INTO changes SELECT :step, path, entry, NULL {covered}",
        f"INSERT INTO changes SELECT :step, {renamed}, NULL, entry {covered}",
        f"REPLACE INTO files SELECT {renamed}, entry, stamp FROM files WHERE {within}",
        f"DELETE FROM files WHERE {within}",
    ):
        store.db.execute(statement, names)
    counts = Counter((so_far := store.find(checkpoint))["counts"])
    counts.update(added=files, deleted=files)
    store.amend(checkpoint, counts=counts, renames=[*so_far.get("renames", ()), [now, to]])
