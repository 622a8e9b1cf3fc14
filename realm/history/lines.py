"""Compares and merges files by lines, with libgit2: the same code as git's own."""

from collections.abc import Callable
from typing import Any

lazy import pygit2
lazy from pygit2 import Patch
lazy from pygit2.enums import DiffOption, FileMode, ObjectType

from realm import workers

MAX_BYTES = 64 << 20
# libgit2 keeps Python's lock, so larger texts would hold up every other workspace.
_IN_DAEMON_BYTES = 128 << 10


def is_text(data: bytes) -> bool:
    return b"\0" not in data


def patch(old: bytes, new: bytes) -> bytes:
    """The hunks of a unified diff, or unless both are text, git's binary patch. No header."""
    found: bytes = _call(_patch, old, new)
    return found


def merge(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """None if they changed the same lines, or are not text."""
    if not all(map(is_text, (base, one, other))):
        return None
    merged: bytes | None = _call(_merge, base, one, other)
    return merged


def _call(function: Callable[..., Any], *texts: bytes) -> Any:
    if sum(map(len, texts)) <= _IN_DAEMON_BYTES:
        return function(*texts, None)
    with workers.started(function, [texts]) as wait:
        return wait(int)[0]


def _patch(old: bytes, new: bytes, _: object) -> bytes:
    if is_text(old) and is_text(new):
        flag, start = DiffOption.FORCE_TEXT, b"@@ "
    else:
        flag, start = DiffOption.FORCE_BINARY | DiffOption.SHOW_BINARY, b"GIT binary patch"
    _, found, rest = Patch.create_from(old, new, flag=flag).data.partition(start)
    return found + rest


def _merge(base: bytes, one: bytes, other: bytes, _: object) -> bytes | None:
    # pygit2 takes the result for UTF-8. By way of Latin-1, any bytes are.
    texts = [data.decode("latin-1").encode() for data in (base, one, other)]
    blobs = {pygit2.hash(text): text for text in texts}

    class InMemory(pygit2.OdbBackend):
        def read_cb(self, name: pygit2.Oid) -> tuple[int, bytes]:
            return ObjectType.BLOB, blobs[name]

    repository, objects = pygit2.Repository(), pygit2.Odb()
    objects.add_backend(InMemory(), 1)
    repository.set_odb(objects)
    entries = [pygit2.IndexEntry("file", pygit2.hash(text), FileMode.BLOB) for text in texts]
    result = repository.merge_file_from_index(entries[0], entries[1], entries[2])
    return result.contents.encode("latin-1") if result.automergeable else None
