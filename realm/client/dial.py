"""Reaches the daemon of a state folder, starting or stopping it as needed."""

import _signal
import _socket
import os
import select
import sys
import time

from realm import folders, syscalls, wire
from realm.client import forks
from realm.folders import Folders
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.wire import Channel

PATIENCE = 20
_ATTEMPTS = 4
_LIBRARY = os.path.dirname(os.path.dirname(folders.__file__))
_DAEMON_VARIABLES = ("HOME", "REALM_HOME", "XDG_STATE_HOME")
# Not every Python's posix_spawn can start a session. So the process begins in a group of its own,
# out of Ctrl-C's reach, and forks, because a group's leader may not call setsid.
# Isolated Python does not see a `pip install --user`, so it is told where this Realm is.
_BOOT = """\
import os, site, sys
if os.fork(): os._exit(0)
os.setsid()
if sys.argv[1] not in sys.path and sys.argv[1].endswith("-packages"): site.addsitedir(sys.argv[1])
from realm.daemon.boot import main; main()"""


def _open(where: Folders) -> _socket.socket | None:
    """A socket to the daemon, or None if none listens."""
    sock = forks.unix_socket()
    sock.settimeout(None)
    try:
        folder = os.open(where.runtime, os.O_PATH)
        try:
            sock.connect(wire.socket_address(folder, folders.SOCKET))
        finally:
            os.close(folder)
    except OSError as error:
        sock.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return None
        raise errors.from_os_error(error, f"use the state folder {where.state}") from error
    if (uid := wire.peer_of(sock)[1]) != os.geteuid():
        sock.close()
        raise RealmError(
            errors.STATE_UNUSABLE,
            f"the daemon of {where.state} belongs to another user ({uid})",
            "set REALM_HOME to a folder of your own",
        )
    return sock


def _readable(fd: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def _greet(sock: _socket.socket) -> bool:
    """False if the daemon is on its way out."""
    try:
        sock.sendall(wire.GREETING, _socket.MSG_NOSIGNAL)
        if not _readable(sock.fileno(), PATIENCE):
            raise RealmError(
                errors.DAEMON_UNREACHABLE,
                f"the daemon (process {wire.peer_of(sock)[0]}) does not answer",
                "run `realm down --all`",
            )
        answer = sock.recv(wire.GREETING_SIZE, _socket.MSG_WAITALL)
    except ConnectionError:
        return False
    if answer in (wire.GREETING, wire.RETIRING, b""):
        return answer == wire.GREETING
    theirs, ours = (text.decode(errors="replace").strip() for text in (answer, wire.GREETING))
    raise RealmError(
        errors.VERSION_MISMATCH,
        f"the running daemon is {theirs} and has sessions, but this is {ours}",
        "run `realm down --all`, which ends those sessions",
    )


def find(where: Folders) -> Channel | None:
    """A channel to the daemon if one is running."""
    sock, greeted = _open(where), False
    try:
        greeted = sock is not None and _greet(sock)
    finally:
        if sock and not greeted:
            sock.close()
    return Channel(sock) if sock and greeted else None


def reach(where: Folders, env: dict[str, str]) -> Channel:
    """A channel to the daemon, which is started if none is running."""
    deadline, pause, deaths = time.monotonic() + PATIENCE, 0.0, 0
    while not (channel := find(where)):
        if time.monotonic() > deadline or deaths == _ATTEMPTS:
            log = os.path.join(where.state, folders.LOG)
            raise RealmError(
                errors.DAEMON_UNREACHABLE, "the daemon does not start", f"see the end of {log}"
            )
        time.sleep(pause)
        pause = min(pause * 2 + 0.01, 0.5)
        deaths += _start(env)
    return channel


def _start(env: dict[str, str]) -> bool:
    """Start a daemon. False if another one holds the lock."""
    reader, writer = forks.pipe()
    try:
        pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-I", "-X", "utf8", "-c", _BOOT, _LIBRARY, "realm-daemon"],
            {"PATH": os.defpath} | {name: env[name] for name in _DAEMON_VARIABLES if name in env},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, writer, 1),
                (os.POSIX_SPAWN_DUP2, writer, 2),
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            ],
            setpgroup=0,
            setsigmask=(),
            setsigdef=(_signal.SIGCHLD,),
        )
    except OSError as error:
        os.close(reader)
        raise errors.from_os_error(error, "start the daemon") from error
    finally:
        os.close(writer)
    with open(reader, "rb") as output:
        said = output.read()
    try:
        os.waitpid(pid, 0)
    except ChildProcessError:
        # This process ignores SIGCHLD, so Linux has reaped it.
        pid = 0
    _, marker, report = said.partition(wire.BOOT_MARKER)
    if not marker:
        last = said.decode(errors="replace").strip().rpartition("\n")[2]
        raise RealmError(
            errors.DAEMON_UNREACHABLE,
            f"the daemon does not start: {last or 'it was killed'}",
            "install Realm again, with pipx or into a virtual environment",
        )
    outcome = wire.unpack(report)
    if isinstance(outcome, dict):
        raise RealmError.from_dict(outcome)
    return bool(outcome)


def stop(where: Folders) -> bool:
    """End the daemon, of whatever version, and wait for it. False if none was running."""
    if not (sock := _open(where)):
        return False
    try:
        pidfd = syscalls.pidfd_open(wire.peer_of(sock)[0])
    except ProcessLookupError:
        return False
    finally:
        sock.close()
    try:
        for number in (_signal.SIGTERM, _signal.SIGKILL):
            syscalls.pidfd_send_signal(pidfd, number)
            if _readable(pidfd, PATIENCE):
                break
    except ProcessLookupError:
        return True
    finally:
        os.close(pidfd)
    return True
