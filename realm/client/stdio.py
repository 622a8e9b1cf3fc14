"""Joins a command's pipes to this process's own files and pipes."""

import os
import select
import stat

from realm.client.running import Drain
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.streams import (
    CHUNK,
    LARGE_PIPE,
    Feed,
    Loop,
    resize_pipe,
    unread,
    wait_writable,
    write_all,
)
from realm.syscalls import memory_file
lazy from realm.guest.linux import call

_PAGE = 4096
# A command that has read this much is a reader, and gets the rest at full speed.
_POLITE_BYTES = 1 << 18
_COPY_BYTES = 4 << 20
_SPLICE_F_NONBLOCK = 2


def deliver(fd: int, data: bytes) -> None:
    try:
        write_all(fd, data)
    except ConnectionError:
        raise BrokenPipeError from None
    except OSError as error:
        code, fix = errors.OUT_OF_RESOURCES.get(
            error.errno or 0, (errors.OUTPUT_FAILED, "send the output somewhere else")
        )
        raise RealmError(code, f"cannot write the output: {error.strerror}", fix) from error


def is_null(found: os.stat_result) -> bool:
    return stat.S_ISCHR(found.st_mode) and found.st_rdev == os.makedev(1, 3)


class Output(Drain):
    def __init__(self, fd: int) -> None:
        super().__init__(lambda data: deliver(fd, data))
        self._fd = fd
        found = os.fstat(fd)
        # Not to a file: splice does not share a file's position safely with other writers.
        self._may_splice = hasattr(os, "splice") and (
            stat.S_ISFIFO(found.st_mode) or is_null(found)
        )

    def on_readable(self) -> None:
        if self._may_splice and self._size > CHUNK:
            try:
                wait_writable(self._fd)
                if os.splice(self.reader, self._fd, LARGE_PIPE):
                    return
            except BlockingIOError:
                return
            except OSError:
                self._may_splice = False
        self.move()


class FileCopy:
    """A copy of a small file on stdin, in which the command can seek as in the file itself."""

    def __init__(self, source: int, data: bytes) -> None:
        self._source = source
        self.fd = memory_file("stdin", data)
        os.lseek(self.fd, os.lseek(source, 0, os.SEEK_CUR), os.SEEK_SET)

    @classmethod
    def of(cls, source: int) -> FileCopy | None:
        size = os.fstat(source).st_size
        try:
            return cls(source, os.pread(source, size, 0)) if 0 < size <= _COPY_BYTES else None
        except OSError:
            return None

    def close(self) -> None:
        position = min(os.lseek(self.fd, 0, os.SEEK_CUR), os.fstat(self._source).st_size)
        os.lseek(self._source, position, os.SEEK_SET)
        os.close(self.fd)


class PoliteFeed(Feed):
    """Takes from a file or pipe only what the command reads.

    The rest belongs to the caller, as in `ls | while read f; do realm run -- wc "$f"; done`. So a
    page is copied without being consumed, and is consumed once the command has read it.
    """

    def __init__(self, loop: Loop, source: int, sink: int) -> None:
        self._is_pipe = stat.S_ISFIFO(os.fstat(source).st_mode)
        self._offered = 0
        self._taken = 0
        super().__init__(loop, source, sink)

    def read(self) -> None:
        if self._taken >= _POLITE_BYTES:
            super().read()
            return
        # A pipe of one page is writable exactly when it is empty.
        resize_pipe(self.sink, _PAGE)
        try:
            self._offered = self._copy()
        except BlockingIOError:
            return
        except OSError:
            self._offered = 0
        if self._offered:
            self.pause()
            self.loop.watch(self.sink, self._on_taken, select.POLLOUT)
        else:
            self.close()

    def _copy(self) -> int:
        assert self.source is not None
        if not self._is_pipe:
            position = os.lseek(self.source, 0, os.SEEK_CUR)
            return os.write(self.sink, os.pread(self.source, _PAGE, position))
        if not unread(self.source) and _at_end(self.source):
            return 0
        return call("tee", self.source, self.sink, _PAGE, _SPLICE_F_NONBLOCK)

    def _on_taken(self) -> None:
        if unread(self.sink):
            # Writable though not empty: nothing reads it any more.
            self.close()
            return
        self._consume()
        if self._taken >= _POLITE_BYTES:
            resize_pipe(self.sink, LARGE_PIPE)
        self.write()

    def _consume(self) -> None:
        assert self.source is not None
        if self._offered:
            taken, self._offered = self._offered - unread(self.sink), 0
            if self._is_pipe:
                taken = min(taken, unread(self.source))
            self._taken += len(os.read(self.source, taken))

    def close(self) -> None:
        self._consume()
        super().close()


def _at_end(pipe: int) -> bool:
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    return [events for _, events in poll.poll(0)] == [select.POLLHUP]
