"""What the guard remembers between sessions, so that a restart uncovers and excuses nothing."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from realm.folders import within
from realm.kernel import atomic, state_files
from realm.workspace.inventory import unrecorded_path

FORMAT = 1
FILE = "guard.json"


@dataclass
class Memory:
    #: The workspace's inode. The other inodes mean nothing without it.
    root: int
    #: Each hidden file's inode, size and mtime, and those of files that are not where they were.
    hidden: dict[str, list[int]] = field(default_factory=dict)
    lost: list[list[Any]] = field(default_factory=list)
    #: The patterns of `files.expose` and `files.hide` when these were hidden.
    expose: list[str] = field(default_factory=list)
    hide: list[str] = field(default_factory=list)
    #: The hashes of contents that commands can read anyway.
    known: list[str] = field(default_factory=list)
    #: The user's own launchers and repositories, the repositories that commands made, and the
    #: redirections that have been followed before.
    trusted: list[str] = field(default_factory=list)
    born: list[str] = field(default_factory=list)
    followed: list[str] = field(default_factory=list)
    #: The path that those above start with. Version 0.1.0 did not write it.
    workspace: str | None = None

    @classmethod
    def read(cls, file: Path) -> "Memory | None":
        fix = (
            "it lists the secrets that stay hidden after a command has moved or renamed them; "
            "move any such file back, then delete this one"
        )
        return state_files.load(file, _validate, fix)

    @classmethod
    def load(cls, file: Path, workspace: str, root: int) -> "Memory | None":
        if not (memory := cls.read(file)) or memory.root != root:
            return None
        before = memory.workspace or unrecorded_path(file.parent) or workspace

        def moved(path: str) -> str:
            return workspace + path[len(before) :] if within(path, before) else path

        memory.hidden = {moved(path): entry for path, entry in memory.hidden.items()}
        memory.lost = [[moved(path), entry] for path, entry in memory.lost]
        memory.followed = list(map(moved, memory.followed))
        memory.workspace = workspace
        return memory

    def save(self, file: Path) -> None:
        data = json.dumps({"format": FORMAT, **vars(self)}).encode()
        atomic.write(file, data, durable=bool(self.hidden or self.lost))


def _validate(fields: Any) -> Memory:
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ValueError
    memory = _adapter().validate_python(fields)
    for path, entry in [*memory.hidden.items(), *memory.lost]:
        if not (
            isinstance(path, str) and isinstance(entry, list) and [*map(type, entry)] == [int] * 3
        ):
            raise ValueError
    return memory


@cache
def _adapter() -> TypeAdapter[Memory]:
    return TypeAdapter(Memory)
