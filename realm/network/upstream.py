"""Connects to an allowed host: at an address that the rules accept, or through the user's proxy."""

import base64
import re
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence

import trio

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.network import relay
from realm.network.proxies import Proxies, Proxy
from realm.policy.hosts import LOCALHOST, AllowList, Endpoint, is_address, kind_of

Resolver = Callable[[str], Awaitable[Sequence[str]]]
LOOPBACK = ("127.0.0.1", "::1")
_KEPT_SECONDS = 30
_KEPT_NAMES = 1024
_ATTEMPT_SECONDS, _PROXY_SECONDS = 3, 30


async def system_resolver(name: str) -> list[str]:
    found = await trio.socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    # IPv4 first: where IPv6 is half set up, an attempt hangs.
    return sorted(dict.fromkeys(str(one[4][0]) for one in found), key=lambda one: ":" in one)


class Upstream:
    def __init__(self, resolver: Resolver = system_resolver) -> None:
        self._resolver = resolver
        self._kept: dict[str, tuple[float, Sequence[str]]] = {}
        #: Addresses that the settings give in place of a look-up.
        self.pinned: Mapping[str, str] = {}
        self.proxies: Proxies | None = None

    async def connect(self, target: Endpoint, rules: AllowList) -> socket.socket:
        """Raises OSError if it cannot be reached."""
        proxy = self.proxies and target.host not in self.pinned and self.proxies.route(target)
        if proxy:
            return await self._tunnel(proxy, target)
        addresses = await self._addresses(target.host)
        if not (permitted := [one for one in addresses if not rules.lacks(target, one)]):
            first = addresses[0]
            reason = f"{target} leads to the {kind_of(first)} address {first}"
            fix = f"if you mean that: realm allow {rules.lacks(target, first)}"
            raise RealmError(errors.EGRESS_DENIED, reason, fix)
        return await _first_to_answer(permitted, target.port)

    def known(self, host: str) -> Sequence[str]:
        """Where a host led when it was last connected to."""
        if host == LOCALHOST:
            return LOOPBACK
        return [self.pinned[host]] if host in self.pinned else self._kept.get(host, (0, ()))[1]

    async def _addresses(self, host: str) -> Sequence[str]:
        if host == LOCALHOST or host in self.pinned:
            return self.known(host)
        until, addresses = self._kept.get(host, (0, ()))
        if trio.current_time() >= until:
            addresses = [host] if is_address(host) else await self._resolver(host)
            if len(self._kept) >= _KEPT_NAMES:
                self._kept.clear()
            self._kept[host] = trio.current_time() + _KEPT_SECONDS, addresses
        return addresses

    async def _tunnel(self, proxy: Proxy, target: Endpoint) -> socket.socket:
        if proxy.scheme != "http":
            raise OSError(0, "your proxy is not of the form http://HOST:PORT")
        lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
        if proxy.login:
            lines.append(f"Proxy-Authorization: Basic {base64.b64encode(proxy.login).decode()}")
        try:
            sock = await _first_to_answer(await self._addresses(proxy.host), proxy.port)
        except OSError as error:
            raise OSError(0, f"your proxy does not answer: {error.strerror}") from None
        try:
            answer = b""
            with trio.move_on_after(_PROXY_SECONDS):
                await relay.send_all(sock, "\r\n".join([*lines, "", ""]).encode())
                # Byte by byte: what follows the answer is the server's.
                while not answer.endswith(b"\r\n\r\n") and len(answer) < 1 << 14:
                    if not (byte := await relay.receive(sock, 1)):
                        break
                    answer += byte
            status = re.match(rb"HTTP/1\.\d (\d{3})", answer)
            if not status or status[1][:1] != b"2" or not answer.endswith(b"\r\n\r\n"):
                raise OSError(0, f"your proxy answered {status[1].decode() if status else 'badly'}")
        except BaseException:
            sock.close()
            raise
        return sock


async def _first_to_answer(addresses: Sequence[str], port: int) -> socket.socket:
    def new(address: str) -> socket.socket:
        return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)

    failure = None
    for address in addresses[:8]:
        try:
            limit = () if address == addresses[:8][-1] else (_ATTEMPT_SECONDS,)
            return await relay.connect(new(address), (address, port), *limit)
        except OSError as error:
            failure = failure or error
    assert failure
    raise failure
