"""One pass over what the host runs without asking: git's hooks and config, and tools' settings.

What is the user's gets covers. What appeared while a command ran is renamed, so nothing is lost.
"""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from realm.folders import within
from realm.guard.census import Census
from realm.guard.forest import Forest, opened_up
from realm.guard.masks import BLOCKED
from realm.guard.memory import Memory
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.rules import HOOKS, LAUNCHERS
from realm.ports import Cover
from realm.workspace.location import trace
from realm.workspace.tree import ancestors, parent_of

_BY_FIRST_NAME = {
    name: [path for path in LAUNCHERS if path.split("/")[1] == name]
    for name in {path.split("/")[1] for path in LAUNCHERS}
}


class Launchers:
    """`suspect` is whether a command has run since the last pass. `may_wait` is asked before a
    command's work is undone, since it may be halfway through `git clone`."""

    def __init__(
        self,
        forest: Forest,
        census: Census,
        memory: Memory,
        suspect: bool,
        may_wait: Callable[[str], bool],
    ) -> None:
        self.forest = forest
        self.rules = census.rules
        self.suspect = suspect
        self.may_wait = may_wait
        self._census = census
        self.was_trusted = set(memory.trusted)
        self._was_followed = set(memory.followed)
        self.trusted: set[str] = set()
        self.followed: set[str] = set()
        self.covers: dict[str, Cover] = {}
        #: Every path that the outcome depends on, and those that no file operation may write.
        self.consulted: set[str] = set()
        self.reserved: set[str] = set()
        self.denials: list[RealmError] = []

    def look(self, path: str) -> os.stat_result | None:
        self._census.watch_way_to(self.forest, path)
        self.consulted.add(path)
        return self.forest.lstat(path)

    def key(self, path: str) -> str:
        """It stays the same when a command moves a parent, and when the host replaces the file."""
        return f"{self.forest.inode(parent_of(path))}/{path.rpartition('/')[2]}"

    def is_new(self, redirection: str) -> bool:
        """Whatever a new redirection of the user's leads to was there before, and is theirs."""
        self.followed.add(redirection)
        return redirection not in self._was_followed

    def is_users(self, path: str) -> bool:
        return not self.suspect or self.key(path) in self.was_trusted

    def is_exposed(self, path: str) -> bool:
        found = self.forest.lstat(path) if self.rules.expose else None
        return self.rules.is_exposed(path, bool(found and stat.S_ISDIR(found.st_mode)))

    def cover(self, kind: Literal["protect", "pin", "lift"], path: str) -> None:
        if path not in self.rules.roots and (kind != "pin" or path not in self.covers):
            self.covers[path] = Cover(kind, path, self.forest.inode(parent_of(path)))

    def protect(self, path: str) -> None:
        self.trusted.add(self.key(path))
        self.reserved.add(path)
        self.cover("protect", path)
        # Or a command could move `.claude` aside, and the user's own rules with it.
        if parent_of(path).rpartition("/")[2].startswith("."):
            self.cover("pin", parent_of(path))

    def entry(self, path: str, *, adopt: bool = False) -> bool:
        """Guard one entry, following no symlink. Says whether it is there and stays."""
        if self.is_exposed(path):
            self.cover("lift", path)
            return False
        self.reserved.add(path)
        if not self.look(path):
            return False
        if adopt or self.is_users(path):
            self.protect(path)
            return True
        self.block(path)
        return False

    def reach(self, path: str, *, adopt: bool = False) -> str | None:
        """Guard the symlinks on the way. Gives where it leads, if commands can write there."""
        links, real = trace(path)
        for link in filter(self.rules.holds, links):
            if not self.entry(link, adopt=adopt):
                return None
        return real if self.rules.holds(real) else None

    def file(self, path: str, *, adopt: bool = False) -> str | None:
        real = self.reach(path, adopt=adopt)
        if real and real not in self.rules.roots and self.entry(real, adopt=adopt):
            return real
        return None

    def hooks(self, path: str, *, adopt: bool = False, cover: bool = True) -> None:
        if not (folder := self.reach(path, adopt=adopt)):
            return
        if self.rules.is_exposed(folder, True):
            self.cover("lift", folder)
            return
        paths = [f"{folder}/{name}" for name in HOOKS]
        self.consulted.update(paths)
        self.reserved.update(paths)
        self.look(paths[0])
        whole = cover and self.look(folder) and folder not in self.rules.roots
        if whole and (adopt or self.is_users(folder)):
            self.protect(folder)
            if folder.endswith("/.husky/_"):
                # Each of its hooks only runs the script of the same name one folder up.
                self.protect(parent_of(folder))
            self._targets(self.active_hooks(folder))
        else:
            for hook in self.active_hooks(folder):
                self.file(hook, adopt=adopt)

    def active_hooks(self, folder: str) -> list[str]:
        return [
            f"{folder}/{name}" for name in sorted(HOOKS.intersection(self.forest.names(folder)))
        ]

    def tool_settings(self, clones: list[str]) -> None:
        """Not those in `clones`, which a command made: they would show as deleted files."""
        # The workspace may itself be a folder such as `.vscode`.
        for found in [self.rules.workspace, *sorted(self._census.found)]:
            folder, _, name = found.rpartition("/")
            for path in (folder + launcher for launcher in _BY_FIRST_NAME.get(name, ())):
                # Claude Code picks up skills from any folder that it works in.
                spared = not path.endswith("/skills") and any(within(folder, one) for one in clones)
                if (not spared or self.key(path) in self.was_trusted) and (real := self.file(path)):
                    self._targets([f"{real}/{name}" for name in self.forest.names(real)])
        for path in self.rules.host_runs:
            self.entry(path, adopt=self.is_new(path))

    def read_only_matches(self) -> None:
        for path in sorted(self._census.found) if self.rules.read_only_patterns else ():
            found = self.forest.lstat(path)
            if found and self.rules.is_read_only(path, stat.S_ISDIR(found.st_mode)):
                self.entry(path, adopt=True)

    def _targets(self, paths: list[str]) -> None:
        """Guard what the symlinks among these, which are the user's, lead to."""
        for path in paths:
            if (found := self.look(path)) and stat.S_ISLNK(found.st_mode):
                self.file(path, adopt=self.is_new(f"{self.key(path)}:{found.st_ctime_ns}"))

    def block(self, path: str, why: str = "the host would run it") -> bool:
        """Rename what a command may have made. False if it is left for now, or gone."""
        if self.may_wait(path):
            return False
        with suppress(FileNotFoundError, NotADirectoryError):
            folder, name = self.forest.at(path)
            taken = set(os.listdir(folder))
            names = (f"{name[:200]}{BLOCKED}{number or ''}" for number in range(len(taken) + 1))
            free = next(one for one in names if one not in taken)
            with opened_up(folder, 0o700):
                os.rename(name, free, src_dir_fd=folder, dst_dir_fd=folder)
            shown = self.rules.relative(path)
            self.denials.append(
                RealmError(
                    errors.POLICY_DENIED,
                    f"{shown} appeared while a command ran and {why}, so it was moved to {free}",
                    "if you want it, read it and move it back while nothing runs in the sandbox",
                )
            )
            return True
        return False

    def in_order(self) -> list[Cover]:
        """Parents first. Within a folder that is read-only, nothing more is needed."""
        sealed = {path for path, cover in self.covers.items() if cover.kind == "protect"}
        paths = sorted(self.covers, key=lambda path: path.split("/"))
        return [self.covers[path] for path in paths if sealed.isdisjoint(ancestors(path))]
