"""The one writer of a workspace's files, for undo, restore and sync alike.

It replaces nothing that is not as expected: a new file is staged beside the old one, the two are
exchanged, and what came out is checked before it goes.
"""

import errno
import fcntl
import os
import secrets
import signal
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

from realm.guest import linux
from realm.history.entries import FILE, FOLDER, LINK, Seen
from realm.kernel.errors import OUT_OF_RESOURCES
from realm.streams import write_all
from realm.workspace.tree import Tree, parent_of

TEMPORARY = ".realm-writing-"
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_PLACE = os.O_PATH | os.O_NOFOLLOW
_OWN = os.geteuid(), os.getegid()
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

#: Writes a file's contents, from an offset on, to a descriptor.
Fill = Callable[[int, int], None]
#: `append` adds to the file in place, and `touch` sets only its mode and time. `purge` deletes a
#: folder with whatever is in it.
How = Literal["replace", "append", "touch", "purge"]


class New(NamedTuple):
    kind: bytes
    mode: int = 0
    #: For a symlink, its text.
    contents: bytes | Fill = b""
    #: 0 is the time of writing.
    mtime_ns: int = 0
    #: For a large file that differs little: turns the old one into this, in place.
    patch: Callable[[int], None] | None = None


class Move(NamedTuple):
    #: What must be there now.
    before: Seen | None
    after: New | None
    how: How = "replace"


class NotNow(OSError):
    """The path is in use, or has just changed. Nothing was written to it."""


def changed() -> NotNow:
    return NotNow(errno.ESTALE, "it changed meanwhile")


def in_use() -> NotNow:
    return NotNow(errno.EBUSY, "a program has it open for writing")


@dataclass
class Outcome:
    #: How each path was left.
    done: dict[str, Seen | None] = field(default_factory=dict)
    failed: dict[str, OSError] = field(default_factory=dict)

    @property
    def out_of_room(self) -> OSError | None:
        return next((one for one in self.failed.values() if one.errno in OUT_OF_RESOURCES), None)

    def explains(self, tree: Tree) -> Callable[[str], bool]:
        """Tells whether a change event for a path can only have come from this writing."""

        @cache
        def is_explained(path: str) -> bool:
            if path not in self.done:
                return path.rpartition("/")[2].startswith(TEMPORARY)
            left = self.done[path]
            try:
                now = tree.lstat(path)
            except OSError:
                return False
            # A new folder still has to be watched.
            return left == (now and Seen.of(now)) and not (left and left.kind == FOLDER)

        return is_explained


def temporary_name() -> str:
    """The one name that Realm ever puts in a workspace, for as long as one file takes to write."""
    return f"{TEMPORARY}{secrets.token_hex(8)}"


def is_open_for_writing(fd: int) -> bool:
    """False where Linux does not tell: on NFS, and for another user's file."""
    try:
        # An open during the lease sends a signal, and this one is ignored.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    return False


def is_in_use(tree: Tree, path: str) -> bool:
    with suppress(OSError):
        fd = tree.open(path)
        try:
            return is_open_for_writing(fd)
        finally:
            os.close(fd)
    return False


def rename(source: int, old: str, target: int, new: str, flags: int) -> bool:
    """`renameat2`. False, with nothing done, on a file system that lacks it, such as NFS."""
    try:
        linux.call("renameat2", source, os.fsencode(old), target, os.fsencode(new), flags)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
            return False
        raise OSError(error.errno, os.strerror(error.errno or 0)) from None
    return True


def rename_to_free_name(source: int, old: str, target: int, new: str) -> None:
    if not rename(source, old, target, new, RENAME_NOREPLACE):
        if os.access(new, os.F_OK, dir_fd=target, follow_symlinks=False):
            raise changed()
        os.rename(old, new, src_dir_fd=source, dst_dir_fd=target)


def move_path(tree: Tree, old: str, new: str) -> None:
    with Tree(tree.root) as other:
        rename_to_free_name(*other.at(old), *tree.at(new))
    tree.forget()


