"""Reaches paths beneath a workspace without ever following a symlink.

A command may swap any folder for a symlink at any moment, so each step is taken from a descriptor.
Paths are relative, and "" is the workspace itself. The git folder that a linked worktree or a
submodule has outside the workspace is a second root, at the path `SHARED`.
"""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

#: Realm works on no folder past these, since the cost of a path grows with the square of its depth.
MAX_DEPTH = 128
MAX_PATH_BYTES = 2048
DEPTH_LIMIT = f"{MAX_DEPTH} levels or a path of {MAX_PATH_BYTES:,} bytes"
SHARED = "/.git"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def is_too_deep(folder: str) -> bool:
    if len(folder) <= 2 * MAX_DEPTH:
        return False
    return folder.count("/") >= MAX_DEPTH or len(os.fsencode(folder)) > MAX_PATH_BYTES


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def ancestors(path: str) -> list[str]:
    """Nearest first, without the workspace itself."""
    found = []
    while path := parent_of(path):
        found.append(path)
    return found


class Tree:
    """Keeps the last folder and its parents open, so paths are cheapest in sorted order.

    `grafts` has the folder on the host for each path that does not lie beneath `root`.
    """

    def __init__(self, root: str, grafts: Mapping[str, str] | None = None) -> None:
        self.root = root
        self.grafts = grafts or {}
        self._path = ""
        self._names: list[str] = []
        self._fds = [self.enter(root, None)]

    def __enter__(self) -> Tree:
        return self

    def __exit__(self, *_: object) -> None:
        while self._fds:
            os.close(self._fds.pop())

    def enter(self, name: str, parent: int | None) -> int:
        if parent is not None and self.grafts and (graft := self._graft(name)):
            return os.open(graft, _FOLDER)
        if parent is not None and name.startswith("/"):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return os.open(name, _FOLDER, dir_fd=parent)

    def _graft(self, name: str) -> str | None:
        return self.grafts.get("/".join([*self._names, name]))

    def forget(self) -> None:
        """Call it after a folder has been moved or replaced, in case it is one that is open."""
        self.folder("")

    def folder(self, path: str) -> int:
        """A descriptor that is good until the next call."""
        if path != self._path:
            names = path.split("/") if path else []
            if path[:1] == "/":
                names[:2] = [f"/{names[1]}"]
            if len(self._names) > MAX_DEPTH:
                del self._names[MAX_DEPTH:]
                os.close(self._fds.pop())
            while self._names != names[: len(self._names)]:
                self._names.pop()
                os.close(self._fds.pop())
            try:
                for name in names[len(self._names) :]:
                    self._fds.append(self.enter(name, self._fds[-1]))
                    self._names.append(name)
                    # Past the limit, only the innermost stays open.
                    if len(self._names) > MAX_DEPTH + 1:
                        os.close(self._fds.pop(-2))
            finally:
                self._path = "/".join(self._names)
        return self._fds[-1]

    def at(self, path: str) -> tuple[int, str]:
        """The folder that holds `path`, and its name there."""
        parent, _, name = path.rpartition("/")
        return self.folder(parent), name

    def lstat(self, path: str) -> os.stat_result | None:
        try:
            if path in self.grafts:
                return os.lstat(self.grafts[path])
            folder, name = self.at(path)
            return os.lstat(name, dir_fd=folder)
        except FileNotFoundError, NotADirectoryError:
            return None

    def open(self, path: str) -> int:
        """Open for reading. It may have become a FIFO, so this never blocks."""
        folder, name = self.at(path)
        return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)

    def purge(self, path: str) -> None:
        """Delete a folder and all in it."""
        for holder, name, is_folder in self.beneath(path, unlock=True):
            (os.rmdir if is_folder else os.unlink)(name, dir_fd=holder)
        folder, name = self.at(path)
        os.rmdir(name, dir_fd=folder)

    def beneath(self, path: str, *, unlock: bool = False) -> Iterator[tuple[int, str, bool]]:
        """Each entry beneath a folder: the folder that holds it, its name, and if it is a folder.

        A folder comes after what is in it. This builds no path and keeps one folder open, so it is
        for any depth. With `unlock`, it leaves each folder open to its owner.
        """
        fd = _enter(*self.at(path), unlock)
        try:
            way = [("", os.fstat(fd).st_ino, _listed(fd))]
            while len(way) > 1 or way[0][2]:
                if way[-1][2]:
                    name, is_folder = way[-1][2].pop()
                    if not is_folder:
                        yield fd, name, False
                        continue
                    fd, outer = _enter(fd, name, unlock), fd
                    os.close(outer)
                    way.append((name, os.fstat(fd).st_ino, _listed(fd)))
                else:
                    name = way.pop()[0]
                    fd, inner = os.open("..", _FOLDER, dir_fd=fd), fd
                    os.close(inner)
                    if os.fstat(fd).st_ino != way[-1][1]:
                        raise OSError(errno.ESTALE, "a folder in it was moved meanwhile")
                    yield fd, name, True
        finally:
            os.close(fd)


def _enter(parent: int, name: str, unlock: bool) -> int:
    place = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        if unlock and (mode := os.fstat(place).st_mode) & 0o700 != 0o700:
            with suppress(PermissionError):
                os.chmod(f"/proc/self/fd/{place}", mode | 0o700)
        return os.open(".", _FOLDER, dir_fd=place)
    finally:
        os.close(place)


def _listed(folder: int) -> list[tuple[str, bool]]:
    with os.scandir(folder) as entries:
        return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]
