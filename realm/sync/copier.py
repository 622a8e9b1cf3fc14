"""Copies files' bytes. Workers run it too, so it imports little."""

import errno
import os
from collections.abc import Callable, Mapping, Sequence

from realm.history import writer
from realm.history.entries import FILE, Seen, file_stamp
from realm.syscalls import copy_range
from realm.workspace.tree import Tree

_PIECE = 16 << 20
_ROOT = os.geteuid() == 0
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

#: A tree's root and grafts.
Roots = tuple[str, Mapping[str, str]]


def copy_files(
    source: Roots,
    target: Roots,
    files: Sequence[tuple[str, bytes]],
    advance: Callable[[int], object],
) -> list[bytes | int]:
    """Make these files, which have these stamps. Gives each one's new stamp, or else an errno."""
    results: list[bytes | int] = []
    with Tree(*source) as old, Tree(*target) as new:
        for path, stamp in files:
            try:
                results.append(_copy_file(old, new, path, Seen.unpack(stamp), advance))
            except FileNotFoundError, NotADirectoryError:
                results.append(errno.ESTALE)
            except OSError as error:
                results.append(error.errno or errno.EIO)
    return results


def _copy_file(
    source: Tree, target: Tree, path: str, seen: Seen, advance: Callable[[int], object]
) -> bytes:
    original = source.open(path)
    try:
        mtime = require_as_seen(original, seen, True).st_mtime_ns
        folder, name = target.at(path)
        fd = os.open(name, _CREATE, 0o600, dir_fd=folder)
        try:
            copy_bytes(original, fd, 0, seen.size, advance)
            writer.finish(fd, writer.New(FILE, seen.mode & 0o777, b"", mtime))
            return file_stamp(os.fstat(fd))
        except BaseException:
            os.unlink(name, dir_fd=folder)
            raise
        finally:
            os.close(fd)
    finally:
        os.close(original)


def require_as_seen(fd: int, seen: Seen, growing: bool) -> os.stat_result:
    now = Seen.of(found := os.fstat(fd))
    has_grown = growing and now.inode == seen.inode and now.size > seen.size
    if not (has_grown or seen.matches(now)):
        raise writer.changed()
    # In a sandbox, root has no special rights.
    if _ROOT and found.st_uid and not found.st_mode & 0o004:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return found


def copy_bytes(
    source: int, target: int, offset: int, end: int, advance: Callable[[int], object]
) -> None:
    """The holes of a large file stay holes."""
    has_holes = end > _PIECE and os.fstat(source).st_blocks * 512 < end
    while offset < end:
        stop = min(end, offset + _PIECE)
        if has_holes:
            offset, stop = _next_data(source, offset, end)
            os.lseek(target, offset, os.SEEK_SET)
            os.ftruncate(target, offset)
        moved = offset < stop and copy_range(source, target, offset, stop - offset)
        if offset < stop and not moved:
            raise writer.changed()
        advance(moved)
        offset += moved


def _next_data(fd: int, offset: int, end: int) -> tuple[int, int]:
    try:
        start = min(end, os.lseek(fd, offset, os.SEEK_DATA))
        return start, min(end, start + _PIECE, os.lseek(fd, start, os.SEEK_HOLE))
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return end, end
