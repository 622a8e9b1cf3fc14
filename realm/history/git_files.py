"""Reads a repository's refs from the history, as they were before and after some changes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache

from realm.git import refs
from realm.history.entries import FILE, Change, is_gits
from realm.history.objects import Damaged, Reader
from realm.history.recorder import Recorder
from realm.workspace.tree import SHARED

#: The refs by which Realm keeps commits reachable. No undo or restore removes them.
OWN_REFS = "refs/realm/"
PACKED = "packed-refs"
BEFORE, AFTER = 0, 1
_PATH = re.compile(
    r"((?:.*?/)??\.git(?:/modules/.+?)??)(?<!/logs)/(refs/.+|(?:worktrees/[^/]+/)?[^/]+)", re.DOTALL
)


def by_git_folder(paths: Iterable[str]) -> dict[str, set[str]]:
    """The names of the refs and of the files at the top, for each repository."""
    names: dict[str, set[str]] = defaultdict(set)
    for path in filter(is_gits, paths):
        if "/.git/objects/" not in f"/{path}" and (found := _PATH.fullmatch(path)):
            names[found[1]].add(found[2])
    return names


class GitFiles:
    """`at` is a checkpoint at which the paths that did not change were as they were then."""

    def __init__(
        self, recorder: Recorder, changes: Mapping[str, Change], at: int, top: str
    ) -> None:
        self._recorder, self._changes, self._at, self._top = recorder, changes, at, top
        self._reader = Reader(recorder.store.db)
        self.is_shared = top.startswith(SHARED)
        self.packed = cache(lambda side: refs.packed(self.file(PACKED, side) or b""))

    def file(self, name: str, side: int) -> bytes | None:
        path = f"{self._top}/{name}"
        change = self._changes.get(path)
        entry = change[side] if change else self._recorder.store.entry_at(path, self._at)
        with suppress(Damaged, OSError):
            if entry and entry.kind == FILE:
                return self._reader.read(entry)
            # Of a shared git folder, the history has only what commands wrote.
            if self.is_shared and not change:
                with self._recorder.tree() as tree, open(tree.open(path), "rb") as file:
                    return file.read()
        return None

    def value(self, name: str, side: int) -> bytes | None:
        value = refs.value_in(self.file(name, side) or b"") or self.packed(side).get(name)
        return None if value and value.startswith(b"ref: ") else value

    def changed_refs(self, names: set[str]) -> dict[str, tuple[bytes | None, bytes | None]]:
        """Each with its old and its new value. `names` are the files that changed."""
        found = set(filter(refs.is_name, names))
        if PACKED in names:
            found.update(
                name for name, _ in self.packed(BEFORE).items() ^ self.packed(AFTER).items()
            )
        values = {
            name: (self.value(name, BEFORE), self.value(name, AFTER)) for name in sorted(found)
        }
        return {
            n: one for n, one in values.items() if one[0] != one[1] and not n.startswith(OWN_REFS)
        }
