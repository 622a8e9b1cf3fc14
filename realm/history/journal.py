"""Says what is being written to the workspace, so that a later daemon can finish it."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from realm.history.database import transaction
from realm.history.entries import FILE, LINK, Change, Entry
from realm.history.objects import CHUNK, Reader
from realm.history.store import Cause, CheckpointStore
from realm.history.writer import New, temporary_name
from realm.kernel import state_files
from realm.streams import write_all
from realm.workspace.tree import Tree, parent_of

#: Where format 1 kept what is now a note in the store.
FORMAT_1_FILE = "restoring.json"
#: What Realm writes in a lock of git's, to know it again after a crash.
LOCK_TEXT = b"realm\n"
# The changes are kept as those of this checkpoint number.
_NUMBER = -1
_NOTE = "journal"
_PATCHED_BYTES = 64 << 20


@dataclass(frozen=True)
class Journal:
    cause: Cause
    #: The step that this undoes: all of it, or `only` these paths.
    undoes: int | None = None
    only: list[str] = field(default_factory=list)
    temporary: str = field(default_factory=temporary_name)
    #: The further folders that are written in, and git's locks that are taken.
    folders: list[str] = field(default_factory=list)
    locks: list[str] = field(default_factory=list)
    #: What the undo cannot bring back, so that its step stays open.
    left: list[str] = field(default_factory=list)

    def begin(
        self, store: CheckpointStore, changes: Mapping[str, Change], root: str, durable: bool
    ) -> None:
        """`root` is the folder's identity. With `durable`, the whole store is then on the disk."""
        if durable:
            store.db.execute("PRAGMA synchronous = FULL")
        try:
            with transaction(store.db):
                store.set_note(_NOTE, vars(self) | {"cause": vars(self.cause), "root": root})
                store.put_changes(_NUMBER, changes)
        finally:
            if durable:
                store.db.execute("PRAGMA synchronous = NORMAL")

    def clean_up(self, tree: Tree, paths: Iterable[str]) -> None:
        """Remove what a crash left."""
        for folder in sorted({*map(parent_of, paths), *self.folders}):
            with suppress(OSError):
                os.unlink(self.temporary, dir_fd=tree.folder(folder))
        for path in self.locks:
            with suppress(OSError), open(tree.open(path), "rb") as lock:
                if lock.read(64) == LOCK_TEXT:
                    holder, name = tree.at(path)
                    os.unlink(name, dir_fd=holder)


def end(store: CheckpointStore) -> None:
    with transaction(store.db):
        store.set_note(_NOTE, None)
        store.put_changes(_NUMBER, {})


def unfinished(
    store: CheckpointStore, folder: Path, root: str
) -> tuple[Journal | None, dict[str, Change]]:
    changes = store.changes(_NUMBER)
    if fields := store.note(_NOTE):
        if fields.pop("root") != root:
            # Another folder has adopted this history since.
            return None, changes
        return TypeAdapter(Journal).validate_python(fields), changes
    return read_format_1(folder) if changes else None, changes


def read_format_1(folder: Path) -> Journal | None:
    fix = "delete it: an interrupted undo then stays half done, and `realm restore` can finish it"
    return state_files.load(folder / FORMAT_1_FILE, TypeAdapter(Journal).validate_python, fix)


def differing_chunks(objects: Reader, change: Change) -> dict[int, tuple[bytes, bytes]] | None:
    """By number, if the file is large and they are few. It is then changed in place."""
    before, after = change
    if not (before and after and before.kind == after.kind == FILE):
        return None
    if not before.size == after.size > _PATCHED_BYTES:
        return None
    pairs = enumerate(zip(objects.parts(before), objects.parts(after), strict=True))
    found = {number: pair for number, pair in pairs if pair[0] != pair[1]}
    return found if len(found) * CHUNK < after.size // 8 else None


def patch_for(objects: Reader, change: Change) -> Callable[[int], None] | None:
    def patch(fd: int) -> None:
        for number, (_, digest) in (chunks or {}).items():
            os.lseek(fd, number * CHUNK, os.SEEK_SET)
            write_all(fd, objects.get(digest))

    return None if (chunks := differing_chunks(objects, change)) is None else patch


def from_store(objects: Reader, entry: Entry, mtime_ns: int = 0) -> New:
    def fill(fd: int, offset: int) -> None:
        first, skipped = divmod(offset, CHUNK)
        for digest in objects.parts(entry)[first:]:
            write_all(fd, objects.get(digest)[skipped:])
            skipped = 0

    contents = objects.read(entry) if entry.kind == LINK else fill if entry.kind == FILE else b""
    return New(entry.kind, entry.mode, contents, mtime_ns)
