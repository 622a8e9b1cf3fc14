"""git's index, read just far enough to tell what is staged."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from blake3 import blake3

_INDEX = re.compile(r"(?:.*/)?\.git/(?:(?:modules|worktrees)/.+/)?index", re.DOTALL)
_GITLINK = b"\0\0\xe0\0"
_EXTENDED, _INTENT_TO_ADD = 0x4000, 0x2000
_NAME_LENGTH = 0xFFF
_HASH_SIZES = (20, 32)
_UNREADABLE = (ValueError, IndexError, struct.error)
MAX_BYTES = 64 << 20


def is_index(path: str) -> bool:
    return path.endswith("/index") and _INDEX.fullmatch(path) is not None


def staging(data: bytes) -> bytes:
    """A hash that a refresh, as by `git status`, leaves as it is."""
    for hash_size in _HASH_SIZES:
        with suppress(*_UNREADABLE):
            parts, end = [data[:12]], 12
            for start, _, end in _entries(data, hash_size):
                parts += data[start + 24 : start + 28], data[start + 40 : end]
            return blake3(b"".join(parts + _extensions(data, end, hash_size))).digest()
    return blake3(data).digest()


def same_staging(one: bytes, other: bytes) -> bool:
    return one[:12] == other[:12] and staging(one) == staging(other)


def may_name(data: bytes, path: bytes) -> bool:
    """Far quicker than `staged`. Version 4 does not spell out its paths."""
    return data[7:8] == b"\4" or path in data


def staged(data: bytes) -> dict[bytes, bytes]:
    """The object for each path. For a path in conflict, it is that of one side."""
    for hash_size in _HASH_SIZES:
        with suppress(*_UNREADABLE):
            flags = 40 + hash_size
            return {
                path: data[at + 40 : at + flags]
                for at, path in _paths(data, hash_size)
                if not (
                    data[at + flags] & _EXTENDED >> 8 and data[at + flags + 2] & _INTENT_TO_ADD >> 8
                )
            }
    return {}


def submodules(data: bytes) -> list[bytes]:
    for hash_size in _HASH_SIZES if _GITLINK in data else ():
        with suppress(*_UNREADABLE):
            return [p for at, p in _paths(data, hash_size) if data[at + 26] & 0xF0 == _GITLINK[2]]
    return []


def _entries(data: bytes, hash_size: int) -> Iterator[tuple[int, int, int]]:
    """Where each starts, where its name does, and where it ends."""
    signature, version, count = struct.unpack_from(">4sII", data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    start, to_flags = 12, 40 + hash_size
    for _ in range(count):
        flags = data[at := start + to_flags] << 8 | data[at + 1]
        name = at + (4 if flags & _EXTENDED else 2)
        if version == 4:
            end = data.index(0, _dropped(data, name)[1]) + 1
        else:
            length = data.index(0, name) - name
            if length != flags and min(length, _NAME_LENGTH) != flags & _NAME_LENGTH:
                raise ValueError
            end = start + ((name + length - start + 8) & ~7)
        yield start, name, end
        start = end


def _dropped(data: bytes, at: int) -> tuple[int, int]:
    """In version 4, a number says how much of the previous name to drop. Also gives its end."""
    number, last = data[at] & 0x7F, at + 4
    while data[at] & 0x80 and at < last:
        at += 1
        number = (number + 1) << 7 | data[at] & 0x7F
    return number, at + 1


def _paths(data: bytes, hash_size: int) -> Iterator[tuple[int, bytes]]:
    """Where each entry starts, and its path."""
    path, end, compressed = b"", 12, data[7] == 4
    for start, name, end in _entries(data, hash_size):
        if compressed:
            drop, name = _dropped(data, name)
            path = path[: max(0, len(path) - drop)][:_NAME_LENGTH] + data[name : end - 1]
        yield start, path if compressed else data[name:end].partition(b"\0")[0]
    _extensions(data, end, hash_size)


def _extensions(data: bytes, start: int, hash_size: int) -> list[bytes]:
    """Those that are no cache. A split index keeps most entries in another file."""
    kept = []
    while start < len(data) - hash_size:
        extension, size = struct.unpack_from(">4sI", data, start)
        if extension in (b"link", b"REUC"):
            kept.append(data[start : start + 8 + size])
        start += 8 + size
    if start != len(data) - hash_size:
        raise ValueError
    return kept
