"""Makes a capture plan: what the next checkpoint would read, from names and stat data alone."""

import json
import os
import stat
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from realm.history import codes
from realm.history.coverage import Coverage
from realm.history.entries import (
    CACHE,
    FILE,
    FOLDER,
    LEFT_OUT,
    TOO_DEEP,
    TOO_LARGE,
    UNREADABLE,
    Seen,
    file_stamp,
    kind_of,
)
from realm.history.store import CheckpointStore
from realm.kernel.errors import RealmError
from realm.policy.dependencies import MARKERS
from realm.workspace.tree import SHARED, Tree, ancestors, is_too_deep, parent_of
from realm.workspace.watcher import Hints, Listener

# A large file that a command has changed is in the store, and stays until the user changes it.
_STAYS = (None, TOO_LARGE)
_UNREADABLE = Seen(LEFT_OUT, UNREADABLE)


@dataclass
class CapturePlan:
    #: The checkpoint that it follows.
    base: int
    #: Whether the whole workspace was looked at.
    full: bool
    #: What is new or may differ. None is a path that is gone.
    paths: dict[str, Seen | None] = field(default_factory=dict)


class Planner:
    def __init__(
        self,
        tree: Tree,
        store: CheckpointStore,
        coverage: Coverage,
        watcher: Listener,
        tick: Callable[[], None],
    ) -> None:
        self._tree = tree
        self._store = store
        self._coverage = coverage
        self._watcher = watcher
        self._tick = tick
        self._paths: dict[str, Seen | None] = {}
        self._written: set[str] = set()
        self._linked: list[bytes] = []
        self._bytes: Counter[str] = Counter()
        self._files: Counter[str] = Counter()

    def plan(self, hints: Hints) -> CapturePlan:
        base = self._store.latest()
        full = hints.everything or not base
        self._written = set(hints.written)
        if full:
            known = self._store.stamps_beneath("")
            for path in self._store.stamps_beneath(SHARED).keys() | known.keys() & {SHARED}:
                del known[path]
                self._revisit(path)
            self._walk("", Seen(FOLDER, 0), known)
        else:
            self._follow(hints.paths | hints.written)
            if self._linked:
                # An event names only the link that was used.
                self._follow(set(self._store.names_of(self._linked)) - self._paths.keys())
        return CapturePlan(base, full, dict(sorted(self._paths.items())))

    def _follow(self, hinted: set[str]) -> None:
        hinted |= {parent_of(path) for path in hinted if path.rpartition("/")[2] in MARKERS}
        hinted.discard("")
        is_covered = cache(lambda folder: kind_of(self._store.entry(folder)) == FOLDER)
        for path in sorted(hinted):
            above = ancestors(path)
            if path[0] == "/" or (hinted.isdisjoint(above) and (not above or is_covered(above[0]))):
                self._revisit(path)

    def _revisit(self, path: str) -> None:
        entry, stamp = self._store.lookup(path)
        if path[0] == "/":
            # Other work trees use the shared git folder too, so only what commands wrote is kept.
            now = Seen.of(there) if (there := self._tree.lstat(path)) else None
            if entry and (now and now.stamp()) != stamp:
                self._paths[path] = now
            return
        known = self._store.stamps_beneath(path) if kind_of(entry) == FOLDER else {}
        if stamp is not None:
            known[path] = stamp
        try:
            found = self._tree.lstat(path)
        except PermissionError:
            # Its folder was locked meanwhile, which the next checkpoint will hear of.
            return
        if not found:
            self._paths |= dict.fromkeys(known)
            return
        seen = self._coverage.judge(path, plain := Seen.of(found))
        if seen == Seen(LEFT_OUT, TOO_LARGE) and plain.stamp() == stamp:
            return
        if stat.S_ISREG(found.st_mode) and found.st_nlink > 1 and path in self._written:
            self._linked.append(Seen.of(found).stamp())
        self._walk(path, seen, known)

    def _walk(self, top: str, seen: Seen, known: dict[str, bytes]) -> None:
        """Compare `top` and all beneath it with what is `known` there."""
        pending = [(top, seen)]
        while pending:
            path, seen = pending.pop()
            if seen.kind == FOLDER:
                listed = self._list(path, known)
                if listed is None:
                    continue
                if listed == _UNREADABLE and kind_of(self._store.entry(path)) == FOLDER:
                    # What is in it is unknown, not absent.
                    for inner in self._store.stamps_beneath(path):
                        known.pop(inner, None)
                elif isinstance(listed, Seen):
                    seen = listed
                else:
                    pending += listed
            differs = known.pop(path, None) != seen.stamp()
            if path and (differs or (seen.kind == FILE and path in self._written)):
                self._paths[path] = seen
        self._paths |= dict.fromkeys(known)

    def _list(self, path: str, known: dict[str, bytes]) -> list[tuple[str, Seen]] | Seen | None:
        """A folder's children; or why it is left out; or None if it is gone.

        The files that are as `known` has them are taken out of both.
        """
        self._tick()
        prefix, children, unchanged = f"{path}/" if path else "", [], []
        if is_too_deep(path):
            return Seen(LEFT_OUT, TOO_DEEP)
        try:
            fd = self._tree.folder(path)
            names = self._watcher.names(fd, path)
            if self._coverage.is_marked(path, names):
                return Seen(LEFT_OUT, CACHE)
            objection, size, count = self._coverage.objection, 0, 0
            for name in names:
                try:
                    found = os.lstat(name, dir_fd=fd)
                except FileNotFoundError:
                    continue
                if (
                    known.get(child := prefix + name) == file_stamp(found)
                    and child not in self._written
                    and objection(child, found.st_ino, found.st_size, found.st_mtime_ns) in _STAYS
                ):
                    unchanged.append(child)
                else:
                    children.append((child, seen := self._coverage.judge(child, Seen.of(found))))
                    if known.get(child) != seen.stamp():
                        size, count = size + seen.size, count + 1
        except FileNotFoundError, NotADirectoryError:
            return None
        except PermissionError:
            if not path:
                raise
            return _UNREADABLE
        for child in unchanged:
            del known[child]
        self._count("/".join(path.split("/")[:2]), size, count)
        return children

    def _count(self, folder: str, size: int, files: int) -> None:
        """Only what the store lacks counts, so nothing that a command wrote can stop its undo."""
        for key in (folder, "/"):
            self._bytes[key] += size
            self._files[key] += files
        settings = self._coverage.settings
        if self._bytes["/"] > settings.max_workspace_mb << 20:
            limit = f"{settings.max_workspace_mb:,} MB (max_workspace_mb)"
            raise _too_large(limit, self._bytes, lambda number: f"{number >> 20:,} MB")
        if self._files["/"] > settings.max_files:
            limit = f"{settings.max_files:,} files (max_files)"
            raise _too_large(limit, self._files, "{:,} files".format)


def _too_large(limit: str, totals: Counter[str], show: Callable[[int], str]) -> RealmError:
    largest = [(name or ".", number) for name, number in totals.most_common(5) if name != "/"]
    listed = ", ".join(f"{name} ({show(number)})" for name, number in largest)
    example = json.dumps(next((f"/{name}" for name, _ in largest if name != "."), "NAME"))
    return RealmError(
        codes.HISTORY_TOO_LARGE,
        f"the workspace is too large to checkpoint: over {limit}; the largest so far: {listed}",
        f"under [history] in the file that `realm config` names, set exclude = [{example}], "
        "raise that limit, or set enabled = false",
    )
