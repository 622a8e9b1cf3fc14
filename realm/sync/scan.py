"""Finds what has changed on one side since the base, from the watcher's hints and stat data."""

import os
import stat
from collections.abc import Callable, Collection
from typing import Protocol

from realm.history.entries import FOLDER, LEFT_OUT, Seen, file_stamp
from realm.history.writer import TEMPORARY
from realm.policy.dependencies import CACHES, MARKERS
from realm.sync.base import Base
from realm.sync.side import Side
from realm.workspace.tree import SHARED, ancestors, is_too_deep, parent_of
from realm.workspace.watcher import Hints, Listener


class Layout(Protocol):
    """Where a scan stops."""

    #: The paths that are mounted because the settings say so.
    pinned: Collection[str]

    def is_skipped(self, side: Side, folder: str) -> bool: ...

    def as_mount(self, side: Side, path: str, names: list[str]) -> Seen | None: ...


class Scan:
    def __init__(
        self, side: Side, listener: Listener, base: Base, layout: Layout, tick: Callable[[], None]
    ) -> None:
        self._side = side
        self._listener = listener
        self._base = base
        self._layout = layout
        self._tick = tick
        self._written: set[str] = set()
        #: What is new or may differ. None is a path that is gone.
        self.changed: dict[str, Seen | None] = {}
        #: Sockets and FIFOs, and the folders that cannot be read or are too deep.
        self.special: list[str] = []
        self.unknown: list[str] = []
        #: Realm's own temporary files.
        self.temporary: list[str] = []

    def run(self, hints: Hints) -> Scan:
        self._written = hints.written
        if hints.everything:
            known = self._base.stamps_beneath(self._side.name, "")
            self._walk([("", Seen(FOLDER, 0)), *self._second_root()], known)
        else:
            self._follow(hints.paths | hints.written)
        return self

    def _second_root(self) -> list[tuple[str, Seen]]:
        seen = self._side.look(SHARED) if SHARED in self._side.tree.grafts else None
        return [(SHARED, seen)] if seen else []

    def _follow(self, hinted: set[str]) -> None:
        hinted |= {parent_of(path) for path in hinted if path.rpartition("/")[2] in MARKERS}
        hinted.discard("")
        rows = self._base.rows(hinted | set(map(parent_of, hinted)))
        stamps = {path: getattr(row, self._side.name) for path, row in rows.items()}
        for path in sorted(hinted):
            above = ancestors(path)
            is_covered = not above or (stamps.get(above[0]) or b"")[:1] == FOLDER
            if not (is_covered and hinted.isdisjoint(above)):
                continue
            known = {path: stamp} if (stamp := stamps.get(path)) else {}
            if stamp and stamp[:1] == FOLDER:
                known |= self._base.stamps_beneath(self._side.name, path)
            try:
                found = self._side.tree.lstat(path)
            except PermissionError:
                continue
            seen = found and self._judged(path, found)
            self._walk([(path, seen)] if seen else [], known)

    def _judged(self, path: str, found: os.stat_result) -> Seen | None:
        name, seen = path.rpartition("/")[2], Seen.of(found)
        if path in self._layout.pinned and not stat.S_ISDIR(found.st_mode):
            return self._layout.as_mount(self._side, path, []) or seen
        if seen.kind == FOLDER:
            is_cache = name in CACHES and "/.git/" not in f"/{path}"
            return None if is_cache or self._layout.is_skipped(self._side, path) else seen
        if seen.kind == LEFT_OUT:
            self.special.append(path)
        elif name.startswith(TEMPORARY):
            self.temporary.append(path)
        else:
            return seen
        return None

    def _walk(self, pending: list[tuple[str, Seen]], known: dict[str, bytes]) -> None:
        """Compare these and all beneath them with what is `known` there."""
        while pending:
            path, seen = pending.pop()
            if seen.kind == FOLDER:
                try:
                    seen = self._list(path, known, pending) or seen
                except FileNotFoundError, NotADirectoryError:
                    if not path:
                        raise
                    continue
                except PermissionError:
                    if not path:
                        raise
                    # What cannot be read is unknown, not absent.
                    self.unknown.append(path)
                    for one in self._base.stamps_beneath(self._side.name, path):
                        known.pop(one, None)
                    if path not in known:
                        continue
            differs = known.pop(path, None) != seen.stamp()
            if path and (differs or path in self._written):
                self.changed[path] = seen
        self.changed |= dict.fromkeys(known)

    def _list(
        self, path: str, known: dict[str, bytes], pending: list[tuple[str, Seen]]
    ) -> Seen | None:
        """Add a folder's entries to `pending`, but for unchanged files. Or say it is a mount."""
        self._tick()
        if is_too_deep(path):
            raise PermissionError
        names = self._listener.names(fd := self._side.tree.folder(path), path)
        if mount := path and self._layout.as_mount(self._side, path, names):
            return mount
        fd = self._side.tree.folder(path)
        prefix, written, others = path and f"{path}/", self._written, []
        for name in names:
            try:
                found = os.lstat(name, dir_fd=fd)
            except FileNotFoundError:
                continue
            if known.get(child := prefix + name) == file_stamp(found) and child not in written:
                del known[child]
            else:
                others.append((child, found))
        pending += [
            (child, seen) for child, found in others if (seen := self._judged(child, found))
        ]
        return None
