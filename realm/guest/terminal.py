"""A command's terminal, made inside the sandbox so that the caller's own never goes in."""

from __future__ import annotations

import fcntl
import os
import termios

from realm.streams import CHUNK, Feed, Loop, write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_LINE_MODE = termios.ICANON | termios.ECHO
# More than a terminal holds, so a flush gets all old output yet ends under a flood.
_FLUSH_BYTES = 1 << 18
_MODE_POLL_SECONDS = 0.25
_PROBE_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


class Terminal:
    def __init__(
        self, loop: Loop, keys: int, screen: int, on_raw: Callable[[], None] | None
    ) -> None:
        """`on_raw` is called once, when the command wants the keyboard."""
        self._loop = loop
        self._screen = screen
        self._on_raw = on_raw
        self._master, self.slave = os.openpty()
        fcntl.ioctl(self.slave, termios.TIOCSCTTY, 0)
        Feed(loop, keys, os.dup(self._master))
        loop.watch(self._master, self._show)
        loop.later(_MODE_POLL_SECONDS, self._poll_mode)

    def set_up(self, rows: int, columns: int, modes: list[Any] | None) -> None:
        if modes:
            termios.tcsetattr(self.slave, termios.TCSANOW, modes)
        self.resize(rows, columns)

    def resize(self, rows: int, columns: int) -> None:
        termios.tcsetwinsize(self._master, (rows, columns))

    def _check_mode(self) -> None:
        if self._on_raw and termios.tcgetattr(self.slave)[3] & _LINE_MODE != _LINE_MODE:
            self._on_raw()
            self._on_raw = None

    def _poll_mode(self) -> None:
        # Linux does not signal a change of mode, and a program may make one after its last output.
        self._check_mode()
        if self._on_raw and self._has_reader():
            self._on_raw()
            self._on_raw = None
        if self._on_raw:
            self._loop.later(_MODE_POLL_SECONDS, self._poll_mode)

    def _has_reader(self) -> bool:
        """Whether a process waits for a line. It holds a lock that makes an empty read fail."""
        try:
            pid = os.fork()
        except OSError:
            return False
        if pid == 0:
            try:
                # Job control would refuse the read within the terminal's own session.
                os.setsid()
                os.read(os.open(os.ttyname(self.slave), _PROBE_FLAGS), 0)
            except BlockingIOError:
                os._exit(1)
            finally:
                os._exit(0)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 1

    def _show(self) -> int:
        try:
            data = os.read(self._master, CHUNK)
            self._check_mode()
            write_all(self._screen, data)
        except OSError:
            return 0
        return len(data)

    def flush(self) -> None:
        left = _FLUSH_BYTES
        while left > 0 and (size := self._show()):
            left -= size
