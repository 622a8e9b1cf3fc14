"""Reads, writes and lists beneath a workspace, while commands may be changing it."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from realm.folders import unaliased, within
from realm.kernel import errors
from realm.kernel.errors import Code, RealmError
from realm.text import abbreviate
from realm.workspace.location import PATH_MAX
from realm.workspace.tree import DEPTH_LIMIT, Tree, ancestors, is_too_deep

FILE_NOT_FOUND = Code("FILE_NOT_FOUND")
FILE_UNUSABLE = Code("FILE_UNUSABLE")
_MAX_LINKS = 40
_WHERE = "name a path in the workspace, or in the sandbox's own /tmp or home"
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink"}


def kind_of(found: os.stat_result) -> str:
    return _KINDS.get(stat.S_IFMT(found.st_mode), "special file")


@contextmanager
def map_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        why = ": a file is in place of its folder" * isinstance(error, NotADirectoryError)
        reason = f"there is no {path}{why}"
        raise RealmError(FILE_NOT_FOUND, reason, "check the path with `realm ls`") from None
    except OSError as error:
        if error.errno in errors.OUT_OF_RESOURCES:
            raise errors.from_os_error(error, f"use {path}") from None
        reason = f"cannot use {path}: {error.strerror}"
        raise RealmError(FILE_UNUSABLE, reason, "check its name and its permissions") from None


def resolve(tree: Tree, root: str, given: str) -> str:
    """The relative path with no symlink in it. `tree` refuses any that appears afterwards."""

    def names_in(path: str) -> list[str]:
        if path.startswith("/"):
            if not within(path := unaliased(path, root), root):
                raise escape
            done.clear()
            path = path[len(root) :]
        return [name for name in path.split("/") if name not in ("", ".")]

    reason = f"{given} leads out of {root}"
    escape = RealmError(errors.PATH_ESCAPE, reason, _WHERE)
    if len(given) > PATH_MAX:
        raise _too_deep(given)
    done: list[str] = []
    pending, links = names_in(given)[::-1], 0
    while pending:
        if (name := pending.pop()) == "..":
            if not done:
                raise escape
            done.pop()
            continue
        if is_too_deep(folder := "/".join(done)):
            raise _too_deep(given)
        try:
            text = os.readlink(name, dir_fd=tree.folder(folder))
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOENT):
                raise
            done.append(name)
            continue
        if (links := links + 1) > _MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        pending += names_in(text)[::-1]
    return "/".join(done)


def _too_deep(path: str) -> RealmError:
    reason = f"{abbreviate([path])} lies in folders that are nested past {DEPTH_LIMIT}"
    return RealmError(errors.LIMIT_EXCEEDED, reason, "use a shorter path")


def require_file(path: str, found: os.stat_result) -> None:
    if not stat.S_ISREG(found.st_mode):
        reason = f"{path or 'the workspace'} is a {kind_of(found)}, not a file"
        raise RealmError(FILE_UNUSABLE, reason, "name a regular file")


def require_access(tree: Tree, path: str, wanted: int) -> None:
    """Refuse what the modes would refuse a command, which has none of root's special rights.

    `wanted` is as for `os.access`. For a path that is not there yet, its folder's mode counts.
    """
    found = os.fstat(tree.folder(""))
    for step in (*reversed(ancestors(path)), path) if path else ():
        _require_bits(found, os.X_OK * stat.S_ISDIR(found.st_mode))
        if not (inner := tree.lstat(step)):
            wanted &= os.W_OK
            break
        found = inner
    _require_bits(found, wanted)


def _require_bits(found: os.stat_result, wanted: int) -> None:
    if found.st_uid == os.geteuid():
        bits = found.st_mode >> 6
    else:
        is_member = found.st_gid in (os.getegid(), *os.getgroups())
        bits = found.st_mode >> 3 * is_member
    if wanted & ~bits:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


@contextmanager
def opened(tree: Tree, path: str) -> Iterator[tuple[int, os.stat_result]]:
    """Looked at before it is opened: opening a FIFO or a device is an act of its own."""
    folder, name = tree.at(path)
    place = os.open(name or ".", os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        require_file(path, found := os.fstat(place))
        fd = os.open(f"/proc/self/fd/{place}", os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(place)
    try:
        yield fd, found
    finally:
        os.close(fd)


def make_parents(tree: Tree, path: str, umask: int) -> None:
    for parent in reversed(ancestors(path)):
        folder, name = tree.at(parent)
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=folder)
            os.fchmod(tree.folder(parent), 0o777 & ~umask)


def replace(
    tree: Tree, path: str, data: bytes, old: os.stat_result | None, umask: int, *, durable: bool
) -> None:
    """Put `data` at `path`, unless that is no longer the file `old`.

    The new file has no name until it is whole, where the file system can do that.
    """
    folder, name = tree.at(path)
    temporary = f".realm-writing-{secrets.token_hex(8)}"
    try:
        fd, named = os.open(".", os.O_WRONLY | os.O_TMPFILE, 0o600, dir_fd=folder), False
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR):
            raise
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        fd, named = os.open(temporary, flags, 0o600, dir_fd=folder), True
    try:
        with open(fd, "wb") as file:
            file.write(data)
            file.flush()
            if old and os.geteuid() == 0:
                os.fchown(fd, old.st_uid, old.st_gid)
            os.fchmod(fd, old.st_mode & 0o777 if old else 0o666 & ~umask)
            if durable:
                os.fsync(fd)
            if _version(tree.lstat(path)) != _version(old):
                reason = f"{path} changed while it was being written"
                raise RealmError(errors.LOCK_CONFLICT, reason, "read it again, and try again")
            if not named:
                os.link(f"/proc/self/fd/{fd}", temporary, dst_dir_fd=folder)
                named = True
        try:
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError as error:
            reason = f"cannot replace {path} in one step, so it is as it was: {error.strerror}"
            raise RealmError(errors.WRITE_NOT_ATOMIC, reason, "try again") from None
        named = False
    finally:
        if named:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=folder)


def _version(found: os.stat_result | None) -> tuple[int, int, int] | None:
    return found and (found.st_ino, found.st_size, found.st_ctime_ns)
