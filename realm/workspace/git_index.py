"""Reads git's index: to tell a refresh from a change to what is staged, and to find submodules."""

import itertools
import re
import struct
from contextlib import suppress

_INDEX = re.compile(r"(?:.*/)?\.git/(?:(?:modules|worktrees)/.+/)?index", re.DOTALL)
_GITLINK = b"\0\0\xe0\0"
_EXTENDED = 0x4000
_NAME_LENGTH = 0xFFF
MAX_BYTES = 64 << 20


def is_index(path: str) -> bool:
    return path.endswith("/index") and _INDEX.fullmatch(path) is not None


def same_staging(one: bytes, other: bytes) -> bool:
    """False too when either cannot be read, since a step too many is harmless."""
    for hash_size in (20, 32):
        try:
            return _read(one, hash_size) == _read(other, hash_size)
        except (ValueError, IndexError, struct.error):
            continue
    return False


def submodules(indexes: list[bytes]) -> list[bytes]:
    """The paths that may be submodules, in an index and the files that it is split into."""
    entries = []
    if any(_GITLINK in data for data in indexes):
        for data, hash_size in itertools.product(indexes, (20, 32)):
            with suppress(ValueError, IndexError, struct.error):
                entries += _read(data, hash_size)[0]
    links = [name for mode, _, name in entries if mode[2] & 0xF0 == _GITLINK[2]]
    # In a split index, an entry with no name changes the mode of one in the other file.
    return [name for *_, name in entries if name] if b"" in links else links


def _read(data: bytes, hash_size: int) -> tuple[list[tuple[bytes, bytes, bytes]], list[bytes]]:
    """Each entry's mode, object with flags, and name; and the extensions that are no cache."""
    signature, version, count = struct.unpack_from(">4sII", data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    entries, kept, start, path = [], [], 12, b""
    for _ in range(count):
        at = start + 40 + hash_size
        flags = data[at] << 8 | data[at + 1]
        name = fixed = at + (4 if flags & _EXTENDED else 2)
        if version == 4:
            # A number says how much of the previous name to drop.
            drop = data[name] & 0x7F
            while data[name] & 0x80 and name < fixed + 4:
                name += 1
                drop = (drop + 1) << 7 | data[name] & 0x7F
            following = data.index(0, name + 1) + 1
            path = path[: max(0, len(path) - drop)][:_NAME_LENGTH] + data[name + 1 : following - 1]
        else:
            end = data.index(0, name)
            if min(end - name, _NAME_LENGTH) != flags & _NAME_LENGTH:
                raise ValueError
            following, path = start + ((end - start + 8) & ~7), data[name:end]
        entries.append((data[start + 24 : start + 28], data[start + 40 : fixed], path))
        start = following
    # A split index keeps most entries in another file.
    while start < len(data) - hash_size:
        extension, size = struct.unpack_from(">4sI", data, start)
        if extension in (b"link", b"REUC"):
            kept.append(data[start : start + 8 + size])
        start += 8 + size
    if start != len(data) - hash_size:
        raise ValueError
    return entries, kept
