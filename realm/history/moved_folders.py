"""Undoes the move of a folder by moving it back, with whatever it holds by now.

The work is SQLite's, since a folder may have hundreds of thousands of files.
"""

import os
from collections import Counter, defaultdict

from realm.history.entries import FOLDER, is_gits, kind_of
from realm.history.store import CheckpointStore, beneath
from realm.workspace.tree import parent_of

_MAX_CANDIDATES = 20
_WITHIN = "(path = :{0} OR (path > :{0}_first AND path < :{0}_last))"
_RENAMED = "CAST(:{0} || substr({2}, length(:{1}) + 1) AS BLOB)"
_FOLDERS = (
    "SELECT path, before IS NULL FROM changes WHERE checkpoint = ? AND "
    "(before IS NULL OR after IS NULL) AND coalesce(before, after) BETWEEN x'64' AND x'65'"
)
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


def find(store: CheckpointStore, step: int) -> dict[str, str]:
    """The folders that the step did nothing to but move, and that can go back: where to."""
    folders = {os.fsdecode(path): is_new for path, is_new in store.db.execute(_FOLDERS, (step,))}
    tops = sorted(path for path in folders if parent_of(path) not in folders and not is_gits(path))
    by_size: dict[int, list[str]] = defaultdict(list)
    for path in tops[:_MAX_CANDIDATES] if len(set(map(folders.get, tops))) == 2 else ():
        (size,) = store.db.execute(_COUNT.format("a"), {"step": step, **_names(a=path)}).fetchone()
        by_size[size].append(path)
    found: dict[str, str] = {}
    for size, paths in by_size.items():
        pairs = ((new, old) for new in paths for old in paths if folders[new] > folders[old])
        for new, old in pairs if size else ():
            if new in found or old in found.values() or not _can_go_back(store, new, old):
                continue
            names = {"step": step, **_names(old=old, new=new)}
            if store.db.execute(_ALIKE, names).fetchone()[0] == size:
                found[new] = old
    return found


def _can_go_back(store: CheckpointStore, new: str, old: str) -> bool:
    has_parent = "/" not in old or kind_of(store.entry(parent_of(old))) == FOLDER
    return kind_of(store.entry(new)) == FOLDER and not store.entry(old) and has_parent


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
    counts = Counter(store.find(checkpoint)["counts"])
    counts.update(added=files, deleted=files)
    store.amend(checkpoint, counts=counts)