class Writer:
    """`is_litter` says which names may go with a folder, though no move lists them."""

    def __init__(
        self,
        tree: Tree,
        temporary: str,
        is_litter: Callable[[str], bool] = lambda name: False,
        *,
        durable: bool = False,
    ) -> None:
        self._tree = tree
        self._temporary = temporary
        self._is_litter = is_litter
        self._durable = durable

    def apply(self, moves: Mapping[str, Move], *, deletions_first: bool = False) -> Outcome:
        """Files are written in the order given. After a full disk, nothing more is tried."""
        outcome = Outcome()
        done, failed = outcome.done, outcome.failed
        full: OSError | None = None

        def each(paths: list[str], step: Callable[[str, Move], Seen | None]) -> None:
            nonlocal full
            for path in paths:
                try:
                    if full and path not in failed:
                        raise full
                    if path not in failed:
                        done[path] = step(path, moves[path])
                except FileExistsError, FileNotFoundError, NotADirectoryError:
                    failed[path] = changed()
                except OSError as error:
                    failed[path] = error
                    full = error if error.errno in OUT_OF_RESOURCES else None

        going = sorted((path for path, move in moves.items() if _goes(move)), reverse=True)
        in_the_way = {path for path in going if moves[path].after}
        prefixes = tuple(f"{path}/" for path in in_the_way)
        early = [p for p in going if deletions_first or p in in_the_way or p.startswith(prefixes)]
        folders = sorted(p for p, move in moves.items() if move.after and move.after.kind == FOLDER)
        files = [p for p, move in moves.items() if move.after and move.after.kind != FOLDER]
        locked = self._unlock({*map(parent_of, moves), *folders})
        try:
            each(early, self._remove)
            each(folders, self._make_folder)
            each(files, self._write)
            each([path for path in going if path not in done], self._remove)
        finally:
            modes = {p: after.mode for p in folders if done.get(p) and (after := moves[p].after)}
            self._set_modes(locked | modes, done)
        return outcome

    @contextmanager
    def _place(self, folder: str) -> Iterator[str]:
        """A name for a folder, which works even if that cannot be read."""
        try:
            fd = os.dup(self._tree.folder(folder))
        except PermissionError:
            parent, name = self._tree.at(folder)
            fd = os.open(name, _PLACE | os.O_DIRECTORY, dir_fd=parent)
        try:
            yield f"/proc/self/fd/{fd}"
        finally:
            os.close(fd)

    def _unlock(self, folders: set[str]) -> dict[str, int]:
        """Let the owner write in those that are read-only. Gives the modes that they had."""
        modes = {}
        for path in sorted(folders):
            with suppress(OSError), self._place(path) as place:
                if (mode := os.stat(place).st_mode) & 0o700 != 0o700:
                    os.chmod(place, mode | 0o700)
                    modes[path] = stat.S_IMODE(mode)
        return modes

    def _set_modes(self, modes: dict[str, int], done: dict[str, Seen | None]) -> None:
        for path in sorted(modes, reverse=True):
            with suppress(OSError):
                # Not every file system takes a mode.
                with suppress(PermissionError):
                    os.fchmod(self._tree.folder(path), modes[path])
                if path in done:
                    done[path] = Seen.of(os.fstat(self._tree.folder(path)))

    def _make_folder(self, path: str, _: Move) -> Seen:
        folder, name = self._tree.at(path)
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=folder)
        return Seen.of(os.fstat(self._tree.folder(path)))

    def _remove(self, path: str, move: Move) -> None:
        assert move.before
        if not (found := self._tree.lstat(path)):
            return
        if move.how == "purge" and stat.S_ISDIR(found.st_mode):
            self._tree.purge(path)
        elif move.before.kind == FOLDER:
            self._remove_folder(path)
        else:
            folder, name = self._tree.at(path)
            with _Old(folder, name, move.before) as old:
                os.rename(name, self._temporary, src_dir_fd=folder, dst_dir_fd=folder)
                if not old.came_out(self._temporary):
                    self._put_back(folder, name)
                    raise changed()
            os.unlink(self._temporary, dir_fd=folder)

    def _put_back(self, folder: int, name: str) -> None:
        try:
            rename_to_free_name(folder, self._temporary, folder, name)
        except OSError:
            # Yet another file has taken the name, and this one may be the user's too.
            kept = f"{name[:200]}.{self._temporary[-8:]}"
            rename_to_free_name(folder, self._temporary, folder, kept)

    def _remove_folder(self, path: str) -> None:
        names = os.listdir(self._tree.folder(path))
        for name in names if all(map(self._is_litter, names)) else ():
            self._tree.purge(f"{path}/{name}")
        folder, name = self._tree.at(path)
        os.rmdir(name, dir_fd=folder)

    def _write(self, path: str, move: Move) -> Seen:
        new = move.after
        assert new
        folder, name = self._tree.at(path)
        if not move.before or _goes(move):
            return self._staged(folder, name, new, None)
        with _Old(folder, name, move.before, move.how != "touch") as old:
            # Through a hard link, a change in place would reach a file elsewhere.
            place = f"/proc/self/fd/{old.place}"
            if old.is_linked or (move.how == "replace" and not new.patch):
                return self._staged(folder, name, new, old)
            if move.how != "touch":
                try:
                    fd = os.open(place, os.O_WRONLY)
                except OSError:
                    # It is read-only, or a program that is running.
                    return self._staged(folder, name, new, old)
                try:
                    os.lseek(fd, move.before.size, os.SEEK_SET)
                    new.patch(fd) if new.patch else _fill(fd, new, move.before.size)
                finally:
                    os.close(fd)
            if new.mode != move.before.mode:
                os.chmod(place, new.mode)
            if new.mtime_ns:
                os.utime(place, ns=(new.mtime_ns, new.mtime_ns))
            return Seen.of(os.fstat(old.place))

    def _staged(self, folder: int, name: str, new: New, old: _Old | None) -> Seen:
        fd, temporary = -1, self._temporary
        try:
            if new.kind == LINK:
                assert isinstance(new.contents, bytes)
                os.symlink(new.contents, temporary, dir_fd=folder)
                fd = os.open(temporary, _PLACE, dir_fd=folder)
            else:
                fd = os.open(temporary, _CREATE, 0o600, dir_fd=folder)
                _fill(fd, new, 0)
                if old:
                    old.hand_down(fd)
                finish(fd, new)
                if self._durable:
                    os.fsync(fd)
            staged = Seen.of(os.fstat(fd))
            if not old:
                rename_to_free_name(folder, temporary, folder, name)
            elif not rename(folder, temporary, folder, name, RENAME_EXCHANGE):
                os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            elif old.came_out(temporary):
                os.unlink(temporary, dir_fd=folder)
            else:
                rename(folder, temporary, folder, name, RENAME_EXCHANGE)
                if os.lstat(temporary, dir_fd=folder).st_ino != staged.inode:
                    self._put_back(folder, name)
                raise changed()
            # Only the ctime is taken from now, so an edit that has just landed still shows.
            return staged._replace(ctime_ns=Seen.of(os.fstat(fd)).ctime_ns)
        except BaseException:
            with suppress(OSError):
                if fd < 0 or os.path.samestat(os.lstat(temporary, dir_fd=folder), os.fstat(fd)):
                    os.unlink(temporary, dir_fd=folder)
            raise
        finally:
            # Last, so that watchers get an event for the final name.
            if fd >= 0:
                os.close(fd)


