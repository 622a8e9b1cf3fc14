"""Publishes a sandbox's ports on the host's loopback."""

import errno
import socket
from contextlib import suppress
from functools import partial

from realm.kernel.errors import RealmError
from realm.network import relay
from realm.network.egress import HOST_UNREACHABLE, PORT_IN_USE
from realm.network.listeners import Listener, Listeners, listen
from realm.network.sandbox_network import SandboxNetwork
from realm.network.upstream import LOOPBACK
from realm.protocol.results import Forward
from realm.settings.model import ports_of


class Forwards:
    """They outlast a sandbox that dies, so `network` is that of whichever one is up."""

    def __init__(self, listeners: Listeners) -> None:
        self._listeners = listeners
        self.network: SandboxNetwork | None = None
        self._open: dict[int, tuple[int, Listener]] = {}
        self._wanted: list[str] = []
        #: Why those that the settings name could not be opened.
        self.troubles: list[str] = []

    def use(self, wanted: list[str]) -> None:
        """Open those that the settings name, and close those that they no longer do."""
        if wanted != self._wanted and self.network:
            before, self._wanted, self.troubles = self._wanted, wanted, []
            for host_port, _ in map(ports_of, {*before} - {*wanted}):
                self.remove(host_port)
            for ports in map(ports_of, wanted):
                try:
                    self.add(*ports)
                except RealmError as error:
                    self.troubles.append(f"{error}; {error.fix}")

    def listed(self) -> list[Forward]:
        return [{"host_port": one, "port": port} for one, (port, _) in sorted(self._open.items())]

    def add(self, host_port: int, port: int) -> int:
        """With a `host_port` of 0, any free one. Gives the one that it took."""
        if self._open.get(host_port, (None,))[0] == port:
            return host_port
        sockets: list[socket.socket] = []
        for address, family in zip(LOOPBACK, (socket.AF_INET, socket.AF_INET6), strict=True):
            try:
                sockets.append(listen(socket.socket(family), address, host_port))
                host_port = sockets[0].getsockname()[1]
            except OSError as error:
                # The machine may have no IPv6. If another server is there, a browser would get it.
                if not sockets or error.errno == errno.EADDRINUSE:
                    for sock in sockets:
                        sock.close()
                    reason = f"cannot listen on the host's port {host_port}: {error.strerror}"
                    fix = f"choose another with `realm forward HOST_PORT:{port}`, or 0 for any"
                    raise RealmError(PORT_IN_USE, reason, fix) from None
        self._open[host_port] = port, self._listeners.open(sockets, partial(self._serve, port))
        return host_port

    def remove(self, host_port: int) -> bool:
        if found := self._open.pop(host_port, None):
            found[1].close()
        return found is not None

    def close(self) -> None:
        self._wanted, self.troubles = [], []
        for host_port in list(self._open):
            self.remove(host_port)

    async def _serve(self, port: int, client: socket.socket) -> bool:
        server, network = None, self.network
        for address in LOOPBACK:
            if network and not server:
                with suppress(OSError, RealmError):
                    server = await relay.connect(await network.stream(address), (address, port))
        if not server:
            reason = f"port {port} is forwarded, but nothing listens there in the sandbox"
            raise RealmError(HOST_UNREACHABLE, reason, "start the server with `realm run --detach`")
        return await relay.join(client, server, None)
