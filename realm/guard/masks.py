"""The files that stand in for hidden ones, and what keeps git from committing them."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from realm.folders import make_private
from realm.guard.hiding import Suspect
from realm.kernel import atomic
from realm.policy import inside, secrets
from realm.policy.rules import Rules
from realm.workspace.tree import ancestors

# So many get a mask of their own, which tells Realm when a command opens one.
_OWN_MASKS = 200
_CONFLICT_MARKER = re.compile(rb"={7}|[<>|]{7} .*")
BLOCKED = ".realm-blocked"
_QUOTING = str.maketrans({"\n": "?", "\r": "?", **{char: f"\\{char}" for char in "\\*?[]!# "}})


@dataclass(frozen=True)
class InGit:
    #: What git has staged for the path, if it is tracked.
    staged: bytes | None = None
    #: Whether the repository would add it whatever the global ignore file says.
    unignorable: bool = False
    #: The versions that are in conflict, during a merge.
    sides: tuple[bytes, ...] = ()

    def readable(self, read: Callable[[], bytes | None]) -> bytes | None:
        """Contents that a command can get from git. `read` gives the file's own."""
        if not self.sides or not (data := read()):
            return self.staged
        known = {line for side in self.sides for line in side.splitlines()}
        others = set(data.splitlines()) - known
        return data if all(_CONFLICT_MARKER.fullmatch(line) for line in others) else None


class Masks:
    """`etc` is the host's folder that is shown, read-only, at `inside.ETC`."""

    def __init__(self, etc: Path) -> None:
        self._etc = etc
        self.folder = etc / "masks"
        shutil.rmtree(self.folder, ignore_errors=True)
        make_private(self.folder)
        self._made: set[str] = set()
        #: The path that each mask of its own stands in for.
        self.owners: dict[str, str] = {}
        self._ignored: bytes | None = None

    def for_secret(self, path: str, secret: Suspect, in_git: InGit, number: int) -> str:
        if in_git.staged is not None:
            # `commit -a` takes whatever is there, so it must be what is staged already.
            data = in_git.staged
            data = re.sub(rb"\r?\n", b"\r\n", data) if secret.crlf else data
            mode = 0o444 | secret.found.st_mode & 0o111
            name = atomic.digest(b"%o %b %b" % (mode, os.fsencode(path), data))[:24]
            if name not in self._made:
                # Elsewhere first: opening it here would pass for a command's doing so.
                atomic.write(draft := self._etc / ".mask", data, durable=False)
                draft.chmod(mode)
                draft.rename(self.folder / name)
        else:
            # git refuses to add a socket.
            kind = stat.S_IFSOCK if in_git.unignorable else stat.S_IFREG
            own = atomic.digest(os.fsencode(path))[:24] if number < _OWN_MASKS else "shared"
            if (name := f"{own}-{kind:o}") not in self._made:
                os.mknod(self.folder / name, kind | 0o400)
        self._made.add(name)
        if number < _OWN_MASKS:
            self.owners[name] = path
        return f"{inside.ETC}/masks/{name}"

    def for_config(self, name: str) -> str:
        """A symlink, because git replaces its config by renaming, and follows one to do so."""
        with suppress(FileExistsError):
            os.symlink(f"{inside.GIT}/{name}", self.folder / name)
        return f"{inside.ETC}/masks/{name}"

    def for_work_tree(self) -> str:
        """It names itself. git would prune a work tree whose `.git` it cannot find."""
        file, inside_path = self._etc / "elsewhere/.git", f"{inside.ETC}/elsewhere/.git"
        if not file.exists():
            make_private(file.parent)
            atomic.write(file, f"{inside_path}\n".encode(), durable=False)
        return inside_path

    def ignore(
        self, rules: Rules, hidden: list[str], visible: list[str], trees: Mapping[str, str]
    ) -> None:
        in_use = {path.rpartition("/")[2] for path in visible}
        lines = sorted({_pattern(path, in_use, trees) for path in hidden} | {f"*{BLOCKED}*"})
        text = rules.git.ignored + b"\n" + os.fsencode("".join(f"{line}\n" for line in lines))
        if text != self._ignored:
            atomic.write(self._etc / "gitignore", text, durable=False)
            self._ignored = text


def tree_of(path: str, trees: Mapping[str, str]) -> str | None:
    return next((folder for folder in ancestors(path) if folder in trees), None)


def _pattern(path: str, in_use: set[str], trees: Mapping[str, str]) -> str:
    """By name wherever that is safe, since one command can move a folder and then add it."""
    _, folder, name = path.rsplit("/", 2)
    if name not in in_use and secrets.has_secret_name(name):
        return _literal(name)
    if secrets.in_credential_folder(f"{folder}/{name}") and name not in in_use:
        return f"**/{_literal(f'{folder}/{name}')}"
    tree = tree_of(path, trees) or next(iter(trees), path)
    return _literal(path.removeprefix(tree))


def _literal(path: str) -> str:
    return path.translate(_QUOTING)
