"""Tells the user, once for each file, of what `realm.policy.upgrade` finds."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from realm.guard.census import Census
from realm.guard.forest import Forest
from realm.kernel import atomic
from realm.kernel.errors import RealmError


class UpgradeNotice:
    def __init__(self, kept: Path) -> None:
        self._settings, self._file = kept / "config.toml", kept / "uncovered"
        self._told: set[str] = set()
        self._saved = True
        with suppress(OSError):
            self._told.update(os.fsdecode(self._file.read_bytes()).split("\0"))

    def due(self, forest: Forest, census: Census, hidden: Collection[str]) -> list[str]:
        rules = census.rules
        if not (rules.hide or rules.expose):
            return []
        paths = [
            relative
            for path in sorted(census.found.difference(hidden))
            if (relative := rules.relative(path)) != path
            and relative not in self._told
            and census.uncovered.includes(relative)
            and (found := forest.lstat(path))
            and found.st_size
            and not stat.S_ISDIR(found.st_mode)
        ]
        if not paths:
            return []
        notice, told = census.uncovered.notice(paths, str(self._settings))
        self._told.update(told)
        self._saved = False
        return [notice]

    def heard(self) -> None:
        """A command is starting, and its result will carry the notices so far."""
        if not self._saved:
            # If it cannot be saved, the next session says it again.
            with suppress(RealmError):
                atomic.write(self._file, os.fsencode("\0".join(self._told)), durable=False)
            self._saved = True
