"""The harmless part of the user's git settings, read without running git."""

import io
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO

from dulwich.config import ConfigFile

from realm.folders import Folders, within
from realm.policy import inside
from realm.policy.witness import Witness
from realm.policy.workspaces import trace

log = logging.getLogger(__name__)

# None of these names a command or holds a credential.
_KEYS = """
    user.name user.email author.name author.email committer.name committer.email
    init.defaultBranch core.autocrlf core.eol core.quotePath pull.rebase pull.ff push.default
    push.autoSetupRemote merge.conflictStyle rebase.autoStash rebase.autoSquash diff.algorithm
""".split()
_EXCLUDES, _HOOKS = "core.excludesFile", "core.hooksPath"
_MAX_BYTES = 1 << 20
_HOME_INCLUDE = re.compile(rb'(\bpath\s*=\s*"?)~/', re.IGNORECASE)
_WILDCARDS = {"/**/": "/(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class UsersGit:
    #: The sandbox's system-wide config, and the user's global ignore patterns.
    config: bytes = b""
    ignored: bytes = b""
    hooks_path: str | None = None
    #: The paths in the workspace that the user's own git settings are read from.
    files: tuple[str, ...] = ()


class _Reader:
    def __init__(self, workspace: str, home: str, witness: Witness) -> None:
        self._workspace = workspace
        self._home = home
        self._witness = witness
        self.in_workspace: list[str] = []

    def expand(self, path: str) -> str:
        return self._home + path[1:] if path.startswith("~/") else path

    def open(self, name: str | os.PathLike[str]) -> IO[bytes]:
        path = re.sub(r"^.*/~/", lambda _: f"{self._home}/", self.expand(os.fspath(name)))
        self._witness.note(path)
        links, real = trace(path)
        if any(within(step, self._workspace) for step in [*links, real]):
            self.in_workspace.append(path)
        if not os.path.isfile(real):
            return io.BytesIO()
        with open(real, "rb") as file:
            # dulwich would take "~" for the daemon's home. This way it comes back here as it is.
            return io.BytesIO(_HOME_INCLUDE.sub(rb"\1./~/", file.read(_MAX_BYTES)))

    def in_git_folder(self, pattern: str, flags: int = 0) -> bool:
        """git's `includeIf "gitdir:…"`, which people use to give work projects another address."""
        pattern = self.expand(pattern)
        if not pattern.startswith("/"):
            pattern = f"**/{pattern}"
        if pattern.endswith("/"):
            pattern += "**"
        pieces = re.split(r"(/\*\*/|\*\*|\*|\?)", pattern)
        if pieces[0].endswith("/"):
            pieces[0] = os.path.join(os.path.realpath(pieces[0]), "")
        regex = "".join(_WILDCARDS.get(piece) or re.escape(piece) for piece in pieces)
        return re.fullmatch(regex, f"{self._workspace}/.git", flags | re.DOTALL) is not None

    def values(self, path: str) -> dict[str, bytes]:
        conditions = {
            "gitdir:": self.in_git_folder,
            "gitdir/i:": lambda pattern: self.in_git_folder(pattern, re.IGNORECASE),
        }
        try:
            config = ConfigFile.from_path(
                path, file_opener=self.open, condition_matchers=conditions
            )
        except (OSError, ValueError) as error:
            log.warning("cannot read %s: %s", path, type(error).__name__)
            return {}
        keys = ((key, *key.split(".")) for key in [*_KEYS, _EXCLUDES, _HOOKS])
        found = {key: list(_all(config, section, name)) for key, section, name in keys}
        return {key: values[-1] for key, values in found.items() if values}


def _all(config: ConfigFile, section: str, name: str) -> list[bytes]:
    try:
        return list(config.get_multivar(section, name))
    except KeyError:
        return []


def read(workspace: str, env: Mapping[str, str], folders: Folders, witness: Witness) -> UsersGit:
    reader = _Reader(workspace, folders.home, witness)
    xdg = folders.xdg(dict(env), "XDG_CONFIG_HOME", ".config") + "/git"
    chosen = env.get("GIT_CONFIG_GLOBAL")
    values = reader.values("/etc/gitconfig")
    for path in [chosen] if chosen else [f"{xdg}/config", f"{folders.home}/.gitconfig"]:
        values |= reader.values(path)
    files, hooks = tuple(reader.in_workspace), values.pop(_HOOKS, None)

    # Without the global ignore file, `git add -A` would commit what the user never does.
    try:
        ignored = reader.open(os.fsdecode(values.get(_EXCLUDES, f"{xdg}/ignore"))).read()
    except (OSError, ValueError):
        ignored = b""
    values[_EXCLUDES] = f"{inside.ETC}/gitignore".encode()

    if inside.account().host_root:
        # The index has root's user id, so every file would look changed from inside.
        values["core.checkStat"] = b"minimal"

    config, text = ConfigFile(), io.BytesIO()
    for key, value in values.items():
        section, name = key.split(".")
        config.set(section, name, value)
    config.write_to_file(text)
    # A sandbox that can edit these settings could name any file as the one to copy in.
    ignored = b"" if reader.in_workspace else ignored
    return UsersGit(text.getvalue(), ignored, os.fsdecode(hooks) if hooks else None, files)
