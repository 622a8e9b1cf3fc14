"""Finds, by name alone, the paths that may need hiding or protecting."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from realm.guard.forest import GONE, Forest
from realm.policy import secrets
from realm.policy.rules import DEPENDENCIES, LAUNCHERS, Rules
from realm.policy.upgrade import Uncovered
from realm.workspace.tree import ancestors
from realm.workspace.watcher import Listener, Stamp, stamp_of

# The first part of a launcher's path, since that may be a symlink to the rest.
_NAMES = frozenset({".git", "HEAD", *(path.split("/")[1] for path in LAUNCHERS)})
_TEMPLATES = (".example", ".sample", ".template", ".dist")
_GITS_OWN = frozenset({"objects", "refs", "logs", "lfs"})


def walk(
    forest: Forest, top: str, enter: Callable[[str, int], bool], too_deep: set[str]
) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each folder from `top` down that `enter` accepts, with its entries.

    Adds the folders that are past the limit to `too_deep`.
    """
    pending = [top]
    while pending:
        if forest.is_too_deep(folder := pending.pop()):
            too_deep.add(folder)
            continue
        try:
            if not enter(folder, fd := forest.folder(folder)):
                continue
            with os.scandir(fd) as listing:
                entries = list(listing)
        except GONE:
            continue
        pending += [f"{folder}/{e.name}" for e in entries if e.is_dir(follow_symlinks=False)]
        yield folder, entries


class Census:
    def __init__(self, rules: Rules, listener: Listener) -> None:
        self.use(rules)
        self._listener = listener
        #: Some may be gone since.
        self.found: set[str] = set()
        self.too_deep: set[str] = set()
        self._skipped: set[str] = set()
        self._entered: Stamp | None = None

    def use(self, rules: Rules) -> None:
        self.rules, self.uncovered = rules, Uncovered(rules)

    def wanted(self, folder: str, names: Iterable[str]) -> list[str]:
        rules, was_named = self.rules, self.uncovered.was_named
        way = rules.relative(f"{folder}/").lstrip("/")
        by_pattern = rules.hide or rules.outer_hide
        by_folder = "git-crypt" in folder or secrets.in_credential_folder(f"{folder}/config.json")
        return [
            f"{folder}/{name}"
            for name in names
            if name in _NAMES
            or name.endswith(_TEMPLATES)
            or secrets.has_secret_name(name)
            or (by_pattern and (rules.is_named(way + name) or was_named(way + name)))
            or (rules.read_only_patterns and self._starts_read_only(way, name))
            or (by_folder and rules.is_secret(f"{folder}/{name}"))
        ]

    def _starts_read_only(self, way: str, name: str) -> bool:
        """As a file or as a folder. One mount covers all that is in a folder."""
        matches, path = self.rules.is_read_only, way + name
        return (matches(path) or matches(path, True)) and not matches(way[:-1], True)

    def is_skipped(self, path: str) -> bool:
        """Whether it lies among dependencies, or among git's objects and branches, or too deep."""
        above = ancestors(path)
        return not (self._skipped.isdisjoint(above) and self.too_deep.isdisjoint(above))

    def add_tree(self, forest: Forest, top: str) -> bool:
        """Says whether anything new was found."""
        before = len(self.found) + len(self.too_deep)
        for folder, entries in walk(forest, top, self._enter, self.too_deep):
            self.found.update(self.wanted(folder, names := [entry.name for entry in entries]))
            if top == self.rules.workspace:
                self._listener.source.share(
                    self.rules.relative(f"{folder}/").rstrip("/"), self._entered, names
                )
        return len(self.found) + len(self.too_deep) > before

    def _enter(self, folder: str, fd: int) -> bool:
        parent, _, name = folder.rpartition("/")

        def has(entry: str) -> bool:
            return os.access(entry, os.F_OK, dir_fd=fd)

        if name in DEPENDENCIES:
            skip = not DEPENDENCIES[name] or any(map(has, DEPENDENCIES[name]))
        else:
            in_git = ".git/" in f"{parent}/" or parent == self.rules.shared
            skip = name in _GITS_OWN and in_git and has("../HEAD")
        if skip and folder not in self.rules.roots and not self._is_all_secret(folder):
            self._skipped.add(folder)
            return False
        self._skipped.discard(folder)
        self._watch(fd, folder)
        self._entered = stamp_of(fd)
        return True

    def _is_all_secret(self, folder: str) -> bool:
        any_file = self.rules.relative(f"{folder}/ ")
        return self.rules.is_secret(any_file) or self.uncovered.was_named(any_file)

    def _watch(self, fd: int, folder: str) -> None:
        self._listener.watch(fd, self.rules.relative(f"{folder}/").rstrip("/"))

    def watch_way_to(self, forest: Forest, path: str) -> None:
        """Hear of changes to a path even if it lies in a folder that is skipped."""
        if self.is_skipped(path := forest.clipped(path)):
            with suppress(*GONE):
                for folder in filter(self.rules.holds, reversed(ancestors(path))):
                    self._watch(forest.folder(folder), folder)
