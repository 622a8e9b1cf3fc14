"""One side of a sync, the folder or the copy. All that sync does to either goes through this.

The copy is hostile input, so no symlink is followed, and a file is read only as it was seen.
"""

import errno
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from realm.history import writer
from realm.history.entries import FILE, FOLDER, LEFT_OUT, LINK, Seen
from realm.history.objects import CHUNK
from realm.history.seal import chunks_of
from realm.history.writer import Fill, Move, Outcome, Writer
from realm.policy.dependencies import CACHES
from realm.sync.copier import copy_bytes, require_as_seen
from realm.workspace import watcher
from realm.workspace.tree import Tree, ancestors

#: The most that is read into memory to be judged.
MAX_BYTES = 64 << 20
_KEPT_BYTES = 64 << 20


class Side:
    """`advance` hears of the bytes that are read, and may raise to stop the work."""

    def __init__(self, name: watcher.Side, tree: Tree, advance: Callable[[int], None]) -> None:
        self.name = name
        self.tree = tree
        self._advance = advance
        # A round compares, stores and sends each file.
        self._small: dict[tuple[str, Seen], bytes] = {}
        self._room = _KEPT_BYTES

    def look(self, path: str) -> Seen | None:
        """A socket or a FIFO counts as nothing."""
        seen = (found := self.tree.lstat(path)) and Seen.of(found)
        return seen if seen and seen.kind != LEFT_OUT else None

    def names(self, path: str) -> list[str]:
        try:
            return os.listdir(self.tree.folder(path))
        except FileNotFoundError, NotADirectoryError:
            return []

    def _open(self, path: str) -> int:
        try:
            return self.tree.open(path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO):
                raise writer.changed() from None
            raise

    @contextmanager
    def opened(self, path: str, seen: Seen, *, growing: bool = False) -> Iterator[int]:
        """Raises `NotNow` unless it is as `seen` all through. A `growing` one may get longer."""
        fd = self._open(path)
        try:
            require_as_seen(fd, seen, growing)
            yield fd
            require_as_seen(fd, seen, growing)
        finally:
            os.close(fd)

    def small(self, path: str, seen: Seen, *, growing: bool = False) -> bytes | None:
        """The contents of a symlink, or of a file of at most one chunk."""
        if seen.kind == LINK:
            folder, name = self.tree.at(path)
            try:
                return os.readlink(os.fsencode(name), dir_fd=folder)
            except OSError:
                raise writer.changed() from None
        if (data := self._small.get((path, seen))) is not None or seen.size > CHUNK:
            return data
        fd = self._open(path)
        try:
            data = os.read(fd, seen.size)
            is_as_seen = seen.matches(Seen.of(require_as_seen(fd, seen, growing)))
        except IsADirectoryError, BlockingIOError:
            raise writer.changed() from None
        finally:
            os.close(fd)
        if len(data) != seen.size:
            raise writer.changed()
        self._advance(seen.size)
        if is_as_seen and seen.size < self._room:
            self._small[path, seen], self._room = data, self._room - seen.size
        return data

    def chunks(self, path: str, seen: Seen, *, growing: bool = False) -> Iterator[bytes]:
        if seen.kind not in (FILE, LINK):
            return
        if (data := self.small(path, seen, growing=growing)) is None:
            with self.opened(path, seen, growing=growing) as fd:
                yield from chunks_of(fd, seen.size, self._advance)
        elif data:
            yield data

    def read(self, path: str, seen: Seen) -> bytes:
        if seen.size > MAX_BYTES:
            raise OSError(errno.EOVERFLOW, f"it is over {MAX_BYTES >> 20} MB")
        return b"".join(self.chunks(path, seen))

    def contents(self, path: str) -> bytes | None:
        """Of a regular file as it is now."""
        return self.contents_of(path, self.look(path))

    def contents_of(self, path: str, seen: Seen | None) -> bytes | None:
        return self.read(path, seen) if seen and seen.kind == FILE else None

    def starts_with(self, path: str, seen: Seen, chunks: Iterator[bytes]) -> bool:
        """Whether a file or a symlink's text starts with these."""
        if (data := self.small(path, seen, growing=True)) is not None:
            return data.startswith(b"".join(chunks))
        with self.opened(path, seen, growing=True) as fd:
            return all(os.read(fd, len(chunk)) == chunk for chunk in chunks)

    def is_in_use(self, path: str) -> bool:
        return writer.is_in_use(self.tree, path)

    def fill(self, path: str, seen: Seen, *, growing: bool) -> Fill:
        def fill(target: int, offset: int) -> None:
            with self.opened(path, seen, growing=growing) as fd:
                copy_bytes(fd, target, offset, seen.size, self._advance)

        return fill

    def write(self, moves: Mapping[str, Move], temporary: str, *, durable: bool = False) -> Outcome:
        self.tree.forget()
        return Writer(self.tree, temporary, CACHES.__contains__, durable=durable).apply(moves)

    def make_parents(self, path: str) -> None:
        for parent in reversed(ancestors(path)):
            if not ((seen := self.look(parent)) and seen.kind == FOLDER):
                folder, name = self.tree.at(parent)
                mode = os.fstat(folder).st_mode & 0o2777
                os.mkdir(name, dir_fd=folder)
                os.fchmod(self.tree.folder(parent), mode)
