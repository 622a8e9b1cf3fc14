"""Listening sockets whose connections are relayed, under one cap."""

import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import to_realm_error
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


class Listener:
    def __init__(self, sockets: list[socket.socket]) -> None:
        self.sockets = sockets
        self.scope = trio.CancelScope()
        self.connections = 0

    def close(self) -> None:
        """Its connections end too."""
        self.scope.cancel()
        for sock in self.sockets:
            relay.close(sock)


class Listeners:
    def __init__(self, tasks: trio.Nursery, report: Callable[[RealmError], None]) -> None:
        self._tasks = tasks
        self._report = report
        self._connections = 0

    def open(self, sockets: list[socket.socket], serve: Serve) -> Listener:
        self._tasks.start_soon(self._attend, listener := Listener(sockets), serve)
        return listener

    async def _attend(self, listener: Listener, serve: Serve) -> None:
        with listener.scope:
            await trio.lowlevel.checkpoint()
            async with trio.open_nursery() as tasks:
                for sock in listener.sockets:
                    tasks.start_soon(self._accept, listener, sock, serve, tasks)

    async def _accept(
        self, listener: Listener, sock: socket.socket, serve: Serve, tasks: trio.Nursery
    ) -> None:
        with suppress(trio.ClosedResourceError):
            while sock.fileno() >= 0:
                await trio.lowlevel.wait_readable(sock)
                try:
                    client, _ = sock.accept()
                except OSError as error:
                    await trio.sleep(0.1 if error.errno in errors.OUT_OF_RESOURCES else 0)
                    continue
                if self._connections >= MAX_CONNECTIONS:
                    relay.close(client, reset=True)
                    reason = f"a sandbox has at most {MAX_CONNECTIONS} connections open at once"
                    self._report(RealmError(errors.LIMIT_EXCEEDED, reason, "close some first"))
                    continue
                self._connections += 1
                listener.connections += 1
                tasks.start_soon(self._relay, listener, client, serve)

    async def _relay(self, listener: Listener, client: socket.socket, serve: Serve) -> None:
        orderly = False
        try:
            client.setblocking(False)
            orderly = await serve(client)
        except* RealmError as refusals:
            self._report(to_realm_error(refusals, "relay a connection"))
        except* OSError as failures:
            log.debug("%s", failures)
        except* Exception as faults:
            self._report(to_realm_error(faults, "relay a connection", errors.INTERNAL_ERROR))
        finally:
            self._connections -= 1
            listener.connections -= 1
            relay.close(client, reset=not orderly)
