"""Says which paths of a workspace may have changed. It is a hint: when in doubt, it says "all"."""

import os
import re
import select
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from inotify_simple import INotify, flags

from realm.folders import within
from realm.workspace.stamps import TICK_NS

_WRITES = int(flags.MODIFY | flags.CLOSE_WRITE)
_EVENTS = int(
    _WRITES | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
)
_LOST_TRACK = int(flags.Q_OVERFLOW | flags.UNMOUNT)
_IGNORED, _IS_FOLDER, _ATTRIB = int(flags.IGNORED), int(flags.ISDIR), int(flags.ATTRIB)
OPENED = int(flags.OPEN)
# On any other, such as NFS or FUSE, a change may send no event.
_LOCAL = frozenset("bcachefs btrfs ecryptfs ext2 ext3 ext4 f2fs jfs overlay tmpfs xfs zfs".split())
_MAX_HINTS = 200_000


@dataclass
class Hints:
    everything: bool = False
    paths: set[str] = field(default_factory=set)
    #: To be read whatever stat says: a write through mmap may change no timestamp.
    written: set[str] = field(default_factory=set)
    #: Those of `paths` at which a folder came or went.
    folders: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.everything or self.paths or self.written)

    def add(self, other: "Hints") -> None:
        self.everything |= other.everything
        if len(self.paths) > _MAX_HINTS:
            self.everything = True
        else:
            self.paths |= other.paths
            self.written |= other.written
            self.folders |= other.folders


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


#: A folder's inode and ctime, which changes with each entry that comes or goes.
Stamp = tuple[int, int]


def stamp_of(folder: int) -> Stamp | None:
    """None if it could change again and keep that stamp."""
    found = os.fstat(folder)
    return (
        (found.st_ino, found.st_ctime_ns) if time.time_ns() - found.st_ctime_ns > TICK_NS else None
    )


class Watcher:
    """One inotify for all of a workspace's listeners, open for as long as there is one.

    The event loop drains it while threads add watches.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        self.lock = threading.Lock()
        self.listeners: list[Listener] = []
        self._folders: dict[int, str] = {}
        self.inotify: INotify | None = None
        self._waiting = select.poll()
        #: Whether every listener has to scan each time.
        self.blind = True
        self.last_change = 0.0
        self.listings: dict[str, tuple[Stamp, list[str]]] = {}

    def listen(self, *, outside: bool = False) -> "Listener":
        """With `outside`, it also hears of folders that are watched by their absolute path."""
        with self.lock:
            if not self.listeners:
                self._folders.clear()
                if sends_events(self.root):
                    with suppress(OSError):
                        self.inotify, self._waiting = INotify(nonblocking=True), select.poll()
                        self._waiting.register(self.inotify, select.POLLIN)
                self.blind = self.inotify is None
            self.listeners.append(listener := Listener(self, outside))
            return listener

    def watch(self, fd: int, path: str, events: int) -> None:
        if self.inotify and not self.blind:
            with self.lock:
                try:
                    watch = self.inotify.add_watch(f"/proc/self/fd/{fd}", events)
                    self._folders[watch] = f"{path}/" if path else ""
                except OSError:
                    self.blind = True

    def share(self, path: str, stamp: Stamp | None, names: list[str]) -> None:
        """Keep a watched folder's names for another listener's scan, which is about to follow."""
        if stamp and not self.blind:
            self.listings[path] = stamp, names

    def drain(self) -> None:
        with self.lock:
            if not self.inotify or not self._waiting.poll(0):
                return
            events = self.inotify.read(timeout=0)
            inside, outside = Hints(), Hints()
            for watch, mask, _, name in events:
                if mask & _LOST_TRACK:
                    inside.everything = True
                elif mask & _IGNORED:
                    self._folders.pop(watch, None)
                elif name and watch in self._folders:
                    path = self._folders[watch] + name
                    hints = outside if path[0] == "/" else inside
                    hints.paths.add(path)
                    if mask & _WRITES:
                        hints.written.add(path)
                    elif mask & _IS_FOLDER and not mask & _ATTRIB:
                        hints.folders.add(path)
            if inside:
                self.last_change = time.monotonic()
            for listener in self.listeners:
                listener.hints.add(inside)
                if listener.outside:
                    listener.hints.add(outside)


class Listener:
    def __init__(self, source: Watcher, outside: bool) -> None:
        self.source = source
        self.outside = outside
        self.hints = Hints(everything=True)

    @property
    def blind(self) -> bool:
        return self.source.blind

    def watch(self, fd: int, path: str, events: int = _EVENTS) -> None:
        """Watch an open folder, before reading it. One that was renamed keeps its watch."""
        self.source.watch(fd, path, events)

    def names(self, fd: int, path: str) -> list[str]:
        """Watch an open folder and list it, unless another listener has just done both."""
        shared = self.source.listings.pop(path, None)
        if shared and shared[0] == stamp_of(fd):
            return shared[1]
        self.watch(fd, path)
        return os.listdir(fd)

    def drain(self) -> bool:
        """Read the events so far, and say whether anything may have changed."""
        self.source.drain()
        return self.source.blind or bool(self.hints)

    def take(self) -> Hints:
        self.source.drain()
        with self.source.lock:
            hints, self.hints = self.hints, Hints()
        hints.everything |= self.blind
        return hints

    def give(self, hints: Hints) -> None:
        """Add hints, such as those taken for a checkpoint that was not made."""
        with self.source.lock:
            self.hints.add(hints)

    def close(self) -> None:
        source = self.source
        with source.lock:
            source.listeners = [one for one in source.listeners if one is not self]
            if not source.listeners and source.inotify:
                source.inotify.close()
                source.inotify = None
                source.listings.clear()
