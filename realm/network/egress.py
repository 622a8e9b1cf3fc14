"""One sandbox's way out. Each name gets an address, and Realm listens at the allowed ones."""

import errno
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile

import trio

from realm.kernel import errors
from realm.kernel.errors import Code, RealmError
from realm.network import dns, relay, sandbox_network, tls
from realm.network.listeners import Listener, Listeners, listen
from realm.network.sandbox_network import SandboxNetwork
from realm.network.upstream import LOOPBACK, Upstream
from realm.policy import hosts
from realm.policy.hosts import LOCALHOST, STAND_INS, AllowList, Endpoint

HOST_UNREACHABLE = Code("HOST_UNREACHABLE", retryable=True)
PORT_IN_USE = Code("PORT_IN_USE")
MAX_NAMES = 1024
_NO_SUCH_NAMES = (".invalid", ".arpa")


def denial(target: Endpoint) -> RealmError:
    """A port of 0 is for a name that was only looked up."""
    fix = f"to allow it: realm allow {target.entry if target.port else target.host}"
    if preset := hosts.preset_with(Endpoint(target.host, target.port or 443)):
        fix += f" (or its preset: realm allow {preset})"
    reason = f"{target if target.port else target.host} is not on the allow-list"
    return RealmError(errors.EGRESS_DENIED, reason, fix)


def in_use(target: Endpoint) -> RealmError:
    reason = f"{target} cannot be reached: port {target.port} is in use in the sandbox"
    return RealmError(PORT_IN_USE, reason, "end the job that has it: see `realm ps`")


def _hosts_listening_ports() -> set[int]:
    ports = set()
    for name in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/net/{name}") as table:
            # The listening ones come first.
            rows = takewhile(lambda row: row[3] == "0A", map(str.split, islice(table, 1, None)))
            ports |= {int(row[1].rpartition(":")[2], 16) for row in rows}
    return ports


def _is_fixed(host: str) -> bool:
    """Whether it is reached with no look-up."""
    return host == LOCALHOST or hosts.is_address(host)


