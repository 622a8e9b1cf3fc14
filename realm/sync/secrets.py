"""Decides which of the folder's files are secret, and remembers that between sessions."""

import json
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from realm.folders import within
from realm.git.objects import blob_id
from realm.git.repository import Repositories
from realm.kernel import atomic, state_files
from realm.policy import patterns, secrets, stand_ins
from realm.policy.rules import Rules
from realm.policy.upgrade import Uncovered
from realm.sync.side import MAX_BYTES
from realm.workspace.inventory import unrecorded_path
from realm.workspace.location import trace
from realm.workspace.tree import Tree, parent_of

FILE = "guard.json"
_FORMAT = 1
_MAX_REMEMBERED = 5000
_TEMPLATES = (".example", ".sample", ".template", ".dist")
#: Inode, size and mtime.
Identity = tuple[int, int, int]


@dataclass
class Memory:
    #: The workspace's inode. The other inodes mean nothing without it.
    root: int
    #: Each secret by its absolute path, and those that are no longer where they were.
    hidden: dict[Any, Identity] = field(default_factory=dict)
    lost: list[tuple[Any, Identity]] = field(default_factory=list)
    #: The patterns of `files.expose` and `files.hide` when these were hidden.
    expose: list[str] = field(default_factory=list)
    hide: list[str] = field(default_factory=list)
    #: The hashes of contents that commands know anyway.
    known: list[str] = field(default_factory=list)
    #: The path that those above start with. Version 0.1.0 did not write it.
    workspace: Any = None


@cache
def _adapter() -> TypeAdapter[Memory]:
    return TypeAdapter(Memory)


def _validate(fields: Any) -> Memory:
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
        raise ValueError
    memory = _adapter().validate_python(fields)
    if not all(isinstance(path, str) for path, _ in memory.lost):
        raise ValueError
    return memory


def read_memory(state_folder: Path) -> Memory | None:
    fix = (
        "it lists the secrets that stay hidden after they were moved or renamed; "
        "give any such file its old name back, then delete this one"
    )
    return state_files.load(state_folder / FILE, _validate, fix)


def _digest(data: bytes) -> str:
    """git may have changed the line endings."""
    return atomic.digest(data.replace(b"\r\n", b"\n"))[:32]


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _hide_lines(rules: Rules) -> list[str]:
    return [*rules.hide, *(f"{way}\0{one}" for way, hide in rules.outer_hide for one in hide)]


def _released(rules: Rules, hide: list[str], expose: list[str]) -> Callable[[str], bool]:
    """Whether the user's change from those patterns to `rules` lets go of a secret."""
    lists: dict[str, list[str]] = {}
    for way, _, pattern in (line.rpartition("\0") for line in hide):
        lists.setdefault(way, []).extend(patterns.valid([pattern]))
    before = replace(
        rules,
        hide=tuple(lists.pop("", ())),
        outer_hide=tuple((way, tuple(listed)) for way, listed in lists.items()),
        expose=tuple(patterns.valid(expose)),
    )
    added = replace(rules, expose=tuple(one for one in rules.expose if one not in expose))

    def is_released(path: str) -> bool:
        if rules.is_exposed(path) and (added.is_exposed(path) or not before.is_exposed(path)):
            return True
        return before.is_named(path) and not rules.is_secret(path)

    return is_released


