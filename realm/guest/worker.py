"""A worker in the sandbox: runs one command at a time, and adopts all that it starts."""

from __future__ import annotations

import _signal
import errno
import os

from realm.guest import linux, protocol
from realm.streams import Loop, write_all
from realm.text import printable
from realm.wire import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from realm.guest.terminal import Terminal


class Worker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._loop = Loop()
        self._alarm = linux.child_alarm()
        self._null = os.open(os.devnull, os.O_RDWR)
        self._pid = 0
        self._lingering = False
        self._terminal: Terminal | None = None

    def serve(self) -> None:
        self._loop.watch(self._channel.socket.fileno(), self._on_message)
        self._loop.watch(self._alarm, self._on_child)
        while True:
            self._loop.turn()

    def _report(self, kind: int, value: int = 0) -> None:
        self._channel.socket.sendall(bytes((kind, value)))

    def _on_message(self) -> None:
        self._channel.fill()
        while message := self._channel.take():
            kind, *arguments = message
            if kind == protocol.SPAWN:
                self._spawn(*arguments)
            elif kind == protocol.ASK and self._pid:
                self._report(protocol.RUNNING)
            elif kind == protocol.SIGNAL and self._pid:
                linux.send_signal(-self._pid, *arguments)
            elif kind == protocol.RESIZE and self._terminal:
                self._terminal.resize(*arguments)

    def _spawn(
        self,
        argv: list[str],
        cwd: str,
        env: dict[str, str],
        umask: int,
        names: list[str],
        terminal: tuple[int, int, list[Any] | None] | None,
    ) -> None:
        fds = dict(zip(names, self._channel.take_fds(), strict=True))
        default = self._null
        if terminal:
            from realm.guest.terminal import Terminal

            # With the terminal as its stdin, the command has the keyboard from the start.
            on_raw = (lambda: self._report(protocol.RAW)) if "stdin" in fds else None
            self._terminal = Terminal(self._loop, fds.pop("keys"), fds.pop("screen"), on_raw)
            self._terminal.set_up(*terminal)
            default = self._terminal.slave
        stdio = [fds.get(name, default) for name in ("stdin", "stdout", "stderr")]
        os.umask(umask)
        try:
            os.chdir(cwd)
        except OSError as error:
            self._exited(_complain(stdio[2], f"cannot enter {cwd}: {error.strerror}", 125))
        else:
            try:
                launch = _fork_on_terminal if terminal else _posix_spawn
                self._pid = launch(argv, env, stdio, default)
            except OSError as error:
                self._exited(_explain(error, argv[0], stdio[2]))
        for fd in fds.values():
            os.close(fd)

    def _on_child(self) -> None:
        os.read(self._alarm, 4096)
        changes, any_left = linux.reap()
        for pid, status in changes:
            if pid != self._pid:
                continue
            if os.WIFSTOPPED(status):
                if self._terminal:
                    self._terminal.flush()
                    self._report(protocol.SUSPENDED)
            elif os.WIFSIGNALED(status):
                kind = protocol.KILLED if any_left else protocol.EXITED
                self._exited(128 + os.WTERMSIG(status), kind)
            else:
                kind = protocol.LINGERING if any_left else protocol.EXITED
                self._exited(os.WEXITSTATUS(status), kind)
        if self._lingering and not any_left:
            self._lingering = False
            self._exited(0, protocol.EMPTY)

    def _exited(self, status: int, kind: int = protocol.EXITED) -> None:
        self._pid = 0
        self._lingering = kind == protocol.LINGERING
        if self._terminal:
            self._terminal.flush()
        self._report(kind, status)


def _posix_spawn(argv: list[str], env: dict[str, str], stdio: list[int], _tty: int) -> int:
    actions = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(stdio)]
    return _start(
        lambda argv: os.posix_spawnp(
            argv[0], argv, env, file_actions=actions, setpgroup=0, setsigmask=()
        ),
        argv,
        env,
    )


def _fork_on_terminal(argv: list[str], env: dict[str, str], stdio: list[int], tty: int) -> int:
    # The command must own the terminal before it runs, which posix_spawn cannot arrange.
    if pid := os.fork():
        return pid
    status = 126
    try:
        os.setpgid(0, 0)
        os.tcsetpgrp(tty, os.getpid())
        for target, fd in enumerate(stdio):
            os.dup2(fd, target)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        _start(lambda argv: os.execvpe(argv[0], argv, env), argv, env)
    except OSError as error:
        status = _explain(error, argv[0], 2)
    finally:
        os._exit(status)


def _start(launch: Callable[[list[str]], int], argv: list[str], env: dict[str, str]) -> int:
    # The C library searches this process's PATH, not the one that it is given.
    os.putenv("PATH", env.get("PATH", os.defpath))
    try:
        return launch(argv)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script with no #! line: a shell runs those itself.
    return launch(["/bin/sh", "-c", 'exec "$0" "$@"', *argv])


def _explain(error: OSError, program: str, stderr: int) -> int:
    if error.errno not in (errno.ENOENT, errno.ENOTDIR):
        return _complain(stderr, f"{program}: {error.strerror}", 126)
    if "/" in program and os.path.exists(program):
        return _complain(stderr, f"{program}: its interpreter is not in the sandbox", 127)
    hint = ""
    if "=" in program.partition(" ")[0]:
        hint = "; set a variable with `realm run -e NAME=VALUE`"
    elif " " in program:
        hint = "; run a line of shell with `realm run -- sh -c '…'`"
    return _complain(stderr, f"{program}: command not found in the sandbox{hint}", 127)


def _complain(stderr: int, text: str, status: int) -> int:
    try:
        write_all(stderr, f"realm: {printable(text)[-1000:]}\n".encode())
    except OSError:
        return status
    return status


def serve(channel: Channel) -> None:
    linux.call("prctl", linux.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.setsid()
    Worker(channel).serve()
