"""The caller's terminal while a command runs: who may read it, and when it is raw."""

import os
import termios
lazy import tty
lazy from collections.abc import Callable
lazy from typing import Any

from realm.client.stdio import deliver
from realm.streams import Feed, Loop

_LOCAL_MODES = 3
_RETRY_SECONDS = 0.1


class GuardedFeed(Feed):
    """Reads a terminal only while `may_read`: at other times the keys are another program's."""

    def __init__(self, loop: Loop, tty: int, sink: int, may_read: Callable[[], bool]) -> None:
        self._may_read = may_read
        self.last_keys = b""
        super().__init__(loop, tty, sink)

    def read(self) -> None:
        if self._may_read():
            super().read()
        else:
            self.pause()
            self.loop.later(_RETRY_SECONDS, self.listen)

    def write(self) -> None:
        self.last_keys = bytes(self.pending) or self.last_keys
        super().write()


class Console:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        #: Whether the command should get every keystroke.
        self.wanted = False
        self._saved: list[Any] | None = None

    @property
    def raw(self) -> bool:
        return self._saved is not None

    def in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self.fd) == os.getpgrp()
        except OSError:
            # Not the controlling terminal, so job control does not apply to it.
            return True

    def line_modes(self) -> list[Any] | None:
        """The terminal's modes, unless a pager or the shell's line editor has it just now."""
        try:
            modes = termios.tcgetattr(self.fd)
        except termios.error:
            return None
        return modes if self.in_foreground() and modes[_LOCAL_MODES] & termios.ICANON else None

    def size(self) -> tuple[int, int]:
        try:
            return termios.tcgetwinsize(self.fd)
        except termios.error:
            return 0, 0

    def take(self) -> bool:
        """Go raw, if that is wanted and this job is in the foreground."""
        if self.wanted and not self.raw and self.in_foreground():
            try:
                self._saved = termios.tcgetattr(self.fd)
                tty.setraw(self.fd, termios.TCSADRAIN)
            except termios.error:
                self._saved = None
        return self.raw

    def release(self) -> None:
        saved, self._saved = self._saved, None
        try:
            if saved:
                termios.tcsetattr(self.fd, termios.TCSADRAIN, saved)
        except termios.error:
            # The terminal has hung up.
            return

    def show(self, fd: int, data: bytes) -> None:
        # The sandbox's terminal has added carriage returns; one that is not raw adds its own.
        deliver(fd, data if self.raw else data.replace(b"\r\n", b"\n"))
