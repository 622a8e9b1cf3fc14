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
from realm.policy import patterns
from realm.policy.settings import HistorySettings

_CACHES = frozenset({"node_modules", "__pycache__", ".tox", ".nox"})
#: A folder that holds one of these is a virtual environment or a cache.
MARKERS = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})
#: Takes a file's path, inode, size and mtime.
IsHidden = Callable[[str, int, int, int], bool]


class Coverage:
    def __init__(self, settings: HistorySettings, is_hidden: IsHidden) -> None:
        self.settings = settings
        self.is_hidden = is_hidden
        self._exclude = patterns.compiled(settings.exclude)
        self._include = patterns.compiled(settings.include)
        self._largest = settings.max_file_mb << 20

    def includes(self, path: str) -> bool:
        return bool(self._include and self._include.match(path))

    def judge(self, path: str, seen: Seen) -> Seen:
        if self._exclude and self._exclude.match(path):
            reason = EXCLUDED
        elif seen.kind == FILE and self.is_hidden(path, seen.inode, seen.size, seen.mtime_ns):
            reason = SECRET
        # A branch may be called node_modules, and a repository is broken without its largest pack.
        elif seen.kind == FILE and seen.size > self._largest and not is_gits(path):
            reason = TOO_LARGE
        elif seen.kind == FOLDER and path.rpartition("/")[2] in _CACHES and not is_gits(path):
            reason = CACHE
        else:
            return seen
        return seen if self.includes(path) else Seen(LEFT_OUT, reason)

    def is_marked(self, path: str, names: Iterable[str]) -> bool:
        marked = not MARKERS.isdisjoint(names)
        return marked and bool(path) and not is_gits(path) and not self.includes(path)
