"""Joins two sockets. Bytes stay in the kernel until they are taken, so memory is flat."""

import errno
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from trio.lowlevel import wait_readable, wait_writable

# All relays share it: none waits while its bytes are in it.
_BUFFER = memoryview(bytearray(1 << 18))
_CONNECT_SECONDS = 30


def close(sock: socket.socket, *, reset: bool = False) -> None:
    """A `reset` tells the other end that what it got may not be all."""
    if sock.fileno() >= 0:
        if reset:
            with suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        trio.lowlevel.notify_closing(sock)
        sock.close()


async def connect(
    sock: socket.socket, address: tuple[str, int], seconds: float = _CONNECT_SECONDS
) -> socket.socket:
    """Gives `sock` connected, or closes it."""
    try:
        sock.setblocking(False)
        with trio.move_on_after(seconds):
            with suppress(BlockingIOError):
                sock.connect(address)
            await wait_writable(sock)
            if number := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(number, os.strerror(number))
            return sock
        raise TimeoutError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT))
    except BaseException:
        sock.close()
        raise


async def receive(sock: socket.socket, most: int) -> bytes:
    while True:
        try:
            return sock.recv(most)
        except BlockingIOError:
            await wait_readable(sock)


async def send_all(sock: socket.socket, data: bytes) -> None:
    while data:
        try:
            data = data[sock.send(data, socket.MSG_NOSIGNAL) :]
        except BlockingIOError:
            await wait_writable(sock)


async def _pump(source: socket.socket, sink: socket.socket) -> None:
    while True:
        await wait_readable(source)
        try:
            size = source.recv_into(_BUFFER, 0, socket.MSG_PEEK)
        except BlockingIOError:
            continue
        if not size:
            sink.shutdown(socket.SHUT_WR)
            return
        try:
            sent = sink.send(_BUFFER[:size], socket.MSG_NOSIGNAL)
            source.recv_into(_BUFFER, sent, socket.MSG_TRUNC)
        except BlockingIOError:
            sent = 0
        if sent < size:
            await wait_writable(sink)


async def join(
    client: socket.socket, server: socket.socket, screen: Callable[[], Awaitable[bytes]] | None
) -> bool:
    """Relay until both have finished, close `server`, and say whether all went in good order.

    `screen` takes the client's first bytes. The server may speak meanwhile, as ssh's does.
    """
    orderly = True

    async def upward() -> None:
        nonlocal orderly
        try:
            if screen:
                await send_all(server, await screen())
            await _pump(client, server)
        except OSError:
            # What the server said before it hung up, such as an error, is still worth having.
            orderly, both.cancel_scope.deadline = False, trio.current_time() + 1

    try:
        for sock in (client, server):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        async with trio.open_nursery() as both:
            both.start_soon(upward)
            try:
                await _pump(server, client)
            except OSError:
                orderly = False
                both.cancel_scope.cancel()
    except BaseException:
        orderly = False
        raise
    finally:
        close(server, reset=not orderly)
    return orderly
