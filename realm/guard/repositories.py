"""Follows every way by which git on the host could come to a hook or a setting in a workspace."""

import os
import stat
from contextlib import suppress

from realm.git import config as git_config
from realm.git import index as git_index
from realm.git import keys as git_keys
from realm.git.config import Values
from realm.git.hooks import read_config
from realm.guard.census import Census
from realm.guard.forest import GONE, opened_up
from realm.guard.launchers import Launchers
from realm.guard.memory import Memory
from realm.workspace.location import PATH_MAX, trace
from realm.workspace.stamps import FileStamps
from realm.workspace.tree import parent_of

_CONFIGS = ("config", "config.worktree")


class Repositories:
    """One pass. A nested repository that a command made gets no covers, so that a command can
    remove it again. It is kept harmless instead, until the user gives it a hook or a setting."""

    def __init__(self, guard: Launchers, census: Census, memory: Memory) -> None:
        self._guard = guard
        self._forest = guard.forest
        self._rules = guard.rules
        self._census = census
        self._was_born = set(memory.born)
        self.born: set[str] = set()
        #: Each work tree's git folder, and those work trees that a command made.
        self.work_trees: dict[str, str] = {}
        self.clones: list[str] = []
        #: The config files of which the sandbox gets a private copy, each with its work tree.
        self.configs: dict[str, str] = {}
        #: The work trees that set `core.excludesFile`.
        self.own_excludes: set[str] = set()
        #: The files that name a work tree which the sandbox does not show.
        self.elsewhere: set[str] = set()
        self._hook_paths: dict[str, list[str]] = {}
        #: The included files outside the workspace, of which no watcher tells.
        self.outside = FileStamps()

    def run(self) -> None:
        for path in self._rules.git.files:
            if self._guard.file(path, adopt=self._guard.is_new(path)):
                self._follow(path, self._rules.workspace)
        for path in filter(os.path.isabs, self._rules.git.hooks_paths):
            self._guard.hooks(path, adopt=self._guard.is_new(path))
        # Work trees first: a relative path in a config depends on having one.
        for path in sorted(self._census.found):
            if path.endswith("/.git"):
                self._work_tree(parent_of(path))
        for path in sorted(self._census.found):
            if path.endswith("/HEAD") and self._is_git_folder(folder := parent_of(path)):
                self._repository(folder, folder)

    def _is_git_folder(self, folder: str) -> bool:
        head, common, *parts = (
            self._guard.look(f"{folder}/{name}")
            for name in ("HEAD", "commondir", "objects", "refs")
        )
        return bool(head and (common or all(parts)))

    def _work_tree(self, tree: str) -> None:
        found = self._guard.look(path := f"{tree}/.git")
        if not found or tree in self.work_trees or self._guard.is_exposed(path):
            return
        folder: str | None = path
        if not stat.S_ISDIR(found.st_mode):
            is_new = self._is_foreign(self._guard.key(path), customised=False)
            folder = self._pointer(path, "gitdir: ", is_new)
            if not is_new:
                # `git mv` would move it, fail to rewrite this file, and stop halfway.
                self._guard.cover("pin", tree)
        if not folder:
            return
        self.work_trees[tree] = folder
        self._repository(folder, tree)
        if tree != self._rules.workspace and self._guard.key(f"{folder}/HEAD") in self.born:
            self.clones.append(tree)
        self._redirected_hooks(folder, tree)
        self._submodules(folder, tree)

    def _is_foreign(self, key: str, customised: bool) -> bool:
        guard = self._guard
        if key in guard.was_trusted or not (
            guard.suspect or (key in self._was_born and not customised)
        ):
            guard.trusted.add(key)
            return False
        self.born.add(key)
        return True

    def _pointer(self, path: str, prefix: str, foreign: bool) -> str | None:
        """Where a `.git` or `commondir` file leads. A command's must stay in the workspace."""
        file = path if foreign else self._guard.file(path, adopt=True)
        text = os.fsdecode(self._forest.read(file or "") or b"").rstrip("\r\n")
        if text.startswith(prefix) and text != prefix and "\0" not in text:
            target = os.path.join(parent_of(path), text.removeprefix(prefix))
            links, real = trace(target)
            if not foreign:
                return self._guard.reach(target, adopt=self._guard.is_new(f"{path}:{text}"))
            if self._rules.holds(real) and not links:
                self._guard.consulted.add(real)
                return real
        elif file and file != path:
            # A symlink to the git folder itself, which must stay writable.
            self._guard.covers.pop(file, None)
            self._guard.reserved.discard(file)
            return file
        if foreign:
            self._guard.block(path, "leads git out of the workspace")
        return None

    def _repository(self, folder: str, tree: str) -> None:
        guard = self._guard
        found = guard.look(folder)
        if folder in self._hook_paths or not found or not stat.S_ISDIR(found.st_mode):
            return
        hook_paths = self._hook_paths[folder] = []
        if self._rules.is_exposed(folder, True):
            return
        is_main = folder == f"{self._rules.workspace}/.git"
        key = guard.key(f"{folder}/HEAD")
        customised = is_main or (key in self._was_born and self._is_customised(folder, tree))
        foreign = self._is_foreign(key, customised)
        covered = is_main or not foreign
        if foreign and guard.may_wait(folder):
            return
        if covered:
            guard.cover("pin", folder)
        if not foreign and self._is_another_work_trees(folder):
            guard.protect(f"{folder}/gitdir")
            self.elsewhere.add(f"{folder}/gitdir")
        guard.hooks(f"{folder}/hooks", cover=not foreign)
        if foreign and is_main and guard.look(hooks := f"{folder}/hooks"):
            guard.cover("protect", hooks)
        for path in (f"{folder}/{name}" for name in _CONFIGS):
            hook_paths += self._config(path, folder, tree, foreign=foreign, covered=covered)
        pointer = f"{folder}/commondir"
        present = guard.look(pointer) if foreign else guard.file(pointer)
        if present and (common := self._pointer(pointer, "", foreign)):
            self._repository(common, tree)
            hook_paths += self._hook_paths.get(common, ())
        # A push runs its hooks from the git folder, so a relative path starts there too.
        self._redirected_hooks(folder, folder)

    def _is_another_work_trees(self, folder: str) -> bool:
        named = os.fsdecode(self._forest.read(f"{folder}/gitdir") or b"").rstrip("\r\n")
        return bool(named) and not self._rules.holds(os.path.normpath(os.path.join(folder, named)))

    def _config(
        self, path: str, folder: str, tree: str, *, foreign: bool, covered: bool
    ) -> list[str]:
        guard = self._guard
        guard.reserved.add(path)
        # `git sparse-checkout` makes a config.worktree.
        foreign |= path.endswith(".worktree") and not guard.is_users(path)
        if foreign and not self._rules.is_exposed(path):
            self._clean(path, folder, tree)
            file = path if guard.look(path) else None
        else:
            file = guard.file(path)
        if file and covered:
            guard.cover("protect", file)
            self.configs[file] = tree
        return self._follow(path, tree) if file or self._leads_out(path) else []

    def _leads_out(self, path: str) -> bool:
        return not self._rules.holds(trace(path)[1])

    def _follow(self, config: str, tree: str) -> list[str]:
        """Guard what a config file and all that it includes name, and give their paths of hooks."""
        guard, hook_paths, pending, seen = self._guard, [], [config], set()
        while pending:
            folder, file = parent_of(path := pending.pop()), trace(path)[1]
            if (place := (trace(folder)[1], file)) in seen:
                continue
            seen.add(place)
            inside = self._rules.holds(file)
            data = self._forest.read(file) if inside else read_config(path, self.outside)
            for key, values in (git_config.parse(data) or {}).items():
                for value in values:
                    if key == git_config.HOOKS_PATH:
                        hook_paths.append(value)
                    elif key == ("core", None, "excludesfile"):
                        self.own_excludes.add(tree)
                    elif git_config.is_include(key):
                        adopt = guard.is_new(f"{guard.key(file)}:{value}")
                        pending += [
                            included
                            for included in self._expanded(folder, value)
                            if guard.file(included, adopt=adopt) or self._leads_out(included)
                        ]
                    elif key[2].endswith("url") and (to := git_keys.local_place(key, value, tree)):
                        self._remote(to, adopt=not guard.suspect)
        return hook_paths

    def _expanded(self, base: str, value: str) -> list[str]:
        paths = git_config.expanded(value, self._rules.home, self._rules.git.prefixes)
        return [os.path.join(base, path) for path in paths if path]

    def _remote(self, place: str, adopt: bool) -> None:
        for path in (place, f"{place}.git"):
            if real := self._guard.reach(path, adopt=adopt):
                self._work_tree(real)
                if self._is_git_folder(real):
                    self._repository(real, real)

    def _redirected_hooks(self, folder: str, base: str) -> None:
        guard, key = self._guard, self._guard.key(f"{folder}/HEAD")
        users = self._rules.git.hooks_paths
        for value in [*self._hook_paths.get(folder, ()), *users]:
            # The user's global path is known at once, even for a work tree that is new.
            is_new = guard.is_new(value if value in users else f"{key}:{value}")
            for path in self._expanded(base, value):
                guard.hooks(path, adopt=is_new and key not in self.born, cover=key not in self.born)

    def _submodules(self, folder: str, tree: str) -> None:
        """`git status` enters each, even among dependencies, where the census does not look."""
        self._guard.look(f"{folder}/index")
        names = (
            n for n in self._forest.names(folder) if n == "index" or n.startswith("sharedindex.")
        )
        indexes = [self._forest.read(f"{folder}/{name}", git_index.MAX_BYTES) for name in names]
        for name in git_index.submodules(list(filter(None, indexes))):
            path = os.path.normpath(os.path.join(tree, os.fsdecode(name)))
            if len(name) < PATH_MAX and self._census.is_skipped(f"{path}/.git"):
                self._work_tree(path)

    def _harmless(self, data: bytes | None, folder: str, tree: str) -> tuple[Values, bool]:
        """The settings that may stay, and whether that is all of them."""
        values = git_config.parse(data)
        kept = git_keys.harmless(values or {}, folder, tree, self._rules)
        return kept, kept == values

    def _is_customised(self, folder: str, tree: str) -> bool:
        configs = (self._forest.read(f"{folder}/{name}") or b"" for name in _CONFIGS)
        plain = all(self._harmless(data, folder, tree)[1] for data in configs)
        return not plain or bool(self._guard.active_hooks(f"{folder}/hooks"))

    def _clean(self, path: str, folder: str, tree: str) -> None:
        """Write it afresh unless it is just as Realm would: git cannot read that differently."""
        if not (found := self._guard.look(path)):
            return
        data = self._forest.read(path)
        kept, whole = self._harmless(data, folder, tree)
        if (text := git_config.edit(b"", kept)) == data and found.st_nlink == 1:
            return
        if not whole and not self._guard.block(
            path, "has settings that the host's git would act on"
        ):
            return
        with suppress(*GONE):
            parent, name = self._forest.at(path)
            with opened_up(parent, 0o700):
                if whole:
                    os.unlink(name, dir_fd=parent)
                fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            with open(fd, "wb") as file:
                os.fchmod(fd, 0o644)
                file.write(text)
