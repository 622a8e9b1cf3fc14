"""Which paths of the folder the host would run, or the user has set read-only.

It is worked out from the user's own files, which a command cannot change unheld.
"""

import os
import re
from collections.abc import Iterable

from realm.git.hooks import Hooks
from realm.git.shared_folder import pointer
from realm.history.entries import FOLDER, LINK
from realm.policy.rules import HOOKS, LAUNCHERS, Rules
from realm.settings.loading import PROJECT_FILE
from realm.workspace.location import trace
from realm.workspace.stamps import FileStamps
from realm.workspace.tree import SHARED, ancestors, parent_of

RUNS = "the host would run it"
READ_ONLY = "it is read-only for commands"


class HostRun:
    """`git_folders` and `links` are the folder's repositories and symlinks."""

    def __init__(self, rules: Rules, git_folders: Iterable[str], links: Iterable[str]) -> None:
        self.rules = rules
        #: The files outside git's folders that this depends on.
        self.stamps = FileStamps()
        self._reasons: dict[str, str] = {}
        self._above: set[str] = set()
        #: All but those that are known by their names.
        self.paths: set[str] = set()
        relative = [
            os.path.normpath(one) for one in rules.git.hooks_paths if not os.path.isabs(one)
        ]
        anywhere = [os.path.normpath(f"/{one}/{hook}") for one in relative for hook in HOOKS]
        self._anywhere = [*LAUNCHERS, *anywhere]
        self._named = re.compile(
            f"(?:{'|'.join(re.escape(one.casefold()) for one in self._anywhere)})/"
        )
        self._starts = tuple({up.casefold() for one in self._anywhere for up in ancestors(one)})
        # The workspace may itself be a folder such as `.vscode`.
        self._prefix = f"/{os.path.basename(rules.workspace)}/".casefold()
        for path in (*rules.read_only, *rules.own_code):
            self._add(path, READ_ONLY)
        for path in (*rules.host_runs, f"{rules.workspace}/{PROJECT_FILE}"):
            self._add(path)
        self._add_settings(rules.git.files, [rules.workspace])
        for folder in git_folders:
            self._add_repository(self.absolute(folder))
        pending = set(links)
        while leading := {link for link in pending if self._leads_on(link)}:
            pending -= leading

    def absolute(self, path: str) -> str:
        if path.startswith(SHARED):
            return f"{self.rules.git_folder}{path[len(SHARED) :]}"
        return os.path.join(self.rules.workspace, path).rstrip("/")

    def _add(self, path: str, reason: str = RUNS) -> None:
        """The path, and each symlink on the way to it."""
        links, real = trace(path)
        for step in (*links, real):
            if (relative := self.rules.relative(step)) != step:
                self.paths.add(relative)
                self._reasons.setdefault(relative.casefold(), reason)
                self._above.update(ancestors(relative.casefold()))

    def _add_repository(self, folder: str) -> None:
        bases = [folder, parent_of(folder)] if folder.endswith("/.git") else [folder]
        if named := pointer(f"{folder}/gitdir"):
            bases.append(parent_of(named))
        elif folder == self.rules.git_folder:
            bases.append(self.rules.workspace)
        common = pointer(f"{folder}/commondir") or folder
        self._add_settings([f"{common}/config", f"{folder}/config.worktree"], bases)
        for link in self._links_in(f"{common}/hooks"):
            self._add(link)

    def _add_settings(self, configs: Iterable[str], bases: list[str]) -> None:
        rules = self.rules
        hooks = Hooks(rules.home, rules.git.prefixes, self.stamps)
        paths = [*hooks.follow(configs), *rules.git.hooks_paths]
        for file in hooks.files:
            if "/.git/" not in trace(file)[1] or os.path.islink(file):
                self._add(file)
        for base in [*bases, *(os.path.join(bases[0], one) for one in hooks.work_trees)]:
            for folder in (os.path.join(base, path) for path in paths):
                self._add_hooks(
                    folder, is_top=trace(folder)[1] in (trace(base)[1], rules.workspace)
                )

    def _add_hooks(self, folder: str, *, is_top: bool) -> None:
        for path in [f"{folder}/{hook}" for hook in HOOKS] if is_top else [folder]:
            self._add(path)
        # Each of husky's hooks only runs the script of the same name one folder up.
        if (real := trace(folder)[1]).endswith("/.husky/_"):
            self._add(parent_of(real))

    def _links_in(self, folder: str) -> list[str]:
        return [
            path for path in (folder, *(f"{folder}/{one}" for one in HOOKS)) if os.path.islink(path)
        ]

    def _leads_on(self, link: str) -> bool:
        """Add what a symlink at or above a protected name leads to. Says whether it is one."""
        full = f"/{link}".casefold()
        rests = (
            [
                one[len(up) :]
                for one in self._anywhere
                for up in ancestors(one)
                if full.endswith(up.casefold())
            ]
            if full.endswith(self._starts)
            else []
        )
        if link.rpartition("/")[2] == ".git":
            self._add_repository(trace(self.absolute(link))[1])
            rests += ["/config", "/config.worktree", "/commondir", "/hooks"]
        elif self._reason(link) == RUNS:
            rests.append("")
        for rest in rests:
            self._add(self.absolute(link) + rest)
        return bool(rests)

    def _reason(self, path: str) -> str | None:
        folded = path.casefold()
        if self._named.search(f"{self._prefix}{folded}/"):
            return RUNS
        return next(filter(None, map(self._reasons.get, (folded, *ancestors(folded)))), None)

    def objection(self, path: str, kind: bytes | None) -> str | None:
        """Why the folder may not get a `kind` at `path`, or with None lose what it has there."""
        reason = self._reason(path)
        if (
            not reason
            and self.rules.read_only_patterns
            and self.rules.is_read_only(path, kind == FOLDER)
        ):
            reason = READ_ONLY
        if not reason and kind == LINK and self.is_above_one(path):
            reason = RUNS
        return None if not reason or self.rules.is_exposed(path, kind == FOLDER) else reason

    def is_above_one(self, path: str) -> bool:
        return (folded := path.casefold()) in self._above or f"/{folded}".endswith(self._starts)
