"""The daemon's main loop: accept connections, and stop when idle."""

import _socket
import logging
import os
import signal
import socket
from contextlib import suppress

import trio

from realm import __version__, folders
from realm.daemon import boot, connection
from realm.daemon.hangups import Hangups
from realm.daemon.logs import log_to
from realm.daemon.state import Daemon
from realm.folders import Folders
from realm.guest import linux
from realm.kernel.errors import RealmError
from realm.protocol.async_wire import AsyncChannel

log = logging.getLogger(__name__)

TICK_SECONDS = 5
IDLE_SECONDS = 300


def _adopt(listener: _socket.socket) -> socket.socket:
    sock = socket.socket(fileno=listener.detach())
    sock.setblocking(False)
    return sock


class Server:
    def __init__(self, where: Folders, lock: int, listener: _socket.socket) -> None:
        self._where = where
        self._lock = lock
        self._listener = _adopt(listener)
        self._socket_path = os.path.join(where.runtime, folders.SOCKET)
        self._hangups = Hangups()

    async def serve(self) -> None:
        async with trio.open_nursery() as tasks:
            daemon = Daemon(self._where, tasks)
            tasks.start_soon(self._hangups.watch)
            tasks.start_soon(_retire_on_signal, daemon)
            tasks.start_soon(daemon.cleanup.run)
            async with trio.open_nursery() as front:
                front.start_soon(self._accept, daemon, tasks)
                front.start_soon(self._tick, daemon)
                await daemon.retiring.wait()
                front.cancel_scope.cancel()
            self._listener.close()
            for failure in await daemon.workspaces.stop_all("the daemon stopped"):
                log.warning("%s", failure)
            tasks.cancel_scope.cancel()

    async def _accept(self, daemon: Daemon, tasks: trio.Nursery) -> None:
        while True:
            try:
                await trio.lowlevel.wait_readable(self._listener)
                sock, _ = self._listener.accept()
            except BlockingIOError, trio.ClosedResourceError:
                continue
            except OSError as error:
                log.warning("cannot accept a connection: %s", error)
                await trio.sleep(0.1)
                continue
            sock.setblocking(False)
            tasks.start_soon(connection.serve, daemon, AsyncChannel(sock), self._hangups)

    async def _tick(self, daemon: Daemon) -> None:
        while self._holds_lock() and daemon.idle_for() < IDLE_SECONDS:
            if not os.path.exists(self._socket_path):
                self._listen_again()
            _release_memory()
            await trio.sleep(TICK_SECONDS)
        daemon.retiring.set()

    def _holds_lock(self) -> bool:
        """False once the state folder is deleted: another daemon could then take its place."""
        with suppress(OSError):
            path = os.path.join(self._where.state, folders.LOCK)
            return os.path.samestat(os.fstat(self._lock), os.stat(path))
        return False

    def _listen_again(self) -> None:
        try:
            listener = _adopt(boot.listen(self._where))
        except RealmError as error:
            log.warning("%s", error)
            return
        trio.lowlevel.notify_closing(self._listener)
        self._listener.close()
        self._listener = listener


def _release_memory() -> None:
    """glibc keeps what a large checkpoint freed until it is asked. Other C libraries do not."""
    with suppress(AttributeError):
        linux.call("malloc_trim", 0)


async def _retire_on_signal(daemon: Daemon) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async for _ in signals:
            daemon.retiring.set()


def run(where: Folders, lock: int, listener: _socket.socket) -> None:
    log_to(os.path.join(where.state, folders.LOG))
    log.info("realm %s started as process %d", __version__, os.getpid())
    trio.run(Server(where, lock, listener).serve)
    log.info("stopped")
