"""System calls that some builds of Python leave out, such as conda's and uv's.

Those are built against an old C library. On the fast path, so ctypes loads only if it is needed.
"""

import _signal
import errno
import os

from realm.streams import write_all
lazy from realm.guest.linux import call

_MFD_CLOEXEC = 1


def _call(name: str, *args: object) -> int:
    return call(name, *args)


def memory_file(name: str, data: bytes = b"") -> int:
    """Make a file in memory that holds `data`, and give a descriptor at its start."""
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create(name)
    else:
        fd = _call("memfd_create", os.fsencode(name), _MFD_CLOEXEC)
    try:
        write_all(fd, data)
        os.lseek(fd, 0, os.SEEK_SET)
    except BaseException:
        os.close(fd)
        raise
    return fd


def pidfd_open(pid: int) -> int:
    """Give a descriptor for a process. It becomes readable when the process ends."""
    return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else _call("pidfd_open", pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    if hasattr(_signal, "pidfd_send_signal"):
        _signal.pidfd_send_signal(pidfd, number)
    else:
        _call("pidfd_send_signal", pidfd, int(number), None, 0)


def copy_range(source: int, target: int, offset: int, count: int) -> int:
    """Copy bytes within the kernel, by a reflink where the file system has those."""
    try:
        if hasattr(os, "copy_file_range"):
            return os.copy_file_range(source, target, count, offset)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
    return os.sendfile(target, source, offset, count)
