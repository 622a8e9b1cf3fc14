"""Tells a refresh of git's index, which `git status` does, from a change to what is staged."""

import re
import struct

_INDEX = re.compile(r"(?:.*/)?\.git/(?:(?:modules|worktrees)/.+/)?index", re.DOTALL)
_EXTENDED = 0x4000
_NAME_LENGTH = 0xFFF
MAX_BYTES = 64 << 20


def is_index(path: str) -> bool:
    return path.endswith("/index") and _INDEX.fullmatch(path) is not None


def same_staging(one: bytes, other: bytes) -> bool:
    """False too when either cannot be read, since a step too many is harmless."""
    for hash_size in (20, 32):
        try:
            return _staged(one, hash_size) == _staged(other, hash_size)
        except (ValueError, IndexError, struct.error):
            continue
    return False


def _staged(data: bytes, hash_size: int) -> list[bytes]:
    """Each entry's mode, object, flags and name, without its stat data."""
    signature, version, count = struct.unpack_from(">4sII", data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    kept, start = [], 12
    for _ in range(count):
        at = start + 40 + hash_size
        flags = data[at] << 8 | data[at + 1]
        name = at + (4 if flags & _EXTENDED else 2)
        if version == 4:
            # A number says how much of the previous name to drop.
            while data[name] & 0x80:
                name += 1
            following = end = data.index(0, name + 1) + 1
        else:
            end = data.index(0, name)
            if min(end - name, _NAME_LENGTH) != flags & _NAME_LENGTH:
                raise ValueError
            following = start + ((end - start + 8) & ~7)
        kept.append(data[start + 24 : start + 28] + data[start + 40 : end])
        start = following
    # The other extensions are caches. A split index keeps most entries in another file.
    while start < len(data) - hash_size:
        extension, size = struct.unpack_from(">4sI", data, start)
        if extension in (b"link", b"REUC"):
            kept.append(data[start : start + 8 + size])
        start += 8 + size
    if start != len(data) - hash_size:
        raise ValueError
    return kept
