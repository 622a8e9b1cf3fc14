"""git's refs as names and values, whether they are loose or packed."""

import os
import re

_VALUE = re.compile(rb"[0-9a-f]{40}|[0-9a-f]{64}|ref: refs/[^\0-\x20]+")
_BAD_NAME = re.compile(r"[\0-\x20\x7f~^:?*\[\\]|\.\.|/\.|//|@\{|\.lock(/|$)|[/.]$")


def is_name(name: str) -> bool:
    return name.startswith("refs/") and not _BAD_NAME.search(name)


def value_in(data: bytes) -> bytes | None:
    """Of a loose ref, or of HEAD."""
    return value if _VALUE.fullmatch(value := data.strip()) else None


def branch_in(head: bytes | None) -> str | None:
    value = value_in(head or b"") or b""
    return os.fsdecode(value[5:]) if value.startswith(b"ref: ") else None


def packed(data: bytes) -> dict[str, bytes]:
    lines = (line.partition(b" ") for line in data.splitlines())
    found = {os.fsdecode(name): value for value, _, name in lines if _VALUE.fullmatch(value)}
    return {name: value for name, value in found.items() if is_name(name)}


def without(data: bytes, names: set[str]) -> bytes:
    """`packed-refs` with these taken out. A line that starts with ^ belongs to the one before."""
    kept, dropping = [], False
    for line in data.splitlines(keepends=True):
        if not line.startswith(b"^"):
            dropping = os.fsdecode(line.partition(b" ")[2].rstrip()) in names
        if not dropping:
            kept.append(line)
    return b"".join(kept)


def stashes(log: bytes) -> list[bytes]:
    """The commits in the reflog of `refs/stash`."""
    fields = (line.split(b" ", 2) for line in log.splitlines())
    return [one[1] for one in fields if len(one) == 3 and _VALUE.fullmatch(one[1])]
