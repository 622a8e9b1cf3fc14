"""Hears each rmdir and rename in the sandbox, and passes those of a mount point to the daemon.

Linux refuses them inside with EBUSY, but allows them from the host. This is a convenience and no
boundary: whenever anything goes wrong, the call goes on as if nobody had listened.
"""

from __future__ import annotations

import _socket
import fcntl
import os
import struct

from realm.guest import linux, protocol

SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV = 32
SECCOMP_IOCTL_NOTIF_RECV = 0xC0502100
SECCOMP_IOCTL_NOTIF_SEND = 0xC0182101
SECCOMP_IOCTL_NOTIF_SET_FLAGS = 0x40082104
SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP = 1
SECCOMP_USER_NOTIF_FLAG_CONTINUE = 1
AT_FDCWD = -100

# Of a struct seccomp_notif: id, pid, nr and args. Then a struct seccomp_notif_resp.
_NOTIFICATION = struct.Struct("=QI4xi12x6Q")
_RESPONSE = struct.Struct("=QqiI")
# For each path of a call, the places among its arguments of the folder and of the text.
_PATHS: dict[str, tuple[tuple[int | None, int], ...]] = {
    "rmdir": ((None, 0),),
    "unlinkat": ((0, 1),),
    "rename": ((None, 0), (None, 1)),
    "renameat": ((0, 1), (2, 3)),
    "renameat2": ((0, 1), (2, 3)),
}
_PATIENCE_SECONDS = 5


def listen(bpf: bytes, seccomp_call: int) -> int:
    """Install the filter for this process and its later children. Gives the listener."""
    flags = SECCOMP_FILTER_FLAG_NEW_LISTENER
    try:
        # So that a signal cannot restart a call that the daemon has carried out. Linux 5.19.
        fd = linux.add_filter(seccomp_call, bpf, flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
    except OSError:
        return linux.add_filter(seccomp_call, bpf, flags)
    try:
        # Staying on the caller's core is much faster. Linux 6.6.
        fcntl.ioctl(fd, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
    except OSError:
        return fd
    return fd


class Interceptor:
    """`calls` names the system calls by number. A path is looked up only if it ends in `names`."""

    def __init__(self, listener: int, daemon: int, calls: dict[int, str], names: set[bytes]):
        self._listener = listener
        self._daemon = _socket.socket(fileno=daemon)
        self._daemon.settimeout(_PATIENCE_SECONDS)
        self._calls = calls
        self._names = names
        self._serial = 0

    def on_call(self) -> None:
        notification = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self._listener, SECCOMP_IOCTL_NOTIF_RECV, notification)
            cookie, pid, number, *arguments = _NOTIFICATION.unpack(notification)
            error = self._outcome(pid, self._calls[number], arguments)
            if error == protocol.DECLINED:
                response = _RESPONSE.pack(cookie, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE)
            else:
                response = _RESPONSE.pack(cookie, 0, -error, 0)
            fcntl.ioctl(self._listener, SECCOMP_IOCTL_NOTIF_SEND, response)
        except OSError:
            # The caller was killed or interrupted meanwhile.
            return

    def _outcome(self, pid: int, call: str, arguments: list[int]) -> int:
        places = _PATHS[call]
        try:
            texts = [linux.read_path(pid, arguments[text]).rstrip(b"/") for _, text in places]
            names = [text.rpartition(b"/")[2] for text in texts]
            if self._names.isdisjoint(names):
                return protocol.DECLINED
            folders = [AT_FDCWD if at is None else _int(arguments[at]) for at, _ in places]
            paths = [_resolve(pid, *one) for one in zip(folders, texts, strict=True)]
            error = self._ask(_int(arguments[4]) if call == "renameat2" else 0, paths)
        except (OSError, ValueError):
            return protocol.DECLINED
        if not error:
            self._names.update(names)
        return error

    def _ask(self, flags: int, paths: list[bytes]) -> int:
        self._serial = (self._serial + 1) % 256
        self._daemon.send(bytes((self._serial, flags)) + b"\0".join(paths))
        while True:
            serial, error = self._daemon.recv(2)
            # Any other is the late answer to an earlier call.
            if serial == self._serial:
                return error


def _int(argument: int) -> int:
    """A C int, whose register may hold anything in its upper half."""
    return (argument & 0x7FFFFFFF) - (argument & 0x80000000)


def _resolve(pid: int, folder: int, path: bytes) -> bytes:
    """The absolute path that the caller means, with no symlink before its last name."""
    start = b"/proc/%d/cwd" % pid if folder == AT_FDCWD else b"/proc/%d/fd/%d" % (pid, folder)
    parent, name = os.path.split(os.path.join(start, path))
    fd = os.open(parent, os.O_PATH | os.O_DIRECTORY)
    try:
        return os.path.join(os.readlink(b"/proc/self/fd/%d" % fd), name)
    finally:
        os.close(fd)