class Egress:
    def __init__(
        self,
        network: SandboxNetwork,
        listeners: Listeners,
        upstream: Upstream,
        report: Callable[[RealmError], None],
        reached: Callable[[Endpoint], None],
    ) -> None:
        self._reached = reached
        self._network = network
        self._listeners = listeners
        self._upstream = upstream
        self._report = report
        self.rules = AllowList()
        # Each name's address, least recently asked for first, and the reverse.
        self._addresses: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._issued = 0
        self._open: dict[Endpoint, Listener] = {}
        self._only_looked_up: set[str] = set()
        #: The ports of the sandbox's own loopback at which nothing listened.
        self._refused_here: set[int] = set()
        self._changing = trio.Lock()
        self._refusals = select.poll()
        self._sockets: tuple[socket.socket, ...] = ()

    async def start(self, tasks: trio.Nursery) -> None:
        self._sockets = queries, refusals = await self._network.set_up()
        self._refusals.register(refusals, select.POLLIN)
        tasks.start_soon(self._answer_all, queries)
        tasks.start_soon(self._hear_all, refusals)

    def close(self) -> None:
        self.rules = AllowList()
        for sock in self._sockets:
            relay.close(sock)
        while self._open:
            self._open.popitem()[1].close()

    async def apply(self, rules: AllowList) -> list[Endpoint]:
        """Cut off what is no longer allowed. Gives the endpoints whose port is in use."""
        async with self._changing:
            before, self.rules = self.rules, rules
            for target in list(self._open):
                reached = (
                    a for a in self._upstream.known(target.host) if not before.lacks(target, a)
                )
                barred = any(rules.lacks(target, address) for address in reached)
                if barred or target.port not in rules.ports(target.host):
                    self._open.pop(target).close()
            names = {*self._addresses, *(host for host, _ in rules.allowed if _is_fixed(host))}
            return [clash for host in names for clash in await self._listen_for(host)]

    async def _listen_for(self, host: str) -> list[Endpoint]:
        clashes = []
        for target in (Endpoint(host, port) for port in self.rules.ports(host)):
            if target in self._open:
                continue
            first, *more = LOOPBACK if host == LOCALHOST else [self._addresses.get(host, host)]
            try:
                sockets = [listen(await self._network.stream(first), first, target.port)]
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                clashes.append(target)
                self._report(in_use(target))
                continue
            for address in more:
                # The machine may have no IPv6.
                with suppress(OSError, RealmError):
                    sockets.append(
                        listen(await self._network.stream(address), address, target.port)
                    )
            self._open[target] = self._listeners.open(sockets, partial(self._serve, target))
            if target.port not in self.rules.ports(host):
                # The sandbox ended while this waited for a socket.
                self._open.pop(target).close()
        return clashes

    async def _serve(self, target: Endpoint, client: socket.socket) -> bool:
        try:
            server = await self._upstream.connect(target, self.rules)
        except OSError as error:
            reason = f"{target} is allowed, but cannot be reached: {error.strerror}"
            raise RealmError(
                HOST_UNREACHABLE, reason, "check the host, and any proxy or NO_PROXY of yours"
            ) from None
        self._reached(target)
        screen = None if _is_fixed(target.host) else partial(_screen, client, target)
        return await relay.join(client, server, screen)

    async def _answer_all(self, sock: socket.socket) -> None:
        with suppress(trio.ClosedResourceError):
            while sock.fileno() >= 0:
                await trio.lowlevel.wait_readable(sock)
                with suppress(OSError):
                    packet, sender = sock.recvfrom(512)
                    if query := dns.parse(packet):
                        sock.sendto(await self._answer(query), sender)

    async def _answer(self, query: dns.Query) -> bytes:
        name = query.name
        if not name or f".{name}".endswith(_NO_SUCH_NAMES):
            return dns.reply(query, exists=False)
        if not query.wants_address:
            return dns.reply(query)
        allowed = self.rules.ports(name)
        if (not allowed and f".{name}".endswith(f".{LOCALHOST}")) or name == LOCALHOST:
            return dns.reply(query, socket.inet_aton(LOOPBACK[0]))
        # Even a name that is not allowed gets one: only a connection tells which port it needs.
        async with self._changing:
            address = self._address_of(name)
            try:
                await self._listen_for(name)
            except RealmError as error:
                self._report(error)
                return dns.reply(query, exists=False)
        if not allowed:
            self._only_looked_up.add(name)
        return dns.reply(query, socket.inet_aton(address))

    def _address_of(self, name: str) -> str:
        if not (address := self._addresses.pop(name, None)):
            if len(self._addresses) >= MAX_NAMES:
                self._forget_one()
            while not address or address in self._names:
                self._issued += 1
                address = str(STAND_INS[self._issued % STAND_INS.num_addresses])
        self._addresses[name], self._names[address] = address, name
        return address

    def _forget_one(self) -> None:
        busy = {target.host for target, listener in self._open.items() if listener.connections}
        name = next(
            (one for one in self._addresses if one not in busy), next(iter(self._addresses))
        )
        del self._names[self._addresses.pop(name)]
        self._only_looked_up.discard(name)
        for target in [one for one in self._open if one.host == name]:
            self._open.pop(target).close()

    async def _hear_all(self, sock: socket.socket) -> None:
        with suppress(trio.ClosedResourceError):
            while sock.fileno() >= 0:
                await trio.lowlevel.wait_readable(sock)
                self._hear()

    def _hear(self) -> None:
        with suppress(OSError):
            for _ in range(256):
                address, port = sandbox_network.refused(self._sockets[1].recv(64))
                if address.startswith("127."):
                    self._refused_here.add(port)
                    continue
                target = Endpoint(self._names.get(address, address), port)
                self._only_looked_up.discard(target.host)
                if port not in self.rules.ports(target.host):
                    self._report(denial(target))

    def flush(self, ours: set[int]) -> None:
        """Report all that has been refused so far. Call it when a command ends.

        `ours` are the host's ports that lead into the sandbox.
        """
        if self._refusals.poll(0):
            self._hear()
        refused, self._refused_here = self._refused_here, set()
        for port in sorted(refused and refused & _hosts_listening_ports() - ours):
            reason = f"nothing listened on port {port} in the sandbox, and yours is not allowed"
            fix = f"to reach the server on this machine: realm allow {LOCALHOST}:{port}"
            self._report(RealmError(errors.EGRESS_DENIED, reason, fix))
        while self._only_looked_up:
            if not self.rules.ports(name := self._only_looked_up.pop()):
                self._report(denial(Endpoint(name, 0)))


async def _screen(client: socket.socket, target: Endpoint) -> bytes:
    """One address may serve many sites, and TLS's server name chooses among them."""
    data = b""
    while more := await relay.receive(client, tls.MAX_BYTES):
        try:
            others = set(tls.server_names(data := data + more)) - {target.host}
        except tls.Incomplete:
            continue
        except tls.Malformed:
            reason = f"a connection to {target} began with a malformed TLS hello"
            raise RealmError(errors.EGRESS_DENIED, reason, "use a client that speaks TLS") from None
        if others:
            named = other if hosts.NAME.fullmatch(other := others.pop()) else "another server"
            reason = f"a connection to {target} asked for {named} in its TLS hello"
            raise RealmError(
                errors.EGRESS_DENIED, reason, "allow that host, and connect to it by name"
            )
        return data
    return b""
