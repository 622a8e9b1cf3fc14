"""Says which paths of a workspace may have changed. It is a hint: when in doubt, it says "all"."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from inotify_simple import INotify, flags

from realm.folders import within

_WRITES = int(flags.MODIFY | flags.CLOSE_WRITE)
_EVENTS = int(
    _WRITES | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
)
_LOST_TRACK = int(flags.Q_OVERFLOW | flags.UNMOUNT)
_IGNORED = int(flags.IGNORED)
# On any other, such as NFS or FUSE, a change may send no event.
_LOCAL = frozenset("bcachefs btrfs ecryptfs ext2 ext3 ext4 f2fs jfs overlay tmpfs xfs zfs".split())
_MAX_HINTS = 200_000


@dataclass
class Hints:
    everything: bool = False
    paths: set[str] = field(default_factory=set)
    #: To be read whatever stat says: a write through mmap may change no timestamp.
    written: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.everything or self.paths or self.written)

    def add(self, other: "Hints") -> None:
        self.everything |= other.everything
        self.paths |= other.paths
        self.written |= other.written


def _unescape(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)


def sends_events(root: str) -> bool:
    with open("/proc/self/mountinfo", errors="surrogateescape", newline="\n") as table:
        kinds = {_unescape(line.split(" ")[4]): line.split(" - ")[1].split()[0] for line in table}
    holder = max((point for point in kinds if within(root, point)), key=len, default=None)
    return all(kinds[point] in _LOCAL for point in kinds if point == holder or within(point, root))


def mapped_for_writing(root: str) -> Iterator[str]:
    """The files that sandboxed processes have mapped: those send no event until they are closed."""
    own = os.readlink("/proc/self/ns/pid")
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/pid") != own:
                with open(f"/proc/{pid}/maps", errors="surrogateescape", newline="\n") as maps:
                    for line in maps:
                        _, found, path = line.rstrip("\n").partition(f" {root}/")
                        if found and " rw-s " in line:
                            yield _unescape(path)


class Watcher:
    """The event loop drains it while a thread adds watches."""

    def __init__(self, root: str) -> None:
        self._lock = threading.Lock()
        self._folders: dict[int, str] = {}
        self._hints = Hints(everything=True)
        self.inotify: INotify | None = None
        if sends_events(root):
            with suppress(OSError):
                self.inotify = INotify(nonblocking=True)
        #: Whether every checkpoint has to scan.
        self.blind = self.inotify is None

    def watch(self, fd: int, path: str) -> None:
        """Watch an open folder, before reading it. One that was renamed keeps its watch."""
        if self.inotify and not self.blind:
            with self._lock:
                try:
                    watch = self.inotify.add_watch(f"/proc/self/fd/{fd}", _EVENTS)
                    self._folders[watch] = f"{path}/" if path else ""
                except OSError:
                    self.blind = True

    def drain(self) -> bool:
        """Read the events so far, and say whether anything may have changed."""
        with self._lock:
            hints = self._hints
            for watch, mask, _, name in self.inotify.read(timeout=0) if self.inotify else ():
                if mask & _LOST_TRACK or len(hints.paths) > _MAX_HINTS:
                    hints.everything = True
                elif mask & _IGNORED:
                    self._folders.pop(watch, None)
                elif name and watch in self._folders:
                    hints.paths.add(path := self._folders[watch] + name)
                    if mask & _WRITES:
                        hints.written.add(path)
            return self.blind or bool(hints)

    def take(self) -> Hints:
        self.drain()
        with self._lock:
            hints, self._hints = self._hints, Hints()
        hints.everything |= self.blind
        return hints

    def give(self, hints: Hints) -> None:
        """Add hints, such as those taken for a checkpoint that was not made."""
        with self._lock:
            self._hints.add(hints)

    def close(self) -> None:
        with self._lock:
            if self.inotify:
                self.inotify.close()
            self.inotify, self.blind = None, True
