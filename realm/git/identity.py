"""The harmless part of the user's git settings, read without running git."""

import logging
import os
import re
from collections.abc import Iterator, Mapping

from realm.folders import Folders, within
from realm.git import config as git_config
from realm.git.config import Key
from realm.policy import inside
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
_EXCLUDES, _HOOKS = ("core", None, "excludesfile"), ("core", None, "hookspath")
_MAX_BYTES = 1 << 20
_MAX_INCLUDES = 100
_WILDCARDS = {"/**/": "/(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class _Reader:
    def __init__(self, workspace: str, home: str, stamps: FileStamps) -> None:
        self._workspace = workspace
        self._home = home
        self._stamps = stamps
        self._includes = 0
        self.in_workspace: list[str] = []

    def read(self, name: str) -> bytes:
        self._stamps.note(path := git_config.expanded(name, self._home))
        links, real = trace(path)
        if any(within(step, self._workspace) for step in [*links, real]):
            self.in_workspace.append(path)
        if not os.path.isfile(real) or not os.access(real, os.R_OK):
            return b""
        with open(real, "rb") as file:
            return file.read(_MAX_BYTES)

    def _holds(self, condition: str, folder: str) -> bool:
        """git's `includeIf "gitdir:…"`, which people use to give work projects another address."""
        kind, _, pattern = condition.partition(":")
        if kind not in ("gitdir", "gitdir/i"):
            return False
        pattern = git_config.expanded(pattern, self._home)
        if pattern.startswith("./"):
            pattern = folder + pattern[1:]
        if not pattern.startswith("/"):
            pattern = f"**/{pattern}"
        if pattern.endswith("/"):
            pattern += "**"
        pieces = re.split(r"(/\*\*/|\*\*|\*|\?)", pattern)
        if pieces[0].endswith("/"):
            pieces[0] = os.path.join(os.path.realpath(pieces[0]), "")
        regex = "".join(_WILDCARDS.get(piece) or re.escape(piece) for piece in pieces)
        flags = re.DOTALL | (re.IGNORECASE if kind == "gitdir/i" else 0)
        return re.fullmatch(regex, f"{self._workspace}/.git", flags) is not None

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
                    included = git_config.expanded(value, self._home)
                    yield from self.entries(os.path.join(folder, included))


def read(workspace: str, env: Mapping[str, str], folders: Folders, stamps: FileStamps) -> UsersGit:
    reader = _Reader(workspace, folders.home, stamps)
    xdg = folders.xdg(dict(env), "XDG_CONFIG_HOME", ".config") + "/git"
    chosen = env.get("GIT_CONFIG_GLOBAL")
    paths = [chosen] if chosen else [f"{xdg}/config", f"{folders.home}/.gitconfig"]
    values = dict(entry for path in ["/etc/gitconfig", *paths] for entry in reader.entries(path))
    files = tuple(reader.in_workspace)
    # Without the global ignore file, `git add -A` would commit what the user never does.
    ignored = reader.read(values.get(_EXCLUDES, f"{xdg}/ignore"))

    given = {key: [value] for key, value in values.items() if git_config.dotted(key) in _KEYS}
    given[_EXCLUDES] = [f"{inside.ETC}/gitignore"]
    if inside.account().host_root:
        # The index has root's user id, so every file would look changed from inside.
        given["core", None, "checkstat"] = ["minimal"]
    # A sandbox that can edit these settings could name any file as the one to copy in.
    ignored = b"" if reader.in_workspace else ignored
    return UsersGit(git_config.edit(b"", given), ignored, values.get(_HOOKS) or None, files)
