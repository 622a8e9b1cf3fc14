"""Describes changes for people: a line for each path, and a unified diff."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from realm.history import lines
from realm.history.entries import FILE, FOLDER, LEFT_OUT, LINK, Change, Entry, is_gits
from realm.history.objects import Damaged, Reader
from realm.history.store import counts, verb
from realm.protocol.results import ChangedPath, ChangeList

MAX_PATHS = 10_000
# Together these stay within the limit on a reply.
_MAX_PATCHES, _MAX_PATCH = 4 << 20, 8 << 20
_KINDS = {FILE: "file", FOLDER: "folder", LINK: "symlink", LEFT_OUT: "left out"}


def with_renames(changes: Mapping[str, Change], renamed: Mapping[str, str]) -> dict[str, Change]:
    """Each renamed file as one change, under its new path."""
    shown = dict(changes)
    for new, old in renamed.items():
        shown[new] = Change(shown.pop(old).before, shown[new].after)
    return shown


def listing(
    changes: Mapping[str, Change], offset: int = 0, renamed: Mapping[str, str] | None = None
) -> ChangeList:
    """The paths outside `.git` first, and at most `MAX_PATHS` of them."""
    paths = sorted(changes, key=lambda path: (is_gits(path), path))[offset:]
    rows: list[ChangedPath] = [
        {
            "path": path,
            "change": verb(changes[path]),
            "kind": next(_KINDS[entry.kind] for entry in reversed(changes[path]) if entry),
            "git": is_gits(path),
        }
        for path in paths[:MAX_PATHS]
    ]
    for row in rows:
        if renamed and row["path"] in renamed:
            row["change"], row["from_path"] = "renamed", renamed[row["path"]]
    return {"paths": rows, "more": len(paths) - len(rows), "counts": counts(changes)}


def contents(objects: Reader, entry: Entry | None) -> bytes:
    return objects.read(entry) if entry and entry.kind in (FILE, LINK) else b""


def _hunks(objects: Reader, change: Change) -> str | None:
    """None for what cannot be shown as text."""
    if any(one and (one.kind == LEFT_OUT or one.size > lines.MAX_BYTES) for one in change):
        return None
    if len({one.digest if one else b"" for one in change}) == 1:
        return ""
    with suppress(Damaged):
        old, new = (contents(objects, entry) for entry in change)
        if lines.is_text(old) and lines.is_text(new):
            text = lines.patch(old, new).removesuffix(b"\n")
            return text.decode(errors="surrogateescape") if len(text) <= _MAX_PATCH else None
    return None


def with_patches(
    objects: Reader,
    changes: Mapping[str, Change],
    tick: Callable[[], None],
    is_secret: Callable[[str], bool],
    *,
    with_git: bool = False,
    renamed: Mapping[str, str] | None = None,
    offset: int | None = None,
) -> ChangeList:
    """With an `offset`, the list starts there and ends where the patches would have to."""
    shown = with_renames(changes, renamed := renamed or {})
    found, budget = listing(shown, offset or 0, renamed), _MAX_PATCHES
    found["counts"] = counts(changes)
    for number, row in enumerate(found["paths"]):
        if budget <= 0 and offset is not None:
            found["more"] += len(found["paths"]) - number
            del found["paths"][number:]
            break
        change, names = shown[path := row["path"]], {path, renamed.get(path, path)}
        row["modes"] = [f"{e.mode:o}" if e and e.kind in (FILE, FOLDER) else None for e in change]
        row["patch"] = None
        if (with_git or not row["git"]) and budget > 0 and not any(map(is_secret, names)):
            tick()
            row["patch"] = _hunks(objects, change)
            budget -= len(row["patch"] or "")
    return found
