"""Moves bytes between descriptors with back-pressure, for the client and the guest alike."""

from __future__ import annotations

import os
import select
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

CHUNK = 1 << 16
LARGE_PIPE = 1 << 20


class Loop:
    """Calls a function when its descriptor is ready. A small `selectors`, without the imports."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._calls: dict[int, Callable[[], object]] = {}
        self._later: list[tuple[float, Callable[[], object]]] = []

    def watch(self, fd: int, call: Callable[[], object], events: int = select.POLLIN) -> None:
        self._calls[fd] = call
        self._poll.register(fd, events)

    def forget(self, fd: int) -> None:
        if self._calls.pop(fd, None):
            self._poll.unregister(fd)

    def later(self, seconds: float, call: Callable[[], object]) -> None:
        self._later.append((time.monotonic() + seconds, call))
        self._later.sort(key=lambda entry: entry[0])

    def turn(self) -> None:
        timeout = max(0, self._later[0][0] - time.monotonic()) * 1000 if self._later else None
        for fd, _ in self._poll.poll(timeout):
            if call := self._calls.get(fd):
                call()
        while self._later and self._later[0][0] <= time.monotonic():
            self._later.pop(0)[1]()


def write_all(fd: int, data: bytes) -> None:
    """Write everything, even if another process made the descriptor non-blocking."""
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:
            wait_writable(fd)


def wait_writable(fd: int) -> None:
    poll = select.poll()
    poll.register(fd, select.POLLOUT)
    poll.poll()


def resize_pipe(fd: int, size: int) -> bool:
    import fcntl

    try:
        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, size)
    except OSError:
        return False
    return True


def unread(fd: int) -> int:
    """How many bytes are waiting in a pipe."""
    import fcntl
    import termios

    return memoryview(fcntl.ioctl(fd, termios.FIONREAD, bytes(4))).cast("i")[0]


class Feed:
    """Copies `source` to `sink`, which it owns. It reads only once the last read is written."""

    def __init__(self, loop: Loop, source: int | None, sink: int, first: bytes = b"") -> None:
        self.loop = loop
        self.source = source
        self.sink = sink
        self.pending = memoryview(first)
        self.closed = False
        os.set_blocking(sink, False)
        self.write()

    def listen(self) -> None:
        if self.source is None:
            self.close()
        elif not self.closed:
            self.loop.watch(self.source, self.read)

    def pause(self) -> None:
        if self.source is not None:
            self.loop.forget(self.source)

    def read(self) -> None:
        assert self.source is not None
        try:
            data = os.read(self.source, CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self.pending = memoryview(data)
            self.write()
        else:
            self.close()

    def write(self) -> None:
        try:
            while self.pending:
                self.pending = self.pending[os.write(self.sink, self.pending) :]
        except BlockingIOError:
            self.pause()
            self.loop.watch(self.sink, self.write, select.POLLOUT)
        except OSError:
            self.close()
        else:
            self.loop.forget(self.sink)
            self.listen()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.pause()
            self.loop.forget(self.sink)
            os.close(self.sink)
