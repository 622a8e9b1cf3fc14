"""Describes changes for people: a line for each path, and a unified diff."""

import difflib
import itertools
from collections.abc import Callable, Mapping

from realm.history.entries import FILE, FOLDER, LEFT_OUT, LINK, Change, Entry, is_gits
from realm.history.objects import Damaged, Reader
from realm.history.store import counts, verb
from realm.protocol.results import ChangedPath, ChangeList

MAX_PATHS = 10_000
_MAX_FILE = 512 << 10
_MAX_PATCH = 4 << 20
_MAX_WORK = 3_000_000
_KINDS = {FILE: "file", FOLDER: "folder", LINK: "symlink", LEFT_OUT: "left out"}


def listing(changes: Mapping[str, Change]) -> ChangeList:
    """The paths outside `.git` first, and at most `MAX_PATHS` of them."""
    paths = sorted(changes, key=lambda path: (is_gits(path), path))
    rows: list[ChangedPath] = [
        {
            "path": path,
            "change": verb(changes[path]),
            "kind": next(_KINDS[entry.kind] for entry in reversed(changes[path]) if entry),
            "git": is_gits(path),
        }
        for path in paths[:MAX_PATHS]
    ]
    return {"paths": rows, "more": len(paths) - len(rows), "counts": counts(changes)}


def _lines(objects: Reader, entry: Entry | None) -> list[str] | None:
    """None for what cannot be shown as text."""
    if not entry or entry.kind == FOLDER:
        return []
    if entry.kind == LEFT_OUT or entry.size > _MAX_FILE:
        return None
    try:
        data = objects.read(entry)
    except Damaged:
        return None
    if b"\0" in data:
        return None
    *whole, last = data.decode(errors="surrogateescape").split("\n")
    return [*whole, f"{last}\n\\ No newline at end of file"] if last else whole


def _hunks(old: list[str], new: list[str]) -> list[str]:
    # difflib's time grows with the lines times the places that differ.
    places = len(set(itertools.pairwise(old)) - set(itertools.pairwise(new)))
    if new and places * len(new) > _MAX_WORK:
        whole = [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
        return [f"@@ -1,{len(old)} +1,{len(new)} @@", *whole]
    return list(difflib.unified_diff(old, new, lineterm=""))[2:]


def with_patches(
    objects: Reader,
    changes: Mapping[str, Change],
    tick: Callable[[], None],
    is_secret: Callable[[str], bool],
    *,
    with_git: bool = False,
) -> ChangeList:
    found, budget = listing(changes), _MAX_PATCH
    for row in found["paths"]:
        change = changes[row["path"]]
        row["modes"] = [f"{e.mode:o}" if e and e.kind in (FILE, FOLDER) else None for e in change]
        row["patch"] = None
        if (with_git or not row["git"]) and budget > 0 and not is_secret(row["path"]):
            old, new = (_lines(objects, entry) for entry in change)
            if old is not None and new is not None:
                tick()
                row["patch"] = text = "\n".join(_hunks(old, new))
                budget -= len(text)
    return found
