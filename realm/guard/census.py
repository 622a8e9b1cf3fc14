"""Finds, by name alone, the paths that may need hiding or protecting."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from realm.guard.forest import GONE, Forest
from realm.policy import secrets
from realm.policy.rules import DEPENDENCIES, LAUNCHERS, Rules
from realm.workspace.tree import ancestors
from realm.workspace.watcher import Listener, Stamp, stamp_of

# The first part of a launcher's path, since that may be a symlink to the rest.
_NAMES = frozenset({".git", "HEAD", *(path.split("/")[1] for path in LAUNCHERS)})
_TEMPLATES = (".example", ".sample", ".template", ".dist")
_GITS_OWN = frozenset({"objects", "refs", "logs", "lfs"})


def walk(
    forest: Forest, top: str, enter: Callable[[str, int], bool]
) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each folder from `top` down that `enter` accepts, with its entries."""
    pending = [top]
    while pending:
        try:
            if not enter(folder := pending.pop(), fd := forest.folder(folder)):
                continue
            with os.scandir(fd) as listing:
                entries = list(listing)
        except GONE:
            continue
        pending += [f"{folder}/{e.name}" for e in entries if e.is_dir(follow_symlinks=False)]
        yield folder, entries


class Census:
    def __init__(self, rules: Rules, listener: Listener) -> None:
        self.rules = rules
        self._listener = listener
        #: Some may be gone since.
        self.found: set[str] = set()
        self._skipped: set[str] = set()
        self._entered: Stamp | None = None

    def wanted(self, folder: str, names: Iterable[str]) -> list[str]:
        rules = self.rules
        by_path = rules.hide or "/." in f"/{rules.relative(f'{folder}/')}" or "git-crypt" in folder
        return [
            f"{folder}/{name}"
            for name in names
            if name in _NAMES
            or name.endswith(_TEMPLATES)
            or secrets.has_secret_name(name)
            or (by_path and rules.is_secret(f"{folder}/{name}"))
        ]

    def is_skipped(self, path: str) -> bool:
        """Whether it lies among dependencies, or among git's objects and branches."""
        return not self._skipped.isdisjoint(ancestors(path))

    def add_tree(self, forest: Forest, top: str) -> bool:
        """Says whether anything new was found."""
        before = len(self.found)
        for folder, entries in walk(forest, top, self._enter):
            self.found.update(self.wanted(folder, names := [entry.name for entry in entries]))
            if top == self.rules.workspace:
                self._listener.source.share(
                    self.rules.relative(f"{folder}/").rstrip("/"), self._entered, names
                )
        return len(self.found) > before

    def _enter(self, folder: str, fd: int) -> bool:
        parent, _, name = folder.rpartition("/")

        def has(entry: str) -> bool:
            return os.access(entry, os.F_OK, dir_fd=fd)

        if name in DEPENDENCIES:
            skip = not DEPENDENCIES[name] or any(map(has, DEPENDENCIES[name]))
        else:
            in_git = ".git/" in f"{parent}/" or parent == self.rules.shared
            skip = name in _GITS_OWN and in_git and has("../HEAD")
        if skip and folder not in self.rules.roots and not self.rules.is_secret(f"{folder}/ "):
            self._skipped.add(folder)
            return False
        self._skipped.discard(folder)
        self._watch(fd, folder)
        self._entered = stamp_of(fd)
        return True

    def _watch(self, fd: int, folder: str) -> None:
        self._listener.watch(fd, self.rules.relative(f"{folder}/").rstrip("/"))

    def watch_way_to(self, forest: Forest, path: str) -> None:
        """Hear of changes to a path even if it lies in a folder that is skipped."""
        if self.is_skipped(path):
            with suppress(*GONE):
                for folder in filter(self.rules.holds, reversed(ancestors(path))):
                    self._watch(forest.folder(folder), folder)
