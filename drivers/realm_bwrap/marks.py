"""Finds this state folder's sandboxes among the host's processes, by a mark in their argv."""

import os
from collections.abc import Iterator
from contextlib import suppress

_PREFIX = "realm-bwrap:"


def mark(owner: str, session: str) -> str:
    """The name that a sandbox's bubblewrap runs under."""
    return f"{_PREFIX}{owner}:{session}"


def session_of(pid: int, owner: str) -> str | None:
    prefix = mark(owner, "").encode()
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:
        name = file.read(64).partition(b"\0")[0]
        # Any user can give a process any name.
        if name.startswith(prefix) and os.fstat(file.fileno()).st_uid == os.geteuid():
            return name.removeprefix(prefix).decode(errors="replace")
    return None


def marked(owner: str) -> Iterator[tuple[int, str]]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if session := session_of(pid, owner):
            yield pid, session
