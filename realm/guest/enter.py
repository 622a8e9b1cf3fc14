"""The helper on the host that changes a running sandbox's mounts, and makes sockets in its network.

It forks for each request, because only a single-threaded process may join a user namespace, and
none can leave one. It needs no privilege: the namespace's maker has every capability in it.
"""

import _signal
import _socket
import ctypes
import fcntl
import os
import stat
lazy from collections.abc import Callable
lazy from typing import Any

from realm.guest.linux import call
from realm.wire import Channel

NS_GET_USERNS = 0xB701
CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
AT_FDCWD = -100
AT_EMPTY_PATH = 0x1000
AT_RECURSIVE = 0x8000
STATX_MNT_ID = 0x1000
OPEN_TREE_CLONE = 1
MOVE_MOUNT_F_EMPTY_PATH = 0x4
MOVE_MOUNT_T_EMPTY_PATH = 0x40
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE = 0x20, 0x1000, 0x4000, 0x40000
MNT_DETACH, UMOUNT_NOFOLLOW = 2, 8
_SHOWN = ("read", "write")
# The same on every architecture.
SYS_OPEN_TREE, SYS_MOVE_MOUNT, SYS_MOUNT_SETATTR = 428, 429, 442


def _clone(fd: int, path: str = "", flags: int = AT_RECURSIVE) -> int:
    flags |= OPEN_TREE_CLONE | AT_EMPTY_PATH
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
        _unmount_all(name, folder)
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


def _prune(target: str) -> None:
    """Remove a mount point from the sandbox's own root, and each folder that this leaves empty."""
    while target != "/":
        folder, name = _parent(target)
        if _mount_id(folder) != _mount_id(_open("/")):
            return
        remove = os.rmdir if stat.S_ISDIR(os.fstat(_open(name, folder)).st_mode) else os.unlink
        try:
            remove(name, dir_fd=_writable(folder))
        except OSError:
            return
        target = os.path.dirname(target)


def _remount(target: str, flags: int, options: bytes | None = None) -> None:
    # The flags that it has may be locked, so they stay.
    kept = os.statvfs(target).f_flag & (MS_NODEV | MS_NOEXEC)
    call("mount", None, os.fsencode(target), None, MS_REMOUNT | MS_NOSUID | kept | flags, options)


def _layered(lower: str | None, upper: str, work: str) -> int:
    """Where Linux or the file system has no overlay for this, `upper` alone."""
    if lower:
        # By descriptor, since a path may hold a comma.
        fds = [f"/proc/self/fd/{_open(path)}" for path in (lower, upper, work)]
        options = "lowerdir={},upperdir={},workdir={},userxattr,volatile".format(*fds)
        try:
            call("mount", b"overlay", os.fsencode(work), b"overlay", 0, options.encode())
        except OSError:
            return _clone(AT_FDCWD, upper)
    return _clone(AT_FDCWD, work if lower else upper)


def layer(namespace: int, layers: list[tuple[str, str | None, str, str]]) -> None:
    call("unshare", CLONE_NEWNS)
    call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)
    trees = [(_layered(*one[1:]), one[0]) for one in layers]
    call("setns", namespace, CLONE_NEWNS)
    for tree, target in trees:
        _set_flags(tree, MS_NOSUID | MS_NODEV, 0, AT_RECURSIVE)
        try:
            _show(tree, target)
        except OSError:
            # A command has put a file in its way, and the tool then goes without.
            continue


def change(namespace: int, changes: list[tuple[str, str, str]]) -> None:
    # The host's files can be cloned only from a copy of its mounts that this namespace owns.
    call("unshare", CLONE_NEWNS)
    trees = {source: _clone(AT_FDCWD, source) for kind, _, source in changes if kind in _SHOWN}
    call("setns", namespace, CLONE_NEWNS)
    for kind, target, source in changes:
        if kind == "read":
            _show(_read_only(trees[source]), target)
        elif kind == "write":
            _set_flags(trees[source], MS_NOSUID | MS_NODEV, 0, AT_RECURSIVE)
            _show(trees[source], target)
        elif kind == "link":
            _link(source, target)
        elif kind == "unmount":
            folder, name = _parent(target)
            _unmount_all(name, folder)
        elif kind == "prune":
            _prune(target)
        elif kind == "seal":
            _remount(target, MS_BIND | MS_RDONLY)
        elif kind == "size":
            _remount(target, 0, f"size={source}".encode())


def _unmount_all(name: str, folder: int) -> None:
    os.fchdir(folder)
    while True:
        try:
            call("umount2", os.fsencode(name), MNT_DETACH | UMOUNT_NOFOLLOW)
        except OSError:
            return


def sockets(namespace: int, kinds: list[tuple[int, int, int]]) -> list[int]:
    call("setns", namespace, CLONE_NEWNET)
    return [_socket.socket(*kind).detach() for kind in kinds]


_REQUESTS: dict[str, Callable[[int, Any], Any]] = {
    "change": change,
    "layer": layer,
    "sockets": sockets,
}


def _serve(channel: Channel) -> None:
    name, argument = channel.receive()
    (namespace,) = channel.take_fds()
    try:
        call("setns", fcntl.ioctl(namespace, NS_GET_USERNS), 0)
        answer = "", _REQUESTS[name](namespace, argument)
    except OSError as error:
        answer = str(error), None
    channel.send(answer, answer[1] if name == "sockets" and answer[1] else ())


def main() -> None:
    """Each message on stdin brings a socket, on which a child then serves one request."""
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    control = Channel(_socket.socket(fileno=0))
    while True:
        try:
            control.receive()
        except EOFError, ConnectionError:
            return
        for fd in control.take_fds():
            if os.fork() == 0:
                try:
                    _serve(Channel(_socket.socket(fileno=fd)))
                finally:
                    os._exit(0)
            os.close(fd)
