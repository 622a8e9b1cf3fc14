"""Gives `os` the system calls that conda's builds of Python lack, and that the release needs."""

import _signal
import os


def _syscall(number, *arguments):
    import ctypes

    if (result := ctypes.CDLL(None, use_errno=True).syscall(number, *arguments)) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


def _posix_spawn(*arguments, setsid=False, _spawn=os.posix_spawn, **options):
    return _spawn(*arguments, **options, **{"setpgroup": 0} if setsid else {})


if not hasattr(os, "memfd_create"):
    _MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}[os.uname().machine]
    os.memfd_create = lambda name: _syscall(_MEMFD_CREATE, name.encode(), 1)
    os.pidfd_open = lambda pid, flags=0: _syscall(434, pid, flags)
    _signal.pidfd_send_signal = lambda fd, number: _syscall(424, fd, int(number), None, 0)
    os.posix_spawn = _posix_spawn
