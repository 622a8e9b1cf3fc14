"""Contents by hash. A file is one object, or if large a list of the hashes of its chunks."""

import errno
import os
import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import zstandard
from blake3 import blake3

from realm.history.database import FILE_NAME, compact, transaction
from realm.history.entries import Entry

#: Chunks are at fixed offsets, which suits files that change in place, as databases do.
CHUNK = 1 << 18
_DIGEST = 32
_BATCH_BYTES = 4 << 20

Batch = dict[bytes, bytes]


class Damaged(Exception):
    """The object is missing, or is not what its hash says."""


def digest_of(data: bytes) -> bytes:
    return blake3(data).digest()


def _compress(batch: Batch) -> Batch:
    compress = zstandard.ZstdCompressor(level=1).compress
    return {digest: compress(data) for digest, data in batch.items()}


class Writer:
    """Adds objects, compressing on a second thread. What nothing comes to refer to is collected."""

    def __init__(self, db: sqlite3.Connection, folder: Path) -> None:
        self._db = db
        self._folder = folder
        self._first = db.execute("SELECT coalesce(max(rowid), 0) FROM objects").fetchone()[0]
        self._pool = ThreadPoolExecutor(1)
        self._batch: Batch = {}
        self._size = 0
        self._compressing: deque[Future[Batch]] = deque()

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._pool:
            if not failure:
                last = _compress(self._batch)
                while self._compressing:
                    self._insert(self._compressing.popleft().result())
                self._insert(last)

    def _insert(self, batch: Batch) -> None:
        if batch:
            self._require_room(sum(map(len, batch.values())))
            with transaction(self._db):
                self._db.executemany("INSERT OR IGNORE INTO objects VALUES (?, ?)", batch.items())

    def _require_room(self, size: int) -> None:
        """On a disk that is quite full, SQLite could not even delete."""
        disk, log = os.statvfs(self._folder), self._folder / f"{FILE_NAME}-wal"
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < 2 * size + log.stat().st_size + CHUNK:
            self._db.execute("DELETE FROM objects WHERE rowid > ?", (self._first,))
            compact(self._db)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def add(self, data: bytes) -> bytes:
        digest = digest_of(data)
        if not self._db.execute("SELECT 1 FROM objects WHERE digest = ?", (digest,)).fetchone():
            self._batch[digest] = data
            self._size += len(data)
            if self._size >= _BATCH_BYTES:
                self._compressing.append(self._pool.submit(_compress, self._batch))
                self._batch, self._size = {}, 0
                if len(self._compressing) > 2:
                    self._insert(self._compressing.popleft().result())
        return digest

    def add_file(self, chunks: Iterable[bytes]) -> tuple[int, bytes]:
        """Store chunks of `CHUNK` bytes, the last maybe shorter. Gives the size and the digest."""
        size, digests = 0, []
        for chunk in chunks:
            size += len(chunk)
            digests.append(self.add(chunk))
        return size, digests[0] if len(digests) == 1 else self.add(b"".join(digests))


class Reader:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._decompress = zstandard.ZstdDecompressor().decompress

    def _get(self, digest: bytes) -> bytes:
        row = self._db.execute("SELECT data FROM objects WHERE digest = ?", (digest,)).fetchone()
        try:
            if row and digest_of(data := self._decompress(row[0])) == digest:
                return data
        except (zstandard.ZstdError, MemoryError, TypeError):
            pass
        # So that the next checkpoint which meets these contents stores them again.
        self._db.execute("DELETE FROM objects WHERE digest = ?", (digest,))
        raise Damaged

    def parts(self, entry: Entry) -> list[bytes]:
        if entry.size <= CHUNK:
            return [entry.digest] if entry.digest else []
        listed = self._get(entry.digest)
        return [listed[start : start + _DIGEST] for start in range(0, len(listed), _DIGEST)]

    def chunks(self, entry: Entry) -> Iterator[bytes]:
        return map(self._get, self.parts(entry))

    def read(self, entry: Entry) -> bytes:
        return b"".join(self.chunks(entry))
