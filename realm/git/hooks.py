"""Finds the hooks and config files that git's settings outside a workspace lead to.

Every include is followed, whatever its condition: a command can change the branch or a remote.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from realm.folders import Folders
from realm.git import config as git_config
from realm.git.shared_folder import pointer
from realm.workspace.location import is_work_tree
from realm.workspace.stamps import FileStamps

_MAX_BYTES = 16 << 20


def read_config(path: str, stamps: FileStamps) -> bytes:
    """Empty if git would read nothing there."""
    stamps.note(path)
    if os.path.isfile(path):
        with suppress(PermissionError, FileNotFoundError), open(path, "rb") as file:
            return file.read(_MAX_BYTES)
    return b""


def prefixes(env: Mapping[str, str]) -> tuple[str, ...]:
    """Where each git that the user may run is installed."""
    folders = filter(os.path.isabs, [*env.get("PATH", "").split(":"), "/usr/local/bin"])
    programs = filter(os.path.isfile, (f"{folder}/git" for folder in folders))
    found = (os.path.dirname(os.path.dirname(os.path.realpath(one))) for one in programs)
    return tuple(dict.fromkeys(["/usr", *found]))


@dataclass
class Hooks:
    home: str
    prefixes: tuple[str, ...]
    stamps: FileStamps
    #: Every config file that git may read, whether or not it exists.
    files: list[str] = field(default_factory=list)
    #: The user's and the system's `core.hooksPath`. A relative one is for any repository.
    everywhere: list[str] = field(default_factory=list)
    #: The hooks folders of the repositories that the workspace lies in, each with its work tree.
    enclosing: list[tuple[str, str]] = field(default_factory=list)
    #: Each `core.worktree` that has been read.
    work_trees: list[str] = field(default_factory=list)

    def follow(self, configs: Iterable[str]) -> list[str]:
        """Each `core.hooksPath`, and each path in a hook's command, in these and their includes."""
        pending, seen, found = list(configs), set(), []
        while pending:
            folder, name = os.path.split(path := pending.pop())
            if (place := (os.path.realpath(folder), name)) in seen:
                continue
            seen.add(place)
            self.files.append(path)
            for key, values in (git_config.parse(read_config(path, self.stamps)) or {}).items():
                if key == git_config.HOOKS_PATH:
                    found += self._expanded(values)
                elif (key[0], key[2]) == ("hook", "command"):
                    words = (word.strip("'\"") for value in values for word in value.split())
                    found += self._expanded([word for word in words if "/" in word.strip("/")])
                elif key == ("core", None, "worktree"):
                    self.work_trees += values
                elif git_config.is_include(key):
                    pending += [os.path.join(folder, one) for one in self._expanded(values)]
        return found

    def _expanded(self, values: list[str]) -> list[str]:
        paths = (git_config.expanded(value, self.home, self.prefixes) for value in values)
        return [path for some in paths for path in some if path]

    def add_enclosing(self, tree: str) -> None:
        own = f"{tree}/.git"
        # Not the folder itself, which changes with most of git's commands.
        self.stamps.note(f"{own}/config" if os.path.isdir(own) else own)
        if not is_work_tree(tree):
            if not (os.path.isfile(f"{tree}/HEAD") and os.path.isdir(f"{tree}/objects")):
                return
            own = tree
        with suppress(PermissionError, ValueError):
            own = pointer(own, "gitdir: ") or own
            common = pointer(f"{own}/commondir") or own
            paths = self.follow([f"{common}/config", f"{own}/config.worktree"]) + self.everywhere
            # A push runs its hooks from the git folder, so a relative path starts there too.
            folders = [os.path.join(base, path) for base in (tree, common) for path in paths]
            self.enclosing += [(folder, tree) for folder in (f"{common}/hooks", *folders)]


def find(workspace: str, env: Mapping[str, str], folders: Folders, stamps: FileStamps) -> Hooks:
    hooks = Hooks(folders.home, prefixes(env), stamps)
    # The usual files count beside those that variables name: an editor may not have the variables.
    configs = [
        "/etc/gitconfig",
        *(f"{prefix}/etc/gitconfig" for prefix in hooks.prefixes if prefix != "/usr"),
        folders.xdg(dict(env), "XDG_CONFIG_HOME", ".config") + "/git/config",
        f"{folders.home}/.gitconfig",
        *(env.get(name, "") for name in ("GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL")),
    ]
    hooks.everywhere = hooks.follow(filter(os.path.isabs, configs))
    tree = workspace
    while (tree := os.path.dirname(tree)) != "/":
        hooks.add_enclosing(tree)
    return hooks
