"""A file that holds a little of the state's disk back, since to free space there takes some."""

import os
from contextlib import suppress

from realm.folders import Folders

# Enough to take in the longest log that SQLite leaves beside a history.
_MOST_BYTES = 20 << 20
_FULL_BYTES = 2 << 20


def _free_bytes(folders: Folders) -> int:
    disk = os.statvfs(folders.state)
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else 1 << 62


def keep(folders: Folders) -> None:
    path = os.path.join(folders.state, "reserve")
    with suppress(OSError):
        if not os.path.exists(path) and (size := _free_bytes(folders) // 8) > _FULL_BYTES:
            with open(path, "xb") as file:
                os.posix_fallocate(file.fileno(), 0, min(size, _MOST_BYTES))


def is_full(folders: Folders) -> bool:
    return _free_bytes(folders) < _FULL_BYTES


def release_if_full(folders: Folders) -> None:
    with suppress(OSError):
        if is_full(folders):
            os.unlink(os.path.join(folders.state, "reserve"))
