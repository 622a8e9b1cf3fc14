"""Reads git's index: to tell a refresh from a change to what is staged, and to find submodules."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

_INDEX = re.compile(r"(?:.*/)?\.git/(?:(?:modules|worktrees)/.+/)?index", re.DOTALL)
_GITLINK = b"\0\0\xe0\0"
_EXTENDED = 0x4000
_NAME_LENGTH = 0xFFF
_HASH_SIZES = (20, 32)
_UNREADABLE = (ValueError, IndexError, struct.error)
MAX_BYTES = 64 << 20


def is_index(path: str) -> bool:
    return path.endswith("/index") and _INDEX.fullmatch(path) is not None


def same_staging(one: bytes, other: bytes) -> bool:
    """False too when either cannot be read, since a step too many is harmless."""
    for hash_size in _HASH_SIZES if one[:12] == other[:12] else ():
        with suppress(*_UNREADABLE):
            # A refresh changes only stat data, so it leaves each entry where it was.
            end = 12
            for start, _, end in _entries(one, hash_size):
                if one[start:end] != other[start:end] and (
                    one[start + 24 : start + 28] != other[start + 24 : start + 28]
                    or one[start + 40 : end] != other[start + 40 : end]
                ):
                    break
            else:
                return _extensions(one, end, hash_size) == _extensions(other, end, hash_size)
    return False


def submodules(indexes: list[bytes]) -> list[bytes]:
    """The paths that may be submodules, in an index and the files that it is split into."""

    def paths(*, all: bool) -> list[bytes]:
        found: list[bytes] = []
        for data in indexes:
            for hash_size in _HASH_SIZES:
                with suppress(*_UNREADABLE):
                    found += list(_paths(data, hash_size, all))
        return found

    links = paths(all=False) if any(_GITLINK in data for data in indexes) else []
    # In a split index, an entry with no name changes the mode of one in the other file.
    return list(filter(None, paths(all=True))) if b"" in links else links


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


def _paths(data: bytes, hash_size: int, all: bool) -> Iterator[bytes]:
    """Those of the submodules, or of `all` entries."""
    path, end, compressed = b"", 12, data[7] == 4
    for start, name, end in _entries(data, hash_size):
        if compressed:
            drop, name = _dropped(data, name)
            path = path[: max(0, len(path) - drop)][:_NAME_LENGTH] + data[name : end - 1]
        if all or data[start + 26] & 0xF0 == _GITLINK[2]:
            yield path if compressed else data[name:end].partition(b"\0")[0]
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
