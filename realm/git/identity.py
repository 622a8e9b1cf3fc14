"""The harmless part of the user's git settings, read without running git."""

import glob
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from realm.folders import Folders, within
from realm.git import config as git_config
from realm.git.config import Key
from realm.git.hooks import read_config
from realm.git.shared_folder import pointer
from realm.policy import inside, patterns
from realm.policy.patterns import Patterns
from realm.policy.rules import UsersGit
from realm.workspace.location import trace
from realm.workspace.stamps import FileStamps

log = logging.getLogger(__name__)

# None of these names a command or holds a credential.
_KEYS = """
    user.name user.email author.name author.email committer.name committer.email
    init.defaultBranch core.autocrlf core.eol core.quotePath pull.rebase pull.ff push.default
    push.autoSetupRemote merge.conflictStyle rebase.autoStash rebase.autoSquash diff.algorithm
""".lower().split()
_EXCLUDES = ("core", None, "excludesfile")
_MAX_INCLUDES = 100


class _Reader:
    def __init__(self, workspace: str, home: str, stamps: FileStamps) -> None:
        self._workspace = workspace
        self._home = home
        self._stamps = stamps
        self._includes = 0
        self.in_workspace = False

    def expanded(self, path: str) -> str:
        return git_config.expanded(path, self._home)[0]

    def read(self, name: str) -> bytes:
        links, real = trace(path := self.expanded(name))
        self.in_workspace |= any(within(step, self._workspace) for step in [*links, real])
        return read_config(path, self._stamps)

    def _holds(self, condition: str, folder: str) -> bool:
        """git's `includeIf "gitdir:…"`, which people use to give work projects another address."""
        kind, _, pattern = condition.partition(":")
        if kind not in ("gitdir", "gitdir/i"):
            return False
        pattern = self.expanded(pattern)
        if pattern.startswith("./"):
            pattern = glob.escape(folder) + pattern[1:]
        if not pattern.startswith("/"):
            pattern = f"**/{pattern}"
        if pattern.endswith("/"):
            pattern += "**"
        if plain := re.match(r"/[^*?[\\]*/", pattern):
            pattern = os.path.join(glob.escape(os.path.realpath(plain[0])), pattern[plain.end() :])
        git_folder = f"{self._workspace}/.git"
        with suppress(OSError, ValueError):
            git_folder = pointer(git_folder, "gitdir: ") or git_folder
        if kind == "gitdir/i":
            pattern, git_folder = pattern.lower(), git_folder.lower()
        return Patterns(patterns.valid([pattern])).names(git_folder[1:], True)

    def entries(self, path: str) -> Iterator[tuple[Key, str]]:
        """With those of the files that it includes, each in its place."""
        try:
            found = git_config.entries(self.read(path))
        except ValueError:
            log.warning("%s is not a git config file", path)
            return
        folder = os.path.dirname(path)
        for key, value in found:
            yield key, value
            if key == ("include", None, "path") or (
                key[::2] == ("includeif", "path") and self._holds(key[1] or "", folder)
            ):
                self._includes += 1
                if self._includes <= _MAX_INCLUDES:
                    yield from self.entries(os.path.join(folder, self.expanded(value)))


def read(workspace: str, env: Mapping[str, str], folders: Folders, stamps: FileStamps) -> UsersGit:
    reader = _Reader(workspace, folders.home, stamps)
    xdg = folders.xdg(dict(env), "XDG_CONFIG_HOME", ".config") + "/git"
    chosen = env.get("GIT_CONFIG_GLOBAL")
    paths = [chosen] if chosen else [f"{xdg}/config", f"{folders.home}/.gitconfig"]
    system = env.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig"
    values = dict(entry for path in [system, *paths] for entry in reader.entries(path))
    # Without the global ignore file, `git add -A` would commit what the user never does.
    ignored = reader.read(values.get(_EXCLUDES, f"{xdg}/ignore"))

    given = {key: [value] for key, value in values.items() if git_config.dotted(key) in _KEYS}
    given[_EXCLUDES] = [f"{inside.ETC}/gitignore"]
    # The index describes the folder's files, and their copies have other inodes and ctimes.
    given["core", None, "checkstat"], given["core", None, "trustctime"] = ["minimal"], ["false"]
    # Most objects are the user's, and are only shown.
    given["gc", None, "auto"], given["maintenance", None, "auto"] = ["0"], ["false"]
    # A sandbox that can edit these settings could name any file as the one to copy in.
    ignored = b"" if reader.in_workspace else ignored
    return UsersGit(git_config.edit(b"", given), ignored)
