"""Reaches paths beneath a workspace without ever following a symlink.

A command may swap any folder for a symlink at any moment, so each step is taken from a descriptor.
Paths are relative, and "" is the workspace itself.
"""

import os

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def ancestors(path: str) -> list[str]:
    """Nearest first, without the workspace itself."""
    found = []
    while path := parent_of(path):
        found.append(path)
    return found


class Tree:
    """Keeps the last folder and its parents open, so paths are cheapest in sorted order."""

    def __init__(self, root: str) -> None:
        self._path = ""
        self._names: list[str] = []
        self._fds = [self.enter(root, None)]

    def __enter__(self) -> "Tree":
        return self

    def __exit__(self, *_: object) -> None:
        while self._fds:
            os.close(self._fds.pop())

    def enter(self, name: str, parent: int | None) -> int:
        return os.open(name, _FOLDER, dir_fd=parent)

    def folder(self, path: str) -> int:
        """A descriptor that is good until the next call."""
        if path != self._path:
            names = path.split("/") if path else []
            while self._names != names[: len(self._names)]:
                self._names.pop()
                os.close(self._fds.pop())
            try:
                for name in names[len(self._names) :]:
                    self._fds.append(self.enter(name, self._fds[-1]))
                    self._names.append(name)
            finally:
                self._path = "/".join(self._names)
        return self._fds[-1]

    def at(self, path: str) -> tuple[int, str]:
        """The folder that holds `path`, and its name there."""
        parent, _, name = path.rpartition("/")
        return self.folder(parent), name

    def lstat(self, path: str) -> os.stat_result | None:
        try:
            folder, name = self.at(path)
            return os.lstat(name, dir_fd=folder)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def open(self, path: str) -> int:
        """Open for reading. It may have become a FIFO, so this never blocks."""
        folder, name = self.at(path)
        return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
