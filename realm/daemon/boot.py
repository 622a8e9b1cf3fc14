"""The daemon's first moments: detach, take the lock, listen, and only then import the rest.

The client that started it reads one report from stdout: True for "connect now", False if another
daemon holds the lock, or the coded error that stopped the start.
"""

import _socket
import fcntl
import gc
import os
import resource
import sys

from realm import folders, wire
from realm.folders import Folders
from realm.kernel import errors
from realm.kernel.errors import RealmError

_MAX_OPEN_FILES = 65536


def take_lock(where: Folders) -> int | None:
    """The state folder's lock, held until this process ends; None if another daemon has it."""
    path = os.path.join(where.state, folders.LOCK)
    try:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise errors.from_os_error(error, f"open {path}") from error
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd


def listen(where: Folders) -> _socket.socket:
    """Bind the control socket. Under the lock, whatever is at its path is stale."""
    folders.make_private(where.runtime)
    sock = _socket.socket(_socket.AF_UNIX)
    folder = os.open(where.runtime, os.O_PATH)
    try:
        address = wire.socket_address(folder, folders.SOCKET)
        if os.path.lexists(address):
            os.unlink(address)
        sock.bind(address)
        os.chmod(address, 0o600)
        sock.listen(4096)
    except OSError as error:
        sock.close()
        raise errors.from_os_error(error, f"listen in {where.runtime}") from error
    finally:
        os.close(folder)
    return sock


def _shed_limits() -> None:
    """Every later command would inherit the first caller's `ulimit`, `nice` and `taskset`."""
    for name in ("AS", "CPU", "DATA", "FSIZE", "NPROC", "NOFILE"):
        limit = getattr(resource, f"RLIMIT_{name}")
        _, hard = resource.getrlimit(limit)
        resource.setrlimit(limit, (min(hard, _MAX_OPEN_FILES) if name == "NOFILE" else hard, hard))
    try:
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
        os.setpriority(os.PRIO_PROCESS, 0, min(0, os.getpriority(os.PRIO_PROCESS, 0)))
    except OSError:
        # Only root may take back its priority.
        return


def main() -> None:
    # Collecting during imports finds no garbage and takes a fifth of the start-up time.
    gc.disable()
    for name in os.listdir("/proc/self/fd"):
        # The first caller's descriptors would otherwise stay open for as long as the daemon runs.
        if int(name) > 2:
            os.closerange(int(name), int(name) + 1)
    if os.fork():
        os._exit(0)
    os.chdir("/")
    os.umask(0o077)
    _shed_limits()
    try:
        where = Folders(dict(os.environ))
        folders.make_private(where.state)
        lock = take_lock(where)
        if lock is None:
            _report(False)
            return
        listener = listen(where)
        log = _open_log(os.path.join(where.state, folders.LOG))
    except RealmError as error:
        _report(error.as_dict())
        return
    _report(True)
    for fd in (1, 2):
        os.dup2(log, fd)
    os.close(log)

    # Realm's models use none, and the search for them reads every installed package.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    from realm.daemon import server

    gc.freeze()
    # A scan makes many objects and no cycles, and would spend a fifth of its time collecting.
    gc.set_threshold(20_000)
    gc.enable()
    server.run(where, lock, listener)
    sys.stderr.flush()
    os._exit(0)


def _report(outcome: object) -> None:
    try:
        os.write(1, wire.BOOT_MARKER + wire.pack(outcome))
    except BrokenPipeError:
        # That client is gone, but others may be waiting for this daemon.
        return


def _open_log(path: str) -> int:
    try:
        return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError as error:
        raise errors.from_os_error(error, f"open {path}") from error
