"""Says which paths of a workspace may have changed. It is a hint: when in doubt, it says "all"."""

import os
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from inotify_simple import INotify, flags

from realm.workspace.file_systems import sends_events, unescape

_WRITES = int(flags.MODIFY | flags.CLOSE_WRITE)
_EVENTS = int(
    _WRITES | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
)
_LOST_TRACK = int(flags.Q_OVERFLOW | flags.UNMOUNT)
_IGNORED, _OPEN = int(flags.IGNORED), int(flags.OPEN)
_MAX_HINTS = 200_000
# Other workspaces take and free watches too, so the share is worked out again this often.
_RECOUNT = 256
_NO_EVENTS = "its file system does not report changes"
_NO_INSTANCE = "no inotify instance is free; to get more, raise fs.inotify.max_user_instances"
_NO_WATCHES = (
    "it has more folders than its share of the inotify watches; to get more, raise "
    "fs.inotify.max_user_watches"
)


#: The user's folder, or the sandbox's copy of it.
Side = Literal["folder", "copy"]


@dataclass
class Hints:
    everything: bool = False
    paths: set[str] = field(default_factory=set)
    #: To be read whatever stat says: a write through mmap may change no timestamp.
    written: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.everything or self.paths or self.written)

    def add(self, other: Hints) -> None:
        self.everything |= other.everything
        if len(self.paths) > _MAX_HINTS:
            self.everything = True
        else:
            self.paths |= other.paths
            self.written |= other.written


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
                            yield unescape(path)


class WatchBudget:
    """Shares the user's inotify watches among the workspaces, and with the user's own programs."""

    def __init__(self) -> None:
        self.watchers: list[Watcher] = []

    def share_of(self, watcher: Watcher) -> int:
        """Half of what the other workspaces leave, so that some are always free."""
        limits = [1 << 62]
        # A user namespace may have a lower limit of its own.
        for name in ("fs/inotify/max_user_watches", "user/max_inotify_watches"):
            with suppress(OSError), open(f"/proc/sys/{name}") as file:
                limits.append(int(file.read()))
        return (min(limits) - sum(one.watches for one in self.watchers if one is not watcher)) // 2


class Watcher:
    """One inotify for all of a workspace's listeners. The event loop drains it while threads add
    watches. `more` are the folders on other file systems that it must hear from."""

    def __init__(self, root: str, budget: WatchBudget | None = None, *more: str) -> None:
        self.root = root
        self._roots = (root, *more)
        self.lock = threading.Lock()
        self.listeners: list[Listener] = []
        self._budget = budget or WatchBudget()
        self._folders: dict[int, tuple[Side, str]] = {}
        #: The files that have been opened, of those that are watched for it.
        self.opened: set[str] = set()
        self._share = 0
        self.inotify: INotify | None = None
        self._waiting = select.poll()
        #: Why every listener has to scan each time, if they have to.
        self.trouble: str | None = None

    def __enter__(self) -> Watcher:
        self._start()
        self._budget.watchers.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._budget.watchers.remove(self)
        if self.inotify:
            self.inotify.close()

    @property
    def blind(self) -> bool:
        return self.trouble is not None

    @property
    def watches(self) -> int:
        return len(self._folders)

    def _start(self) -> None:
        if not self.inotify and not all(map(sends_events, self._roots)):
            self.trouble = _NO_EVENTS
            return
        try:
            self.inotify = self.inotify or INotify(nonblocking=True)
        except OSError:
            self.trouble = _NO_INSTANCE
            return
        self._waiting.register(self.inotify, select.POLLIN)
        self.trouble, self._share = None, 0

    def try_again(self) -> None:
        """Let the next scan set the watches again, in case there are enough by now."""
        if self.trouble not in (None, _NO_EVENTS):
            with self.lock:
                self._start()
                for listener in self.listeners:
                    listener.hints.everything = True

    def listen(self, side: Side = "folder") -> Listener:
        with self.lock:
            self.listeners.append(listener := Listener(self, side))
            return listener

    def watch(self, fd: int, side: Side, prefix: str, events: int) -> None:
        with self.lock:
            if not self.inotify or self.blind:
                return
            try:
                watch = self.inotify.add_watch(f"/proc/self/fd/{fd}", events)
            except OSError:
                self._give_back(self.inotify)
                return
            is_new = watch not in self._folders
            self._folders[watch] = side, prefix
            if is_new and (self.watches > self._share or not self.watches % _RECOUNT):
                self._share = self._budget.share_of(self)
                if self.watches > self._share:
                    self._give_back(self.inotify)

    def _give_back(self, inotify: INotify) -> None:
        """Some watches are no better than none, and others can use them."""
        self.trouble = _NO_WATCHES
        while self._folders:
            watch, _ = self._folders.popitem()
            # Its folder may be gone.
            with suppress(OSError):
                inotify.rm_watch(watch)

    def drain(self) -> None:
        with self.lock:
            if not self.inotify or not self._waiting.poll(0):
                return
            events = self.inotify.read(timeout=0)
            heard: dict[Side, Hints] = {"folder": Hints(), "copy": Hints()}
            for watch, mask, _, name in events:
                if mask & _LOST_TRACK:
                    heard["folder"].everything = heard["copy"].everything = True
                elif mask & _IGNORED:
                    self._folders.pop(watch, None)
                elif watch in self._folders:
                    side, prefix = self._folders[watch]
                    if name:
                        heard[side].paths.add(path := prefix + name)
                        if mask & _WRITES:
                            heard[side].written.add(path)
                    elif mask & _OPEN:
                        self.opened.add(prefix)
            for listener in self.listeners:
                listener.hints.add(heard[listener.side])


class Listener:
    def __init__(self, source: Watcher, side: Side) -> None:
        self.source = source
        self.side = side
        self.hints = Hints(everything=True)

    @property
    def blind(self) -> bool:
        return self.source.blind

    def watch(self, fd: int, path: str) -> None:
        """Watch an open folder. One that was renamed keeps its watch."""
        self.source.watch(fd, self.side, path and f"{path}/", _EVENTS)

    def names(self, fd: int, path: str) -> list[str]:
        """Watch an open folder, and then list it."""
        self.watch(fd, path)
        return os.listdir(fd)

    def watch_opens(self, fd: int, path: str) -> None:
        self.source.watch(fd, self.side, path, _OPEN)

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

    def dismiss(self, is_explained: Callable[[str], bool]) -> None:
        """Drop the hints that Realm's own writing has caused."""
        hints = self.take()
        hints.paths = {path for path in hints.paths if not is_explained(path)}
        hints.written = {path for path in hints.written if not is_explained(path)}
        self.give(hints)

    def close(self) -> None:
        with self.source.lock:
            self.source.listeners.remove(self)
