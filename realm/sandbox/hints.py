"""Reads a failed command's last words for what the host has and the sandbox lacks."""

import os
import re
import shlex
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from realm.folders import Folders, within
from realm.policy import environment, inside
from realm.policy.secrets import in_credential_folder, looks_secret
from realm.workspace.location import off_limits

_PATH = re.compile(r"""(?<![\w./~-])(?:\.\.)?/[^\s'"`:,;()<>\[\]‘’]{2,500}""")  # noqa: RUF001
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9_]{2,}\b")
_EXPANDED = re.compile(r"\$\{?([A-Za-z_]\w*)")
#: A path or a variable counts only on a line that complains of it.
_NO_FILE = re.compile(
    r"no such|not found|ENOENT|not exist|n't exist|(cannot|can't|could not|couldn't|unable to|"
    r"failed to) (find|open|read|load|access|resolve|stat)",
    re.IGNORECASE,
)
_NO_VARIABLE = re.compile(
    r"KeyError|not (set|defined|found|present)|unset|undefined|unbound|missing|required|must be|"
    r"environment variable|please set|set the",
    re.IGNORECASE,
)
_NOT_FOUND = re.compile(r"([\w.+-]+): (?:command )?not found|No module named '?(\w+)")
_MODULE = re.compile(r"(?:module|package|resolve) ['\"]((?:@[\w.-]+/)?\w[\w.-]*)")
_VENVS = (".venv", "venv")
_NOT_FOR_COMMANDS = ("/dev", "/proc", "/sys", "/run", "/etc/shadow", "/etc/ssh", "/etc/sudoers")
_MOST, _LOOKED_AT = 3, 60


@dataclass(frozen=True)
class Failure:
    command: str
    #: The end of its output.
    text: str
    cwd: str
    workspace: str
    #: The caller's variables, and the names of those that the command had.
    env: Mapping[str, str]
    passed: Collection[str]
    is_inside: Callable[[str], bool]

    def hints(self) -> list[str]:
        found = (*self._programs(), *self._paths(), *self._variables())
        return list(dict.fromkeys(found))[:_MOST]

    def _lines(self, complaint: re.Pattern[str]) -> str:
        return "\n".join(filter(complaint.search, self.text.splitlines()))

    def _programs(self) -> Iterator[str]:
        for program, module in _NOT_FOUND.findall(self.text)[:_LOOKED_AT]:
            for name in (*_VENVS, "node_modules"):
                folder = os.path.join(self.workspace, name, "bin" if name in _VENVS else ".bin")
                if (
                    folder in self.env.get("PATH", "").split(":")
                    or folder in self.command + self.text
                ):
                    continue
                there = os.path.relpath(f"{folder}/{program or 'python'}", self.cwd)
                if program and os.path.lexists(f"{folder}/{program}"):
                    yield f"{program} is in {name}, which is not on your PATH; run it as {there}"
                elif module and name in _VENVS and os.path.lexists(f"{folder}/python"):
                    yield f"the project's {name} is not active; to use it, run {there}"

    def _paths(self) -> Iterator[str]:
        named = [path.rstrip(".") for path in _PATH.findall(self._lines(_NO_FILE))]
        named += (f"{self.workspace}/node_modules/{one}" for one in _MODULE.findall(self.text))
        folders = Folders(dict(self.env))
        for given in islice(dict.fromkeys(reversed(named)), _LOOKED_AT):
            path = os.path.normpath(os.path.join(self.cwd, given))
            is_in_home = within(path, inside.HOME) and not self.is_inside(path)
            real = os.path.realpath(folders.home + path[len(inside.HOME) :] if is_in_home else path)
            if self._is_lacking(real, folders):
                how = ", and name it by that path, since ~ is the sandbox's own" * is_in_home
                line = f"realm allow --file {shlex.quote(real)}"
                yield f"the sandbox does not show your {real}; to show it read-only: {line}{how}"

    def _is_lacking(self, path: str, folders: Folders) -> bool:
        """Nobody is to be talked into showing a credential."""
        is_secret = looks_secret(os.path.basename(path)) or in_credential_folder(f"{path}/x")
        # Programs keep their logins in hidden files of the home folder, under any name.
        is_secret |= path.startswith(f"{folders.home}/.") and not within(
            path, f"{folders.home}/.cache"
        )
        with suppress(OSError):
            is_secret |= not os.stat(path).st_mode & stat.S_IROTH and not within(path, folders.home)
        if is_secret or off_limits(path, folders) or within(self.workspace, path):
            return False
        if any(within(path, top) for top in (self.workspace, *_NOT_FOR_COMMANDS)):
            return False
        return path.count("/") > 1 and os.path.exists(path) and not self.is_inside(path)

    def _variables(self) -> Iterator[str]:
        if "No module named" in self.text and "PYTHONPATH" in self.env.keys() - self.passed:
            outer = (one for one in self.env["PYTHONPATH"].split(":") if os.path.isabs(one))
            shown = "".join(f" --file {shlex.quote(one)}" for one in outer)
            line = f"realm allow --env PYTHONPATH{shown}"
            yield f"commands do not get your $PYTHONPATH; to pass it: {line}"
        for name in _VARIABLE.findall(self._lines(_NO_VARIABLE)) + _EXPANDED.findall(self.command):
            if self.env.get(name) and name not in self.passed and name not in environment.LOCATIONS:
                yield f"commands do not get your ${name}; to pass it: realm allow --env {name}"
