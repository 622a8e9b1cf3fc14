"""Remembers which files an answer came from, to tell cheaply whether it still holds."""

import os
import time

# File times advance in ticks, so a file this young could change again and keep its stamp.
TICK_NS = 20_000_000


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns


def _is_young(stamp: tuple[int, int]) -> bool:
    return 0 <= time.time_ns() - stamp[1] < TICK_NS


class FileStamps:
    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, int] | None] = {}
        #: Most paths are absent. While the folder that lacks them is unchanged, they still are.
        self._absent: dict[str, set[str]] = {}
        self._lacking: dict[str, tuple[int, int]] = {}
        self._sure = True

    def note(self, path: str) -> None:
        """Call before reading `path`, whether or not it exists."""
        if not (stamp := _stamp(path)) and os.path.isabs(path):
            missing = path
            while not os.path.lexists(folder := os.path.dirname(missing)):
                missing = folder
            # A symlink that leads nowhere can come alive with no change to its folder.
            if os.path.isdir(folder) and not os.path.lexists(missing):
                self._absent.setdefault(folder, set()).add(missing)
                self._lacking.pop(folder, None)
                return
        if (stamp := self._stamps.setdefault(path, stamp)) and _is_young(stamp):
            self._sure = False

    def holds(self) -> bool:
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                return False
        for folder, paths in self._absent.items():
            if not (stamp := _stamp(folder)) or stamp != self._lacking.get(folder):
                if not stamp or any(map(os.path.lexists, paths)):
                    return False
                if not _is_young(stamp):
                    self._lacking[folder] = stamp
        return self._sure
