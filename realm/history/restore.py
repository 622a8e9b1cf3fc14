"""Writes a route's moves into the workspace. Doing so twice is the same as once."""

import os
import secrets
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress

from realm.history.entries import FILE, FOLDER, LEFT_OUT, LINK, Change, Entry, Written, kind_of
from realm.history.objects import Reader
from realm.streams import write_all
from realm.workspace.tree import Tree, parent_of


def temporary_name() -> str:
    """The one name that Realm ever puts in a workspace, for as long as one file takes to write."""
    return f".realm-restoring-{secrets.token_hex(8)}"


def remove_temporaries(tree: Tree, moves: Mapping[str, Change], temporary: str) -> None:
    for folder in sorted(set(map(parent_of, moves))):
        with suppress(OSError):
            os.unlink(temporary, dir_fd=tree.folder(folder))


def apply(
    tree: Tree,
    objects: Reader,
    moves: Mapping[str, Change],
    temporary: str,
    written: dict[str, Written],
) -> dict[str, OSError]:
    """Adds to `written`. Gives the paths that could not be written, with why."""
    failures: dict[str, OSError] = {}
    paths = sorted(moves)

    def each(ordered: list[str], step: Callable[[str, Change], None]) -> None:
        for path in ordered:
            try:
                if path not in failures:
                    step(path, moves[path])
            except OSError as error:
                failures[path] = error

    def open_up(path: str, move: Change) -> None:
        if move.before and move.before.kind == FOLDER and move.before.mode & 0o700 != 0o700:
            os.fchmod(tree.folder(path), move.before.mode | 0o700)

    def clear(path: str, move: Change) -> None:
        if not move.before or not (found := tree.lstat(path)):
            return
        folder, name = tree.at(path)
        if stat.S_ISDIR(found.st_mode):
            if move.before.kind == LEFT_OUT:
                for holder, entry, is_folder in tree.beneath(path, unlock=True):
                    (os.rmdir if is_folder else os.unlink)(entry, dir_fd=holder)
            if kind_of(move.after) != FOLDER:
                os.rmdir(name, dir_fd=folder)
        elif kind_of(move.after) not in (FILE, LINK):
            os.unlink(name, dir_fd=folder)

    def make(path: str, move: Change) -> None:
        if kind_of(move.after) == FOLDER:
            folder, name = tree.at(path)
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=folder)
        elif (
            move.after
            and move.after.kind != LEFT_OUT
            and (made := _write(*tree.at(path), move.after, objects, temporary))
        ):
            written[path] = Written(move.after, made.st_ino, made.st_mtime_ns)

    def close_up(path: str, move: Change) -> None:
        if move.after and move.after.kind == FOLDER:
            os.fchmod(tree.folder(path), move.after.mode)

    each(paths, open_up)
    each(paths[::-1], clear)
    each(paths, make)
    each(paths[::-1], close_up)
    return failures


def _write(
    folder: int, name: str, entry: Entry, objects: Reader, temporary: str
) -> os.stat_result | None:
    """A new file takes the name: writing into the old one could go through a link."""
    made = None
    try:
        if entry.kind == LINK:
            os.symlink(objects.read(entry), temporary, dir_fd=folder)
        else:
            fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                for chunk in objects.chunks(entry):
                    write_all(fd, chunk)
                os.fchmod(fd, entry.mode)
                made = os.fstat(fd)
            finally:
                os.close(fd)
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary, dir_fd=folder)
        raise
    return made
