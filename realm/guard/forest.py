"""Reaches the folders that commands can write, by absolute path and following no symlink."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from realm.folders import within
from realm.kernel.errors import OUT_OF_RESOURCES
from realm.workspace.tree import MAX_DEPTH, Tree, is_too_deep

GONE = (FileNotFoundError, NotADirectoryError, PermissionError)
MAX_BYTES = 1 << 20


@contextmanager
def opened_up(fd: int, bits: int) -> Iterator[None]:
    """Lend the owner these permissions: a command must not hide a file by locking its folder."""
    found = os.fstat(fd)
    locked = found.st_uid == os.geteuid() != 0 and found.st_mode & bits != bits
    if locked:
        os.chmod(f"/proc/self/fd/{fd}", found.st_mode | bits)
    try:
        yield
    finally:
        if locked:
            os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(found.st_mode))


class _OpenTree(Tree):
    def __init__(self, root: str, stack: ExitStack) -> None:
        self._stack = stack
        super().__init__(root)

    def enter(self, name: str, parent: int | None) -> int:
        with suppress(PermissionError):
            if os.fstat(fd := super().enter(name, parent)).st_mode & stat.S_IXUSR:
                return fd
            os.close(fd)
        place = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        self._stack.callback(os.close, place)
        self._stack.enter_context(opened_up(place, 0o500))
        return super().enter(".", place)


class Forest(ExitStack):
    def __init__(self, roots: Iterable[str]) -> None:
        super().__init__()
        self._roots = tuple(roots)
        self._trees: dict[str, Tree] = {}
        self._last: tuple[str | None, int] = None, -1

    def folder(self, path: str) -> int:
        """A descriptor that is good until the next call."""
        if path != self._last[0]:
            self._last = None, -1
            self._last = path, self._open(path)
        return self._last[1]

    def _open(self, path: str) -> int:
        tree, relative = self._tree(path)
        return tree.folder(relative)

    def _tree(self, path: str) -> tuple[Tree, str]:
        for root in self._roots:
            if within(path, root):
                if root not in self._trees:
                    self._trees[root] = self.enter_context(_OpenTree(root, self))
                return self._trees[root], path[len(root) + 1 :]
        raise FileNotFoundError(path)

    def is_too_deep(self, folder: str) -> bool:
        return is_too_deep(folder) and any(
            within(folder, root) and is_too_deep(folder[len(root) + 1 :]) for root in self._roots
        )

    def clipped(self, path: str) -> str:
        """Without its deepest part if that is absent: a symlink can name thousands of folders."""
        if path.count("/") <= MAX_DEPTH:
            return path
        start = "/".join(path.split("/", MAX_DEPTH + 1)[: MAX_DEPTH + 1])
        return path if self.lstat(start) else start

    def beneath(self, path: str) -> Iterator[tuple[int, str, bool]]:
        tree, relative = self._tree(path)
        self._last = None, -1
        return tree.beneath(relative)

    def at(self, path: str) -> tuple[int, str]:
        if path in self._roots:
            return self.folder(path), "."
        parent, _, name = path.rpartition("/")
        return self.folder(parent), name

    def lstat(self, path: str) -> os.stat_result | None:
        try:
            folder, name = self.at(path)
            return os.lstat(name, dir_fd=folder)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in OUT_OF_RESOURCES:
                raise
            return None

    def inode(self, folder: str) -> int:
        """0 if it is gone."""
        try:
            return os.fstat(self.folder(folder)).st_ino
        except GONE:
            return 0

    def names(self, path: str) -> list[str]:
        try:
            return os.listdir(self.folder(path))
        except GONE:
            return []

    def read(self, path: str, most: int = MAX_BYTES, inode: int | None = None) -> bytes | None:
        """None unless it is a regular file of at most that size, and of that inode."""
        try:
            folder, name = self.at(path)
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        except OSError:
            return None
        try:
            found = os.fstat(fd)
            fits = stat.S_ISREG(found.st_mode) and found.st_size <= most
            return os.read(fd, found.st_size) if fits and inode in (None, found.st_ino) else None
        finally:
            os.close(fd)
