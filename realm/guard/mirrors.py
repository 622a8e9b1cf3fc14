"""The sandbox's private copies of git's config files, and what is carried back from them."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from realm.git import config as git_config
from realm.git import keys as git_keys
from realm.git.config import Values
from realm.guard.forest import Forest
from realm.kernel import atomic, errors
from realm.kernel.errors import RealmError
from realm.policy.rules import Rules


def without_credentials(data: bytes) -> bytes:
    values = git_config.parse(data)
    return b"" if values is None else git_config.edit(data, git_keys.redactions(values))


@dataclass
class _Mirror:
    #: The copy as it was when last looked at, and the changes to it that stay inside.
    given: Values | None = None
    private: Values = field(default_factory=dict)


class Mirrors:
    """`folder` is writable from inside."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._mirrors: dict[str, _Mirror] = {}
        self.carried_back = False
        #: The files that hold credentials.
        self.redacted: set[str] = set()
        self.notices: list[str] = []
        self.denials: list[RealmError] = []

    def paths(self) -> list[str]:
        return [f"{self.folder}/{name}" for name in self._mirrors]

    def sync(self, forest: Forest, path: str, name: str, tree: str, rules: Rules) -> None:
        mirror = self._mirrors.setdefault(name, _Mirror())
        host = forest.read(path) or b""
        theirs = git_config.parse(forest.read(f"{self.folder}/{name}"))
        if mirror.given is not None and theirs is not None and theirs != mirror.given:
            changed = {
                key: theirs.get(key, [])
                for key in theirs | mirror.given
                if theirs.get(key) != mirror.given.get(key)
            }
            carried = {
                k: v for k, v in changed.items() if git_keys.may_carry_back(k, v, tree, rules)
            }
            if carried and (values := git_config.parse(host)) is not None:
                host = git_config.edit(host, git_keys.with_credentials(carried, values))
                _overwrite(forest, path, host)
                self.carried_back = True
            mirror.private = {
                k: v for k, v in (mirror.private | changed).items() if k not in carried
            }
            self._tell(rules.relative(path), changed, carried, mirror.given)
        shown = without_credentials(host)
        (self.redacted.discard if shown == host else self.redacted.add)(path)
        text = git_config.edit(shown, mirror.private)
        mirror.given = git_config.parse(text)
        if mirror.given != theirs:
            _clear(self.folder / name)
            atomic.write(self.folder / name, text, durable=False)

    def _tell(self, path: str, changed: Values, carried: Values, before: Values) -> None:
        for key, values in carried.items():
            is_redirected = key[2] == "pushurl" or (key[2] == "url" and key in before)
            if values and is_redirected:
                self.notices.append(f"{git_config.dotted(key)} in {path} is now {values[-1]}")
        kept = [
            git_config.dotted(key) for key in changed if key not in carried and key[0] != "user"
        ]
        if kept:
            reason = f"the change to {', '.join(kept[:5])} in {path} counts only in this session"
            fix = "to keep it, run `git config` outside the sandbox"
            self.denials.append(RealmError(errors.POLICY_DENIED, reason, fix))


def _clear(path: Path) -> None:
    """A command may have put a folder in the copy's place."""
    if os.path.isdir(path) and not os.path.islink(path):
        path.rename(path.with_name(os.urandom(8).hex()))


def _overwrite(forest: Forest, path: str, data: bytes) -> None:
    """In place: a new file would be bare inside until it was covered again."""
    folder, name = forest.at(path)
    fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        if stat.S_ISREG((found := os.fstat(fd)).st_mode):
            # Blank lines fill the rest, so the file is valid even before it is cut.
            os.pwrite(fd, data.ljust(found.st_size, b"\n"), 0)
            os.ftruncate(fd, len(data))
    finally:
        os.close(fd)
