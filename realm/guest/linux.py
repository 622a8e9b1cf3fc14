"""The Linux calls that Python's standard library lacks."""

from __future__ import annotations

import _signal
import ctypes
import os

PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_SET_SECCOMP = 22
PR_SET_CHILD_SUBREAPER = 36
SECCOMP_MODE_FILTER = 2
SECCOMP_SET_MODE_FILTER = 1
PATH_MAX = 4096

_libc = ctypes.CDLL(None, use_errno=True)
# For a C library that has no function for these: glibc before 2.36 or 2.27, and musl.
_NUMBERS = {
    "pidfd_send_signal": 424,
    "pidfd_open": 434,
    "renameat2": {"x86_64": 316, "aarch64": 276, "ppc64le": 357, "s390x": 347}.get(
        os.uname().machine, -1
    ),
    "memfd_create": {"x86_64": 319, "aarch64": 279, "ppc64le": 360, "s390x": 350}.get(
        os.uname().machine, -1
    ),
}


def call(name: str, *args: object) -> int:
    """Call a C library function, raising OSError as `os` would."""
    if name in _NUMBERS and not hasattr(_libc, name):
        function, args = _libc.syscall, (_NUMBERS[name], *args)
    else:
        function = getattr(_libc, name)
    result: int = function(*[ctypes.c_long(a) if type(a) is int else a for a in args])
    if result < 0:
        raise OSError(number := ctypes.get_errno(), f"{name}: {os.strerror(number)}")
    return result


class _SockFprog(ctypes.Structure):
    _fields_ = (("len", ctypes.c_ushort), ("filter", ctypes.c_char_p))


def install_filter(bpf: bytes) -> None:
    call("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.byref(_SockFprog(len(bpf) // 8, bpf)))


def add_filter(seccomp_call: int, bpf: bytes, flags: int) -> int:
    """Like `install_filter`, with flags. No C library has this call, so it goes by its number."""
    program = ctypes.byref(_SockFprog(len(bpf) // 8, bpf))
    return call("syscall", seccomp_call, SECCOMP_SET_MODE_FILTER, flags, program)


# Made once, since `read_path` runs for each rename in a sandbox. The last two are struct iovec.
_path = ctypes.create_string_buffer(PATH_MAX)
_local = (ctypes.c_size_t * 2)(ctypes.addressof(_path), PATH_MAX)
_remote = (ctypes.c_size_t * 2)()
_ONE, _ZERO = ctypes.c_long(1), ctypes.c_long(0)


def read_path(pid: int, address: int) -> bytes:
    """The path at an address of another process. Empty if it cannot be read. Not for threads."""
    # Most are short, and the next page may not be there.
    for size in (min(256, PATH_MAX - address % PATH_MAX), PATH_MAX):
        _remote[0], _remote[1] = address, size
        count = _libc.process_vm_readv(pid, _local, _ONE, _remote, _ONE, _ZERO)
        if len(path := _path.value) < count:
            return path
    return b""


def stat_fields(pid: int | str) -> list[bytes]:
    """The fields of /proc/PID/stat from the third on."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return file.read().rpartition(b")")[2].split()


def rename_process(title: bytes) -> None:
    """Change the name and the command line, so that `pkill -f python` passes this process by."""
    call("prctl", PR_SET_NAME, title, 0, 0, 0)
    start, end = map(int, stat_fields("self")[45:47])
    if end > start:
        ctypes.memmove(start, title.ljust(end - start, b"\0"), end - start)


def child_alarm() -> int:
    """A descriptor that becomes readable when a child changes state. Other signals are blocked."""
    others = _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP, _signal.SIGCHLD}
    _signal.pthread_sigmask(_signal.SIG_SETMASK, others)
    for number in others:
        # An ignored signal would stay ignored in every command.
        _signal.signal(number, _signal.SIG_DFL)
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    _signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    return reader


def reap() -> tuple[list[tuple[int, int]], bool]:
    """The pid and wait status of each child that ended or stopped, and whether any is left."""
    changes = []
    try:
        while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            changes.append(change)
    except ChildProcessError:
        return changes, False
    return changes, True


def send_signal(pid: int, number: int) -> None:
    """Signal a process, or with a negative `pid` a group, that may be gone."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return
