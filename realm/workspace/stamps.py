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


class FileStamps:
    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._sure = True

    def note(self, path: str) -> None:
        """Call before reading `path`, whether or not it exists."""
        stamp = self._stamps.setdefault(path, _stamp(path))
        if stamp and 0 <= time.time_ns() - stamp[1] < TICK_NS:
            self._sure = False

    def holds(self) -> bool:
        for path, stamp in self._stamps.items():
            # Most are absent, and a failing stat costs an exception.
            if _stamp(path) != stamp if stamp else os.access(path, os.F_OK):
                return False
        return self._sure
