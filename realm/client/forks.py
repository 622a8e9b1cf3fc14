"""Pipes and sockets that a forked child does not inherit. On the fast path.

A child that held a call's stdin would keep it from ending, and one that held its socket would keep
its command alive. In the child, each of these descriptors becomes a socket that has been hung up
on. Its number stays taken, so the objects that own it can close it as usual.
"""

import _socket
import _thread
import os

# Held across a fork, so that none comes between making a descriptor and noting it. Reentrant,
# since a signal handler may fork or make a call.
_lock = _thread.RLock()
# What each number stood for when it was made. It may have been closed and reused since.
_made: dict[int, tuple[int, int]] = {}


def pipe() -> tuple[int, int]:
    with _lock:
        reader, writer = os.pipe()
        _made[reader] = _made[writer] = _identity(reader)
    return reader, writer


def unix_socket() -> _socket.socket:
    with _lock:
        sock = _socket.socket(_socket.AF_UNIX)
        _made[sock.fileno()] = _identity(sock.fileno())
    return sock


def _identity(fd: int) -> tuple[int, int]:
    found = os.fstat(fd)
    return found.st_dev, found.st_ino


def _is_ours(fd: int) -> bool:
    try:
        return _identity(fd) == _made[fd]
    except OSError:
        return False


def _let_go() -> None:
    _lock.release()
    held = list(filter(_is_ours, _made))
    _made.clear()
    if not held:
        return
    # First, in case this process has no descriptor to spare.
    for fd in held:
        os.close(fd)
    near, far = _socket.socketpair()
    far.close()
    dead = near.detach()
    for fd in set(held) - {dead}:
        os.dup2(dead, fd, inheritable=False)
    if dead not in held:
        os.close(dead)


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_let_go)
