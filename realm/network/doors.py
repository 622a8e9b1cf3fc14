"""Listening sockets whose connections are relayed, under one cap."""

import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import coded
from realm.network import relay

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 1024
#: Relays an accepted connection, and says whether that ended in good order.
Serve = Callable[[socket.socket], Awaitable[bool]]


def listen(sock: socket.socket, address: str, port: int) -> socket.socket:
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((address, port))
        sock.listen(MAX_CONNECTIONS)
    except BaseException:
        sock.close()
        raise
    return sock


class Door:
    def __init__(self, listeners: list[socket.socket]) -> None:
        self.listeners = listeners
        self.scope = trio.CancelScope()
        self.connections = 0

    def close(self) -> None:
        """Its connections end too."""
        self.scope.cancel()
        for sock in self.listeners:
            relay.close(sock)


class Doors:
    def __init__(self, tasks: trio.Nursery, report: Callable[[RealmError], None]) -> None:
        self._tasks = tasks
        self._report = report
        self._connections = 0

    def open(self, listeners: list[socket.socket], serve: Serve) -> Door:
        self._tasks.start_soon(self._attend, door := Door(listeners), serve)
        return door

    async def _attend(self, door: Door, serve: Serve) -> None:
        with door.scope:
            await trio.lowlevel.checkpoint()
            async with trio.open_nursery() as tasks:
                for listener in door.listeners:
                    tasks.start_soon(self._accept, door, listener, serve, tasks)

    async def _accept(
        self, door: Door, listener: socket.socket, serve: Serve, tasks: trio.Nursery
    ) -> None:
        with suppress(trio.ClosedResourceError):
            while listener.fileno() >= 0:
                await trio.lowlevel.wait_readable(listener)
                try:
                    client, _ = listener.accept()
                except OSError as error:
                    await trio.sleep(0.1 if error.errno in errors.OUT_OF_RESOURCES else 0)
                    continue
                if self._connections >= MAX_CONNECTIONS:
                    relay.close(client, reset=True)
                    reason = f"a sandbox has at most {MAX_CONNECTIONS} connections open at once"
                    self._report(RealmError(errors.LIMIT_EXCEEDED, reason, "close some first"))
                    continue
                self._connections += 1
                door.connections += 1
                tasks.start_soon(self._relay, door, client, serve)

    async def _relay(self, door: Door, client: socket.socket, serve: Serve) -> None:
        orderly = False
        try:
            client.setblocking(False)
            orderly = await serve(client)
        except* RealmError as refusals:
            self._report(coded(refusals, "relay a connection"))
        except* OSError as failures:
            log.debug("%s", failures)
        finally:
            self._connections -= 1
            door.connections -= 1
            relay.close(client, reset=not orderly)
