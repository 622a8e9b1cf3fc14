"""Gives a dependency folder files of its own before a command can write to it.

uv and pnpm hard-link from a store, so an edit would reach every project that uses that store.
"""

import os
import stat
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from realm.history.entries import FILE, Seen
from realm.history.writer import Move, New, Writer, temporary_name
from realm.sync.secrets import Secrets
from realm.sync.side import Side
from realm.workspace.tree import Tree, is_too_deep
from realm.workspace.watcher import Listener

_GONE = (FileNotFoundError, NotADirectoryError, PermissionError)
_Files = dict[str, os.stat_result]


def watch(tree: Tree, path: str, listener: Listener) -> bytes:
    """Watch the folders in which packages arrive. Gives a stamp of them."""
    stamp, pending = b"", [path]
    while pending:
        folder = pending.pop()
        with suppress(*_GONE):
            names = listener.names(fd := tree.folder(folder), folder)
            stamp += struct.pack("=q", os.fstat(fd).st_ctime_ns)
            pending += sorted(f"{folder}/{name}" for name in names if _gets_packages(folder, name))
    return stamp


def _gets_packages(folder: str, name: str) -> bool:
    """Whether packages arrive in this entry of a folder, or further down."""
    holder = folder.rpartition("/")[2]
    if holder in ("site-packages", ".pnpm") or holder.startswith("@") or is_too_deep(folder):
        return False
    if holder == "node_modules":
        return name == ".pnpm" or name.startswith("@")
    return name in ("lib", "site-packages") or (holder == "lib" and name.startswith("python"))


def separate(
    tree: Tree, tops: Iterable[str], secrets: Secrets, advance: Callable[..., None]
) -> bool:
    """Replace each file that also has a name elsewhere. Says whether any file is a secret.

    A secret is left as it is, since a copy of it would no longer be known as one.
    """
    linked, has_secret = {}, False
    for top in tops:
        for path, found in _files(tree, top, advance):
            identity = found.st_ino, found.st_size, found.st_mtime_ns
            if secrets.is_a_secrets_inode(path, identity, exact=True):
                has_secret = True
            elif found.st_nlink > 1 and stat.S_ISREG(found.st_mode):
                linked[path] = found
    _replace(tree, _at_risk(linked), advance)
    return has_secret


def _files(tree: Tree, top: str, tick: Callable[[], None]) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(*_GONE):
        if (found := tree.lstat(top)) and not stat.S_ISDIR(found.st_mode):
            yield top, found
            return
    pending = [top]
    while pending:
        tick()
        with suppress(*_GONE), os.scandir(tree.folder(folder := pending.pop())) as entries:
            for entry in list(entries):
                if entry.is_file(follow_symlinks=False):
                    yield f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                elif entry.is_dir(follow_symlinks=False) and not is_too_deep(folder):
                    pending.append(f"{folder}/{entry.name}")


def _at_risk(linked: _Files) -> _Files:
    """Those that have a name outside these, and that a command could write."""
    names_here = Counter(found.st_ino for found in linked.values())
    return {
        path: found
        for path, found in linked.items()
        if found.st_nlink > names_here[found.st_ino]
        and (found.st_uid == os.geteuid() or found.st_mode & 0o022)
    }


def _replace(tree: Tree, files: _Files, advance: Callable[..., None]) -> None:
    with Tree(tree.root) as source:
        side, moves = Side("folder", source, advance), {}
        for path, found in files.items():
            # Replacing another of its names changes its ctime.
            seen = Seen.of(found)._replace(ctime_ns=0)
            fill = side.fill(path, seen, growing=False)
            moves[path] = Move(seen, New(FILE, seen.mode, fill, found.st_mtime_ns))
        outcome = Writer(tree, temporary_name()).apply(moves)
    for error in outcome.failed.values():
        raise error