class Secrets:
    """Paths are relative. It blocks, and takes one caller at a time."""

    rules: Rules

    def __init__(self, workspace: str, state_folder: Path) -> None:
        self._workspace = workspace
        self._state_folder = state_folder
        self.repositories = Repositories(workspace)
        self.hidden: dict[str, Identity] = {}
        self._by_inode: dict[int, tuple[str, Identity]] = {}
        self._lost: list[tuple[str, Identity]] = []
        self._known: dict[str, None] = {}
        #: What was found to be no secret, and what a symlink with a secret's name leads to.
        self._visible: dict[str, Identity] = {}
        self._targets: set[str] = set()
        self._patterns: tuple[list[str], list[str]] | None = None
        self._unsaved = False
        self._notices: list[str] = []

    def use(self, rules: Rules) -> bool:
        """Says whether the patterns have changed. Nothing else may be called before it."""
        now = _hide_lines(rules), list(rules.expose)
        before = self._patterns or self._load(rules) or now
        self.rules, self._patterns = rules, now
        self.repositories.look_again()
        if before != now:
            for path in list(filter(_released(rules, *before), self.hidden)):
                self._show(path)
            self._known = self._known if before[0] == now[0] else {}
            self._visible, self._unsaved = {}, True
        return before != now

    def _load(self, rules: Rules) -> tuple[list[str], list[str]] | None:
        if not (memory := read_memory(self._state_folder)):
            return None
        top = memory.workspace or unrecorded_path(self._state_folder) or self._workspace
        for path, identity in memory.hidden.items():
            if within(path, str(top)):
                self._hide(path[len(top) + 1 :], identity)
        if memory.root == os.stat(self._workspace).st_ino:
            self._lost = memory.lost
            self._by_inode |= {one[0]: (path, one) for path, one in self._lost}
        self._known, self._unsaved = dict.fromkeys(memory.known), False
        if not memory.workspace:
            uncovered, self._unsaved = Uncovered(rules), True
            if paths := sorted(filter(uncovered.includes, self.hidden)):
                self._notices.append(
                    uncovered.notice(paths, str(self._state_folder / "config.toml"))
                )
        return memory.hide, memory.expose

    def take_notices(self) -> list[str]:
        notices, self._notices = self._notices, []
        return notices

    def save(self) -> None:
        if self._unsaved and self._patterns:
            hidden = {f"{self._workspace}/{path}": one for path, one in self.hidden.items()}
            lost, known = self._lost[-_MAX_REMEMBERED:], list(self._known)[-_MAX_REMEMBERED:]
            root, (hide, expose) = os.stat(self._workspace).st_ino, self._patterns
            fields = vars(Memory(root, hidden, lost, expose, hide, known, self._workspace))
            data = json.dumps({"format": _FORMAT, **fields}).encode()
            atomic.write(self._state_folder / FILE, data, durable=bool(hidden or lost))
            self._unsaved = False

    def is_suspect(self, path: str, inode: int = 0) -> bool:
        return (
            path in self.hidden
            or inode in self._by_inode
            or path in self._targets
            or self.rules.is_secret(path)
        )

    def inodes(self) -> Collection[int]:
        return self._by_inode.keys()

    def is_hidden(self, path: str, inode: int, size: int, mtime_ns: int) -> bool:
        identity = inode, size, mtime_ns
        if not self.is_suspect(path, inode) or self._visible.get(path) == identity:
            return False
        return self.hidden.get(path) == identity or self.judge(path, identity)[0]

    def is_visible(self, path: str) -> bool:
        """Whether the folder has such a file, and commands can read it."""
        try:
            found = os.lstat(f"{self._workspace}/{path}")
        except OSError:
            return False
        return not self.is_hidden(path, found.st_ino, found.st_size, found.st_mtime_ns)

    def is_unshown(self, path: str) -> bool:
        """For a diff. A secret may be in the store if it was exposed once, or is in `include`."""
        is_named = self.rules.is_secret(path) and not self.rules.is_exposed(path)
        return path in self.hidden or (is_named and not self.is_visible(path))

    def judge(self, path: str, identity: Identity) -> tuple[bool, bytes | None]:
        """Whether it is a secret. If it is not only thanks to its contents, also gives those."""
        was_hidden, data = path in self.hidden, None
        if self.rules.is_exposed(path) and not was_hidden:
            hidden = False
        elif self.rules.is_secret(path) or path in self._targets:
            data = self._read(path, identity[0])
            hidden = data is None or not self._is_harmless(path, data)
        else:
            hidden = was_hidden or self.is_a_secrets_inode(path, identity)
        if hidden:
            self._hide(path, identity)
            return True, None
        self._show(path)
        self._visible[path] = identity
        return False, data

    def is_a_secrets_inode(self, path: str, identity: Identity, *, exact: bool = False) -> bool:
        """Whether it is a secret that has been moved, or a hard link to one."""
        other, known = self._by_inode.get(identity[0], ("", None))
        if not known or known == identity or (not exact and _name(other) == _name(path)):
            return known is not None
        with suppress(OSError):
            return os.lstat(os.path.join(self._workspace, other)).st_ino == identity[0]
        return False

    def _hide(self, path: str, identity: Identity) -> None:
        self._unsaved |= self.hidden.get(path) != identity
        self._visible.pop(path, None)
        self.hidden[path], self._by_inode[identity[0]] = identity, (path, identity)

    def _show(self, path: str) -> None:
        if identity := self.hidden.pop(path, None):
            self._by_inode.pop(identity[0], None)
            self._unsaved = True

    def forget(self, path: str) -> None:
        """The file is gone from there. It is still a secret if it turns up elsewhere."""
        self._visible.pop(path, None)
        if identity := self.hidden.pop(path, None):
            self._lost.append((path, identity))
            self._unsaved = True

    def follow(self, link: str) -> str | None:
        """What a symlink with a secret's name leads to is a secret too. Gives it, if it is new."""
        real = trace(f"{self._workspace}/{link}")[1]
        target = self.rules.relative(real)
        if target == real or target in self._targets or self.rules.is_exposed(link):
            return None
        self._targets.add(target)
        self._visible.pop(target, None)
        return target

    def learn(self, data: bytes) -> None:
        """A command wrote these contents, so they are no secret from it."""
        self._unsaved |= (digest := _digest(data)) not in self._known
        self._known.pop(digest, None)
        self._known[digest] = None

    def learn_file(self, path: str) -> None:
        if path not in self.hidden and (data := self._read(path)):
            self.learn(data)

    def _read(self, path: str, inode: int | None = None) -> bytes | None:
        with suppress(OSError), Tree(self._workspace) as tree, open(tree.open(path), "rb") as file:
            found = os.fstat(file.fileno())
            if inode in (None, found.st_ino) and found.st_size <= MAX_BYTES:
                return file.read(MAX_BYTES)
        return None

    def _is_harmless(self, path: str, data: bytes) -> bool:
        if _digest(data) in self._known or self._without_credentials(path, data) == data:
            return True
        if self._is_staged(path, data) or self._is_a_templates_copy(path, data):
            # It stays visible when a checkout stages another version.
            self.learn(data)
            return True
        return False

    def _without_credentials(self, path: str, data: bytes) -> bytes:
        # The user may hide a file for any reason, so nothing is kept of it.
        return b"" if self.rules.is_named(path) else stand_ins.stand_in(_name(path), data)

    def _is_staged(self, path: str, data: bytes) -> bool:
        found = self.repositories.around(path)
        name = found and found[0].staged_id(found[1])
        versions = (data, data.replace(b"\r\n", b"\n"))
        return bool(name and any(blob_id(one, len(name)) == name for one in versions))

    def _is_a_templates_copy(self, path: str, data: bytes) -> bool:
        folder = (parent := parent_of(path)) and f"{parent}/"
        names = (stem + ending for stem in {_name(path), ".env"} for ending in _TEMPLATES)
        templates = (folder + name for name in names if secrets.is_template(name))
        return any(not self.is_suspect(one) and self._read(one) == data for one in templates)

    def stand_in(self, path: str) -> tuple[bytes, bool]:
        """What the sandbox gets in a secret's place, and whether git tracks that."""
        data, found = self._read(path) or b"", self.repositories.around(path)
        if found and (staged := found[0].staged_contents(found[1])) is not None:
            # `commit -a` takes whatever is there, so it must be what is staged already.
            has_crlf = b"\r\n" in data and b"\r\n" not in staged
            return staged.replace(b"\n", b"\r\n") if has_crlf else staged, True
        return self._without_credentials(path, data) if self.rules.is_secret(path) else b"", False
