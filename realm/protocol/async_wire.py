"""The trio side of `realm.wire`."""

from collections.abc import Sequence
from typing import Any

import trio
from trio.lowlevel import wait_readable, wait_writable

from realm.wire import Channel, pack


class AsyncChannel(Channel):
    """A channel on a non-blocking socket. A send that fits does not yield, to save a wake-up."""

    #: Of the message that `areceive` gave last, in bytes.
    last_size = 0

    async def asend(self, message: object, fds: Sequence[int] = ()) -> None:
        data = memoryview(pack(message))
        while data:
            try:
                data, fds = data[self.send_some(data, fds) :], ()
            except BlockingIOError:
                await wait_writable(self.socket)

    async def areceive(self) -> Any:
        self.last_size = len(self._buffer)
        while (message := self.take()) is None:
            await wait_readable(self.socket)
            self.fill()
            self.last_size = len(self._buffer)
        return message

    async def read_exactly(self, size: int) -> bytes:
        """Read `size` plain bytes. Any descriptor sent with them is dropped by the kernel."""
        data = b""
        while len(data) < size:
            await wait_readable(self.socket)
            if not (more := self.socket.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    def close(self) -> None:
        if self.socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self.socket)
        super().close()
