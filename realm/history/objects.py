"""Contents by hash. A file is one object, or if large a list of the hashes of its chunks."""

import errno
import os
import sqlite3
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import zstandard
from blake3 import blake3

from realm.history.database import FILE_NAME, compact, transaction
from realm.history.entries import FILE, Entry

#: Chunks are at fixed offsets, which suits files that change in place, as databases do.
CHUNK = 1 << 18
_DIGEST = 32
_BATCH_BYTES = 4 << 20

Batch = dict[bytes, bytes]


class Damaged(Exception):
    """The object is missing, or is not what its hash says."""


def digest_of(data: bytes) -> bytes:
    return blake3(data).digest()


def _compress(contents: list[bytes]) -> list[bytes]:
    compressor = zstandard.ZstdCompressor(level=1)
    if len(contents) < 2:
        return [compressor.compress(data) for data in contents]
    # In one call: taking Python's lock back after each small file costs more than compressing it.
    packed = compressor.multi_compress_to_buffer(contents)  # type: ignore[arg-type]
    return [packed[index].tobytes() for index in range(len(contents))]


class Writer:
    """Adds objects, on threads of its own. What nothing comes to refer to is collected later."""

    def __init__(self, db: sqlite3.Connection, folder: Path) -> None:
        self._db = db
        self._folder = folder
        self._first = db.execute("SELECT coalesce(max(rowid), 0) FROM objects").fetchone()[0]
        self._pool: ThreadPoolExecutor | None = None
        self._db_lock = threading.Lock()
        self._added: set[bytes] = set()
        self._batch: Batch = {}
        self._size = 0
        self._out_of_room = False
        self._storing: deque[Future[None]] = deque()

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            with self._pool or nullcontext():
                if not failure:
                    while self._storing:
                        self._storing.popleft().result()
                    self._store(self._batch)
        finally:
            if self._out_of_room:
                # First the log, so that there is room for the deletion's.
                compact(self._db)
                self._db.execute("DELETE FROM objects WHERE rowid > ?", (self._first,))
                compact(self._db)

    def _store(self, batch: Batch) -> None:
        if rows := list(zip(batch, _compress(list(batch.values())), strict=True)):
            with self._db_lock:
                self._require_room(sum(len(data) for _, data in rows))
                with transaction(self._db):
                    self._db.executemany("INSERT OR IGNORE INTO objects VALUES (?, ?)", rows)

    def _require_room(self, size: int) -> None:
        """On a disk that is quite full, SQLite could not even delete."""
        disk, log = os.statvfs(self._folder), os.stat(f"{self._folder}/{FILE_NAME}-wal")
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < 2 * size + log.st_size + CHUNK:
            self._out_of_room = True
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _was_stored(self, digest: bytes) -> bool:
        if not self._first:
            return False
        with self._db_lock:
            query = "SELECT 1 FROM objects WHERE digest = ?"
            return self._db.execute(query, (digest,)).fetchone() is not None

    def add(self, data: bytes) -> bytes:
        digest = digest_of(data)
        if digest not in self._added and not self._was_stored(digest):
            self._added.add(digest)
            self._batch[digest] = data
            self._size += len(data)
            if self._size >= _BATCH_BYTES:
                self._pool = self._pool or ThreadPoolExecutor(3)
                self._storing.append(self._pool.submit(self._store, self._batch))
                self._batch, self._size = {}, 0
                if len(self._storing) > 4:
                    self._storing.popleft().result()
        return digest

    def add_file(self, chunks: Iterable[bytes]) -> tuple[int, bytes]:
        """Store chunks of `CHUNK` bytes, the last maybe shorter. Gives the size and the digest."""
        size, digests = 0, []
        for chunk in chunks:
            size += len(chunk)
            digests.append(self.add(chunk))
        return size, digests[0] if len(digests) == 1 else self.add(b"".join(digests))


def in_chunks(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))


def stored(db: sqlite3.Connection, folder: Path, data: bytes, mode: int) -> Entry:
    """Store the contents of a file that does not exist yet."""
    with Writer(db, folder) as objects:
        return Entry(FILE, mode, *objects.add_file(in_chunks(data)))


class Reader:
    """It keeps the first `room` bytes that it reads, for a caller that will ask again."""

    def __init__(self, db: sqlite3.Connection, room: int = 0) -> None:
        self._db = db
        self._room = room
        self._kept: dict[bytes, bytes] = {}
        self._decompress = zstandard.ZstdDecompressor().decompress

    def get(self, digest: bytes) -> bytes:
        if digest in self._kept:
            return self._kept[digest]
        row = self._db.execute("SELECT data FROM objects WHERE digest = ?", (digest,)).fetchone()
        try:
            if row and digest_of(data := self._decompress(row[0])) == digest:
                if len(data) <= self._room:
                    self._kept[digest], self._room = data, self._room - len(data)
                return data
        except zstandard.ZstdError, MemoryError, TypeError:
            pass
        # So that the next checkpoint which meets these contents stores them again.
        self._db.execute("DELETE FROM objects WHERE digest = ?", (digest,))
        raise Damaged

    def parts(self, entry: Entry) -> list[bytes]:
        if entry.size <= CHUNK:
            return [entry.digest] if entry.digest else []
        listed = self.get(entry.digest)
        return [listed[start : start + _DIGEST] for start in range(0, len(listed), _DIGEST)]

    def chunks(self, entry: Entry) -> Iterator[bytes]:
        return map(self.get, self.parts(entry))

    def read(self, entry: Entry) -> bytes:
        return b"".join(self.chunks(entry))
