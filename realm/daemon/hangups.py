"""Cancels a connection's work when its client goes away.

One task watches every socket. A watcher task for each request would cost more than a command does.
"""

import select
from collections.abc import Iterator
from contextlib import contextmanager

import trio


class Hangups:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._scopes: dict[int, trio.CancelScope] = {}

    async def watch(self) -> None:
        with self._epoll:
            while True:
                await trio.lowlevel.wait_readable(self._epoll)
                for fd, _ in self._epoll.poll(0):
                    self._scopes[fd].cancel()

    @contextmanager
    def until_gone(self, fd: int) -> Iterator[None]:
        with trio.CancelScope() as scope:
            self._epoll.register(fd, select.EPOLLRDHUP | select.EPOLLONESHOT)
            self._scopes[fd] = scope
            try:
                yield
            finally:
                del self._scopes[fd]
                if not self._epoll.closed:
                    self._epoll.unregister(fd)
