"""A short-lived helper on the host that changes the mounts of a running sandbox.

It is a process of its own because only a single-threaded one may join a user namespace. It
needs no privilege: the user who made that namespace has every capability in it.
"""

from __future__ import annotations

import _socket
import ctypes
import fcntl
import os
import stat

from realm.guest.linux import call
from realm.wire import Channel

NS_GET_USERNS = 0xB701
CLONE_NEWNS = 0x20000
AT_FDCWD = -100
AT_EMPTY_PATH = 0x1000
AT_RECURSIVE = 0x8000
STATX_MNT_ID = 0x1000
OPEN_TREE_CLONE = 1
MOVE_MOUNT_F_EMPTY_PATH = 0x4
MOVE_MOUNT_T_EMPTY_PATH = 0x40
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_REMOUNT, MS_BIND, MS_PRIVATE = 0x20, 0x1000, 0x40000
MNT_DETACH, UMOUNT_NOFOLLOW = 2, 8
# The same on every architecture.
SYS_OPEN_TREE, SYS_MOVE_MOUNT, SYS_MOUNT_SETATTR = 428, 429, 442


def _clone(fd: int, path: str = "") -> int:
    flags = OPEN_TREE_CLONE | AT_RECURSIVE | AT_EMPTY_PATH
    return call("syscall", SYS_OPEN_TREE, fd, os.fsencode(path), flags)


def _set_flags(tree: int, on: int, off: int, recursive: int) -> None:
    mount_attr = (ctypes.c_uint64 * 4)(on, off, MS_PRIVATE, 0)
    call("syscall", SYS_MOUNT_SETATTR, tree, b"", AT_EMPTY_PATH | recursive, mount_attr, 32)


def _read_only(tree: int) -> int:
    _set_flags(tree, MS_RDONLY | MS_NOSUID | MS_NODEV, 0, AT_RECURSIVE)
    return tree


def _attach(tree: int, place: int) -> None:
    flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH
    call("syscall", SYS_MOVE_MOUNT, tree, b"", place, b"", flags)


def _open(name: str, folder: int | None = None, flags: int = 0) -> int:
    return os.open(name, os.O_PATH | os.O_NOFOLLOW | flags, dir_fd=folder)


def _mount_id(fd: int) -> int:
    statx = (ctypes.c_uint64 * 32)()
    call("statx", fd, b"", AT_EMPTY_PATH, STATX_MNT_ID, statx)
    return int(statx[18])


def _writable(folder: int) -> int:
    """A way to add entries to a folder of the sandbox's own root, which stays read-only inside."""
    if _mount_id(folder) != _mount_id(_open("/")):
        return folder
    tree = _clone(folder)
    _set_flags(tree, 0, MS_RDONLY, 0)
    return tree


def _exists(name: str, folder: int) -> bool:
    return os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False)


def _parent(target: str) -> tuple[int, str]:
    """Open the folder that holds `target`, making it if need be and following no symlink."""
    *names, last = target.strip("/").split("/")
    folder = _open("/")
    for name in names:
        if not _exists(name, folder):
            os.mkdir(name, 0o755, dir_fd=_writable(folder))
        folder = _open(name, folder, os.O_DIRECTORY)
    return folder, last


def _show(tree: int, target: str) -> None:
    folder, name = _parent(target)
    if _exists(name, folder):
        # Linux will not mount over an earlier mount whose source the host has since deleted.
        os.fchdir(folder)
        try:
            call("umount2", os.fsencode(name), MNT_DETACH | UMOUNT_NOFOLLOW)
        except OSError:
            if stat.S_ISLNK(os.fstat(_open(name, folder)).st_mode):
                os.unlink(name, dir_fd=_writable(folder))
    if not _exists(name, folder):
        if stat.S_ISDIR(os.fstat(tree).st_mode):
            os.mkdir(name, 0o755, dir_fd=_writable(folder))
        else:
            os.mknod(name, 0o444, dir_fd=_writable(folder))
    _attach(tree, _open(name, folder))


def _link(text: str, target: str) -> None:
    folder, name = _parent(target)
    folder = _writable(folder)
    if _exists(name, folder):
        os.unlink(name, dir_fd=folder)
    os.symlink(text, name, dir_fd=folder)


def _apply(namespace: int, changes: list[tuple[str, str, str]]) -> None:
    call("setns", fcntl.ioctl(namespace, NS_GET_USERNS), 0)
    # The host's files can be cloned only from a copy of its mounts that this namespace owns.
    call("unshare", CLONE_NEWNS)
    trees = {source: _clone(AT_FDCWD, source) for kind, _, source in changes if kind == "read"}
    call("setns", namespace, CLONE_NEWNS)
    for kind, target, source in changes:
        if kind == "read":
            _show(_read_only(trees[source]), target)
        elif kind == "link":
            _link(source, target)
        elif kind == "seal":
            # The flags that it has may be locked, so they stay.
            kept = os.statvfs(target).f_flag & (MS_NODEV | MS_NOEXEC)
            flags = MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | kept
            call("mount", None, os.fsencode(target), None, flags, None)
        else:
            folder, name = _parent(target)
            tree = _clone(place := _open(name, folder))
            _attach(_read_only(tree) if kind == "protect" else tree, place)


def _outcome(changes: list[tuple[str, str, str]], namespace: int) -> str:
    try:
        _apply(namespace, changes)
    except OSError as error:
        return str(error)
    return ""


def main() -> None:
    """Takes one list of changes on stdin, with the mount namespace, and answers with any error."""
    channel = Channel(_socket.socket(fileno=0))
    try:
        channel.send(_outcome(channel.receive(), *channel.take_fds()))
    except (EOFError, ConnectionError):
        # The daemon is gone, and the sandbox with it.
        return
