"""What the guard remembers between sessions, so that a restart uncovers and excuses nothing."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from realm.kernel import atomic

FORMAT = 1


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

    @classmethod
    def load(cls, file: Path, root: int) -> "Memory | None":
        try:
            fields = json.loads(file.read_bytes())
            usable = fields.pop("format") == FORMAT and fields["root"] == root
            return cls(**fields) if usable else None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def save(self, file: Path) -> None:
        atomic.write(file, json.dumps({"format": FORMAT, **vars(self)}).encode(), durable=False)
