"""Runs a command as if it were this process: the same streams, terminal and signals."""

import _signal
import os
import stat
lazy from collections.abc import Callable
lazy from typing import Any

from realm.client.connection import Caller, Connection
from realm.client.running import Drain, Running
from realm.client.stdio import FileCopy, Output, PoliteFeed, is_null
from realm.kernel.errors import RealmError
from realm.streams import Feed
lazy from realm.client.console import Console, GuardedFeed

_CTRL_C = b"\x03"
_ENDING = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM)
_FORWARDED = (*_ENDING, _signal.SIGUSR1, _signal.SIGUSR2)


class Interrupted(BaseException):
    """A signal came when there was no command to pass it to."""


def pass_on_interrupt(pid: int) -> None:
    """Die of SIGINT if a shell on this terminal is waiting: only then does it stop its script."""
    try:
        with open("/dev/tty", "rb", buffering=0) as tty:
            under_shell = os.tcgetpgrp(tty.fileno()) == os.getpgrp() and os.getsid(0) != os.getpid()
    except OSError:
        return
    if under_shell:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
        os.kill(pid, _signal.SIGINT)


class Attached:
    def __init__(self, caller: Caller, running: Running) -> None:
        self._caller = caller
        self._running = running
        self._tag = os.urandom(8).hex()
        self._feeds: list[Feed | FileCopy] = []
        self._console: Console | None = None
        self._keys: int | None = None
        self._keyboard: GuardedFeed | None = None
        self._interrupted = False

    def run(self, params: dict[str, Any]) -> dict[str, Any]:
        params["tag"] = self._tag
        ttys = [fd for fd in (1, 2, 0) if os.isatty(fd)]
        # Asked first, while Ctrl-C can still end a slow start.
        if ttys and not self._running.connection.call("up")["terminal"]:
            ttys = []
        # In a pipeline the keyboard may be meant for a pager at its end.
        piped = stat.S_ISFIFO(mode := os.fstat(1).st_mode) or stat.S_ISSOCK(mode)
        interactive = 0 in ttys and not piped
        try:
            if ttys:
                self._open_console(params, ttys, interactive)
            if not interactive:
                self._join_stdin()
            self._join_outputs([fd for fd in (1, 2) if fd not in ttys])
            for number in _FORWARDED:
                self._handle(number, self._forward)
            self._handle(_signal.SIGTSTP, self._on_stop_signal)
            self._running.start(params)
            outcome = self._running.finish()
        finally:
            for feed in self._feeds:
                feed.close()
            if self._console:
                self._console.release()
        if outcome["exit_code"] == 128 + _signal.SIGINT:
            if self._keyboard and _CTRL_C in self._keyboard.last_keys:
                # The whole job, as the terminal would have done had it not been raw.
                pass_on_interrupt(0)
            elif self._interrupted:
                pass_on_interrupt(os.getpid())
        return outcome

    def _join_stdin(self) -> None:
        found, loop = os.fstat(0), self._running.loop
        # Drivers that have no terminal also wait for the end of input, so they get none from one.
        if not self._console and (is_null(found) or os.isatty(0)):
            return
        if stat.S_ISREG(found.st_mode) and (copy := FileCopy.of(0)):
            self._running.lend("stdin", os.dup(copy.fd))
            self._feeds.append(copy)
            return
        sink = self._running.input("stdin")
        if (console := self._console) and console.fd == 0:
            self._feeds.append(GuardedFeed(loop, 0, sink, lambda: bool(console.line_modes())))
        elif stat.S_ISFIFO(found.st_mode) or (stat.S_ISREG(found.st_mode) and found.st_size):
            self._feeds.append(PoliteFeed(loop, 0, sink))
        else:
            self._feeds.append(Feed(loop, 0, sink))

    def _join_outputs(self, fds: list[int]) -> None:
        if len(fds) == 2 and os.path.sameopenfile(1, 2):
            # One pipe keeps the order of `2>&1`.
            self._running.output(Output(1), "stdout", "stderr")
        else:
            for fd in fds:
                self._running.output(Output(fd), "stdout" if fd == 1 else "stderr")

    def _open_console(self, params: dict[str, Any], ttys: list[int], interactive: bool) -> None:
        console = self._console = Console(min(ttys))
        params["terminal"] = (*console.size(), console.line_modes())
        self._running.output(Drain(lambda data: console.show(ttys[0], data)), "screen")
        self._keys = self._running.input("keys")
        self._running.events |= {"raw": self._take_keyboard, "suspended": self._on_suspended}
        self._handle(_signal.SIGWINCH, lambda _: self._resize())
        self._handle(_signal.SIGCONT, lambda _: console.take())
        if interactive:
            self._take_keyboard()

    def _take_keyboard(self) -> None:
        console, keys, self._keys = self._console, self._keys, None
        if console and keys is not None:
            console.wanted = True
            console.take()
            self._keyboard = GuardedFeed(self._running.loop, console.fd, keys, console.take)
            self._feeds.append(self._keyboard)

    def _handle(self, number: int, handler: Callable[[int], object]) -> None:
        # One that the caller ignores, as nohup does, stays ignored.
        if _signal.getsignal(number) != _signal.SIG_IGN:
            _signal.signal(number, lambda number, _: handler(number))

    def _aside(self, operation: str, **params: int) -> bool:
        """Reach the command over a second connection: the first one is waiting for its end."""
        try:
            with Connection(self._caller) as connection:
                return connection.open(start=False) and bool(
                    connection.call(operation, tag=self._tag, **params)["delivered"]
                )
        except RealmError:
            return False

    def _forward(self, number: int) -> None:
        self._interrupted = number == _signal.SIGINT
        if number in (_signal.SIGHUP, _signal.SIGTERM):
            self._running.keep_background = False
        if not self._aside("signal", number=number):
            raise Interrupted(number)

    def _resize(self) -> None:
        if self._console:
            rows, columns = self._console.size()
            self._aside("resize", rows=rows, columns=columns)

    def _on_stop_signal(self, number: int) -> None:
        self._aside("signal", number=number)
        if not (self._console and self._console.raw):
            self._suspend(os.getpid())

    def _on_suspended(self) -> None:
        if self._console and self._console.raw:
            self._running.flush()
            # The whole job, as Ctrl-Z would have done had the terminal not been raw.
            self._suspend(0)

    def _suspend(self, pid: int) -> None:
        if self._console:
            self._console.release()
        handler = _signal.signal(_signal.SIGTSTP, _signal.SIG_DFL)
        os.kill(pid, _signal.SIGTSTP)
        _signal.signal(_signal.SIGTSTP, handler)
        if self._console:
            self._console.take()
        self._resize()
        self._aside("signal", number=_signal.SIGCONT)


def run(caller: Caller, params: dict[str, Any]) -> dict[str, Any]:
    """Run to the end and give the daemon's account of it. Takes over this process's signals."""
    with Connection(caller) as connection, Running(connection) as running:
        return Attached(caller, running).run(params)
