"""Tells a folder from every other, wherever it is moved, with nothing written in it.

An inode's number is used again as soon as it is free, so its time of birth goes with it. The
device's number is left out, because a reboot or a remount may change it.
"""

import ctypes
import os
import struct

from realm.guest import linux

AT_FDCWD = -100
STATX_INO, STATX_BTIME = 0x100, 0x800
# stx_mask, stx_ino and stx_btime, in the 256 bytes of a struct statx.
_STATX = struct.Struct("=I28xQ40xqI164x")


def _inode_and_birth(path: str) -> tuple[int, int]:
    answer = ctypes.create_string_buffer(_STATX.size)
    try:
        linux.call("statx", AT_FDCWD, os.fsencode(path), 0, STATX_INO | STATX_BTIME, answer)
    except OSError, AttributeError:
        # The path is gone, or the C library is too old to ask.
        return 0, 0
    mask, inode, seconds, nanoseconds = _STATX.unpack(answer)
    return inode, seconds * 10**9 + nanoseconds if mask & STATX_BTIME else 0


def birth_of(path: str) -> int:
    """When it was made, in nanoseconds. 0 if that is not known."""
    return _inode_and_birth(path)[1]


def identity_of(path: str) -> str:
    """Empty if there is nothing at `path`, or if its file system keeps no time of birth."""
    inode, birth = _inode_and_birth(path)
    return f"{inode}-{birth}" if birth else ""
