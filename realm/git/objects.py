"""Reads a repository's objects with dulwich, which runs no program and acts on no setting."""

import hashlib
import io
import logging
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

lazy from dulwich.object_format import SHA1, SHA256
lazy from dulwich.object_store import DiskObjectStore, tree_lookup_path
lazy from dulwich.objects import ShaFile
lazy from dulwich.pack import load_pack_index_file
lazy from dulwich.walk import Walker

log = logging.getLogger(__name__)

_MAX_BYTES = 64 << 20


class Commit(NamedTuple):
    id: str
    subject: str


def _hasher(digits: int) -> hashlib._Hash:
    return hashlib.sha256() if digits == 64 else hashlib.sha1(usedforsecurity=False)


def blob_id(data: bytes, digits: int) -> bytes:
    hasher = _hasher(digits)
    hasher.update(b"blob %d\0%b" % (len(data), data))
    return hasher.hexdigest().encode()


def is_loose_object(name: str, chunks: Iterable[bytes]) -> bool:
    """Whether these compressed bytes are the object of that name."""
    hasher, inflater = _hasher(len(name)), zlib.decompressobj()
    try:
        for chunk in chunks:
            while chunk and not inflater.eof:
                hasher.update(inflater.decompress(chunk, 1 << 20))
                chunk = inflater.unconsumed_tail
        hasher.update(inflater.flush())
    except zlib.error:
        return False
    return hasher.hexdigest() == name


@contextmanager
def _reading() -> Iterator[None]:
    """An object that is missing or damaged, whatever dulwich makes of that, is one not found."""
    try:
        yield
    except KeyError:
        return
    except Exception as error:
        log.info("cannot read a git object: %r", error)


def loose_ids_at(
    commit: bytes, paths: Iterable[bytes], read: Callable[[str], bytes | None]
) -> Iterator[tuple[bytes, bytes]]:
    """The id at each of `paths` in a commit, as far as loose objects tell. `read` gives those."""

    @cache
    def load(name: bytes) -> Any:
        if not (data := read(f"{name[:2].decode()}/{name[2:].decode()}")):
            raise KeyError(name)
        kind = SHA256 if len(name) == 64 else SHA1
        return ShaFile.from_file(io.BytesIO(data), object_format=kind, max_size=_MAX_BYTES)

    for path in paths:
        found = None
        with _reading():
            found = tree_lookup_path(load, load(commit).tree, path)[1]
        yield from [(path, found)] if found else ()


class Objects:
    """Ids are hexadecimal, of `digits` digits."""

    def __init__(self, folder: str, digits: int) -> None:
        self._format = SHA256 if digits == 64 else SHA1
        self._store: Any = DiskObjectStore(
            folder, object_format=self._format, loose_object_size_limit=_MAX_BYTES
        )

    def __enter__(self) -> Objects:
        return self

    def __exit__(self, *_: object) -> None:
        self._store.close()

    def has(self, name: bytes) -> bool:
        with _reading():
            return name in self._store
        return False

    def blob(self, name: bytes) -> bytes | None:
        with _reading():
            data: bytes = self._store.get_raw(name)[1]
            return data if blob_id(data, len(name)) == name else None
        return None

    def file_at(self, commit: bytes, path: str) -> tuple[bytes, bool] | None:
        """The id of a regular file in a commit, and whether it is executable."""
        with _reading():
            tree = self._store[commit].tree
            mode, name = tree_lookup_path(self._store.__getitem__, tree, os.fsencode(path))
            return (name, bool(mode & 0o100)) if mode >> 12 == 0o10 else None
        return None

    def commits(self, tip: bytes, others: Iterable[bytes], most: int) -> list[Commit] | None:
        """Those that lead to `tip` and to none of `others`, newest first. None if unreadable."""
        with _reading():
            ends: Any = [tip], list(filter(self.has, others))
            walk = Walker(self._store, ends[0], ends[1], max_entries=most)
            return [
                Commit(
                    one.commit.id.decode(), os.fsdecode(one.commit.message.split(b"\n")[0][:200])
                )
                for one in walk
            ]
        return None

    def lacks_any(self, pack_index: bytes, coming: set[bytes]) -> bool:
        """Whether a pack has an object that is neither here nor `coming`."""
        with _reading():
            index = load_pack_index_file("", io.BytesIO(pack_index), self._format)
            return any(name not in coming and name not in self._store for name in index)
        return True