def _goes(move: Move) -> bool:
    """Whether the old entry has to be removed: a file or a symlink can be exchanged instead."""
    if not move.before or not move.after:
        return move.before is not None
    return move.how == "purge" or (move.before.kind == FOLDER) != (move.after.kind == FOLDER)


def _fill(fd: int, new: New, offset: int) -> None:
    if isinstance(new.contents, bytes):
        write_all(fd, new.contents[offset:])
    else:
        new.contents(fd, offset)


def finish(fd: int, new: New) -> None:
    """Give a file its mode and time, where the file system has those."""
    try:
        os.fchmod(fd, new.mode)
        if new.mtime_ns:
            os.utime(fd, ns=(new.mtime_ns, new.mtime_ns))
    except PermissionError:
        return


class _Old:
    """The file or symlink that is to be replaced, checked to be as expected."""

    def __init__(self, folder: int, name: str, expected: Seen, exclusive: bool = True) -> None:
        self._folder = folder
        self._expected = expected
        self._readable = expected.kind == FILE
        try:
            self.place = os.open(name, _READ if self._readable else _PLACE, dir_fd=folder)
        except PermissionError:
            self._readable, self.place = False, os.open(name, _PLACE, dir_fd=folder)
        except OSError as error:
            raise changed() if error.errno in (errno.ELOOP, errno.ENXIO) else error from None
        self._found = os.fstat(self.place)
        self.is_linked = self._found.st_nlink > 1
        if not expected.matches(Seen.of(self._found)):
            os.close(self.place)
            raise changed()
        if exclusive and self._is_in_use():
            os.close(self.place)
            raise in_use()

    def __enter__(self) -> _Old:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.place)

    def _is_in_use(self) -> bool:
        return self._readable and is_open_for_writing(self.place)

    def hand_down(self, fd: int) -> None:
        """Give the new file this one's owner and extended attributes, as far as is permitted."""
        found = self._found
        with suppress(OSError):
            if (found.st_uid, found.st_gid) != _OWN:
                os.fchown(fd, found.st_uid, found.st_gid)
        with suppress(OSError):
            for name in os.listxattr(self.place) if self._readable else ():
                # A program's privileges are for its old bytes.
                if name != "security.capability":
                    with suppress(OSError):
                        os.setxattr(fd, name, os.getxattr(self.place, name))

    def came_out(self, name: str) -> bool:
        """Whether it is now at `name`, with nothing written to it since it was checked."""
        if self._is_in_use():
            return False
        seen = Seen.of(os.lstat(name, dir_fd=self._folder))
        return seen._replace(ctime_ns=0) == self._expected._replace(ctime_ns=0)
