"""Turns a capture plan into a checkpoint, by reading exactly the paths that it lists."""

import errno
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from realm.git import index as git_index
from realm.history import codes
from realm.history.coverage import IsHidden
from realm.history.entries import (
    FILE,
    LEFT_OUT,
    LINK,
    UNREADABLE,
    Entry,
    Seen,
    kind_of,
)
from realm.history.objects import CHUNK, Damaged, Reader, Writer
from realm.history.store import CheckpointStore, Found
from realm.workspace.stamps import TICK_NS
from realm.workspace.tree import Tree

_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO)


class Seal:
    """With `strict`, a path that is not as planned is an error. Otherwise it is taken as it is."""

    def __init__(
        self,
        tree: Tree,
        store: CheckpointStore,
        advance: Callable[[int], None],
        is_hidden: IsHidden,
        *,
        strict: bool,
        watched: bool,
    ) -> None:
        self._tree = tree
        self._store = store
        self._advance = advance
        self._is_hidden = is_hidden
        self._strict = strict
        self._watched = watched

    def read(self, paths: Mapping[str, Seen | None], store: Path) -> dict[str, Found]:
        """Store the contents of these paths."""
        found: dict[str, Found] = {}
        with Writer(self._store.db, store) as writer:
            for path, planned in paths.items():
                if planned is None:
                    found[path] = None
                elif planned.kind not in (FILE, LINK):
                    found[path] = Entry(planned.kind, planned.mode), planned.stamp()
                elif read := self._read(writer, path, planned):
                    found[path] = read
                elif self._strict:
                    raise codes.stale(f"{path} changed since the plan")
                elif kind_of(self._store.entry(path)) not in (FILE, LINK):
                    # It changed again just now, so the next checkpoint looks at it anyway.
                    found[path] = None
        return found

    def _read(self, writer: Writer, path: str, planned: Seen) -> Found:
        try:
            if planned.kind == LINK:
                folder, name = self._tree.at(path)
                text = os.readlink(os.fsencode(name), dir_fd=folder)
                return Entry(LINK, 0, *writer.add_file([text])), planned.stamp()
            fd = self._tree.open(path)
        except PermissionError:
            # Realm has set that mode itself, and has the contents.
            entry, stamp = self._store.lookup(path)
            if entry and stamp == planned.stamp():
                return entry, stamp
            return Entry(LEFT_OUT, UNREADABLE), planned.stamp()
        except OSError as error:
            if error.errno in _REPLACED:
                return None
            raise
        try:
            seen = Seen.of(os.fstat(fd))
            if seen.kind != FILE or (self._strict and seen != planned):
                return None
            if seen != planned and self._is_hidden(path, seen.inode, seen.size, seen.mtime_ns):
                return None
            entry = self._refreshed_index(path, fd, seen) or Entry(
                FILE, seen.mode, *writer.add_file(chunks_of(fd, seen.size, self._advance))
            )
            if self._strict and Seen.of(os.fstat(fd)) != planned:
                return None
        finally:
            os.close(fd)
        if not self._watched and time.time_ns() - seen.ctime_ns < TICK_NS:
            seen = seen._replace(ctime_ns=0)
        return entry, seen.stamp()

    def _refreshed_index(self, path: str, fd: int, seen: Seen) -> Entry | None:
        """The stored entry, if this is git's index and it still stages the same."""
        if not git_index.is_index(path) or seen.size > git_index.MAX_BYTES:
            return None
        stored = self._store.entry(path)
        try:
            if stored and stored.kind == FILE:
                old = Reader(self._store.db).read(stored)
                return stored if git_index.same_staging(old, os.pread(fd, seen.size, 0)) else None
        except Damaged:
            return None
        return None


def chunks_of(fd: int, size: int, advance: Callable[[int], None]) -> Iterator[bytes]:
    """No further than `size`, so that a file which keeps growing cannot hold this up."""
    for offset in range(0, size, CHUNK):
        wanted = min(CHUNK, size - offset)
        chunk = os.pread(fd, wanted, offset)
        while len(chunk) < wanted and (
            more := os.pread(fd, wanted - len(chunk), offset + len(chunk))
        ):
            chunk += more
        advance(len(chunk))
        if chunk:
            yield chunk
        if len(chunk) < wanted:
            return
