"""Which paths checkpoints leave out."""

from collections.abc import Callable, Iterable

from realm.history.entries import (
    CACHE,
    EXCLUDED,
    FILE,
    FOLDER,
    LEFT_OUT,
    SECRET,
    TOO_LARGE,
    Seen,
    is_gits,
)
from realm.policy.dependencies import CACHES, MARKERS, NAMES
from realm.policy.patterns import Patterns
from realm.settings.model import HistorySettings

_CACHES = NAMES | CACHES
#: Takes a file's path, inode, size and mtime.
IsHidden = Callable[[str, int, int, int], bool]


class Coverage:
    def __init__(self, settings: HistorySettings, is_hidden: IsHidden) -> None:
        self.settings = settings
        self.is_hidden = is_hidden
        self._exclude = Patterns(settings.exclude) or None
        self._include = Patterns(settings.include)
        self._largest = settings.max_file_mb << 20

    def objection(self, path: str, inode: int, size: int, mtime_ns: int) -> int | None:
        """Why a file is left out, unless it is included or Realm has written over it."""
        if self._exclude and self._exclude.match(path):
            return EXCLUDED
        if self.is_hidden(path, inode, size, mtime_ns):
            return SECRET
        # A repository is broken without its largest pack.
        return TOO_LARGE if size > self._largest and not is_gits(path) else None

    def judge(self, path: str, seen: Seen) -> Seen:
        if seen.kind == FILE:
            reason = self.objection(path, seen.inode, seen.size, seen.mtime_ns)
        elif self._exclude and self._exclude.match(path, seen.kind == FOLDER):
            reason = EXCLUDED
        # A branch may be called node_modules.
        elif seen.kind == FOLDER and path.rpartition("/")[2] in _CACHES and not is_gits(path):
            reason = CACHE
        else:
            return seen
        if reason is None or self._include.names(path, seen.kind == FOLDER):
            return seen
        if not self._include.match(path):
            return Seen(LEFT_OUT, reason)
        # To include a folder is not to ask for copies of the secrets in it.
        hidden = seen.kind == FILE and self.is_hidden(path, seen.inode, seen.size, seen.mtime_ns)
        return Seen(LEFT_OUT, SECRET) if hidden else seen

    def is_marked(self, path: str, names: Iterable[str]) -> bool:
        marked = not MARKERS.isdisjoint(names)
        return marked and bool(path) and not is_gits(path) and not self._include.match(path, True)
