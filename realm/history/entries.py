"""What history knows of one path: as stat sees it, and as a checkpoint holds it."""

import os
import stat
import struct
from typing import NamedTuple

FILE, FOLDER, LINK, LEFT_OUT = b"f", b"d", b"l", b"x"
#: Why a path is left out. The index is stored, so only ever add to the end.
REASONS = (
    *("a cache or dependencies", "excluded", "too large", "unreadable", "not a file", "hidden"),
    "nested too deep",
)
CACHE, EXCLUDED, TOO_LARGE, UNREADABLE, SPECIAL, SECRET, TOO_DEEP = range(len(REASONS))

_ENTRY = struct.Struct(">cHQ")
_SEEN = struct.Struct(">cHQQQQ")
_TYPE_BITS, _KINDS = 0o170000, {stat.S_IFREG: FILE, stat.S_IFLNK: LINK}
_64_BITS = (1 << 64) - 1


class Entry(NamedTuple):
    kind: bytes
    #: The permission bits, or for `LEFT_OUT` the reason.
    mode: int
    size: int = 0
    digest: bytes = b""

    def pack(self) -> bytes:
        return _ENTRY.pack(self.kind, self.mode, self.size) + self.digest


def unpack(data: bytes | None) -> Entry | None:
    if data is None:
        return None
    kind, mode, size = _ENTRY.unpack_from(data)
    return Entry(kind, mode, size, data[_ENTRY.size :])


def kind_of(entry: Entry | Seen | None) -> bytes | None:
    return entry.kind if entry else None


class Change(NamedTuple):
    before: Entry | None
    after: Entry | None


class Seen(NamedTuple):
    kind: bytes
    mode: int
    size: int = 0
    mtime_ns: int = 0
    #: Unlike mtime, no program can put this back.
    ctime_ns: int = 0
    inode: int = 0

    @classmethod
    def of(cls, found: os.stat_result) -> Seen:
        mode = found.st_mode
        if not (kind := _KINDS.get(mode & _TYPE_BITS)):
            return cls(FOLDER, mode & 0o7777) if stat.S_ISDIR(mode) else cls(LEFT_OUT, SPECIAL)
        times = found.st_mtime_ns & _64_BITS, found.st_ctime_ns & _64_BITS
        # The class's own constructor takes twice as long, and a scan calls this for each file.
        return tuple.__new__(cls, (kind, mode & 0o7777, found.st_size, *times, found.st_ino))

    @classmethod
    def unpack(cls, stamp: bytes) -> Seen:
        return tuple.__new__(cls, _SEEN.unpack(stamp))

    def matches(self, now: Seen) -> bool:
        """A ctime of 0 stands for any."""
        return self == now or (not self.ctime_ns and self == now._replace(ctime_ns=0))

    def stamp(self) -> bytes:
        """While this stays the same, so do the contents. It ends with the inode."""
        return _SEEN.pack(*self)


def seen_in(stamp: bytes | None) -> Seen | None:
    return Seen.unpack(stamp) if stamp else None


def file_stamp(found: os.stat_result) -> bytes:
    """`Seen.of(found).stamp()` for a file. A scan needs no more for those that are unchanged."""
    return _SEEN.pack(
        FILE,
        found.st_mode & 0o7777,
        found.st_size,
        found.st_mtime_ns & _64_BITS,
        found.st_ctime_ns & _64_BITS,
        found.st_ino,
    )


def is_missed(path: str, entry: Entry | None) -> bool:
    """Whether this is left out, and the user would care. Tools remake their caches unasked."""
    if not entry or entry.kind != LEFT_OUT or entry.mode == SPECIAL:
        return False
    return entry.mode != CACHE or "cache" not in path.rpartition("/")[2].lower()


def is_gits(path: str) -> bool:
    return "/.git/" in f"/{path}/"
