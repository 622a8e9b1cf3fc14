"""The daemon's own sockets in a sandbox's network, and that network's set-up.

Every IPv4 address is made local there. A connection to an allowed one meets a listener of Realm's.
Any other is refused by Linux itself, at once, and Realm hears of the refusal.
"""

import array
import os
import socket
import struct

from realm.ports import Wired

_SPARE = 8
_SO_ATTACH_FILTER = 26
# Classic BPF: a reset with sequence number 0, which answers a SYN.
_REFUSALS = [
    (0xB1, 0, 0, 0),  # The size of the IP header.
    (0x50, 0, 0, 13),  # TCP's flags.
    (0x15, 0, 3, 0x14),
    (0x40, 0, 0, 4),  # The sequence number.
    (0x15, 0, 1, 0),
    (0x06, 0, 0, 64),
    (0x06, 0, 0, 0),
]
RTM_NEWROUTE, RT_TABLE_LOCAL, RTPROT_BOOT, RT_SCOPE_HOST, RTN_LOCAL, RTA_OIF = 24, 255, 3, 254, 2, 4
NLM_F_REQUEST_ACK_CREATE = 0x405
_LOOPBACK_INDEX = 1


class SandboxNetwork:
    def __init__(self, sandbox: Wired) -> None:
        self._sandbox = sandbox
        self._spare: dict[int, list[socket.socket]] = {socket.AF_INET: [], socket.AF_INET6: []}

    async def set_up(self) -> tuple[socket.socket, socket.socket]:
        """Gives the socket for DNS queries, and the one that hears of refusals."""
        kinds = [
            (socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE),
            (socket.AF_INET, socket.SOCK_DGRAM, 0),
            (socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP),
        ]
        routes, queries, refusals = made = await self._sandbox.sockets(kinds)
        try:
            _make_all_local(routes)
            queries.bind(("0.0.0.0", 53))
            program = array.array("B", b"".join(struct.pack("HBBI", *one) for one in _REFUSALS))
            described = struct.pack("HP", len(_REFUSALS), program.buffer_info()[0])
            refusals.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, described)
        except BaseException:
            for sock in made:
                sock.close()
            raise
        routes.close()
        return queries, refusals

    async def stream(self, address: str) -> socket.socket:
        """A new TCP socket that suits `address`. A batch of them costs as much as one."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        while not self._spare[family]:
            batch = await self._sandbox.sockets([(family, socket.SOCK_STREAM, 0)] * _SPARE)
            self._spare[family] += batch
        return self._spare[family].pop()

    def close(self) -> None:
        for spare in self._spare.values():
            while spare:
                spare.pop().close()


def _make_all_local(routes: socket.socket) -> None:
    """`ip route add local default dev lo`."""
    kind = (RT_TABLE_LOCAL, RTPROT_BOOT, RT_SCOPE_HOST, RTN_LOCAL)
    body = struct.pack("8BIHHI", socket.AF_INET, 0, 0, 0, *kind, 0, 8, RTA_OIF, _LOOPBACK_INDEX)
    header = struct.pack("IHHII", 16 + len(body), RTM_NEWROUTE, NLM_F_REQUEST_ACK_CREATE, 1, 0)
    routes.send(header + body)
    if number := -struct.unpack_from("i", routes.recv(256), 16)[0]:
        raise OSError(number, os.strerror(number))


def refused(packet: bytes) -> tuple[str, int]:
    """The address and port that a packet from the refusals' socket came from."""
    start = (packet[0] & 0xF) * 4
    return socket.inet_ntoa(packet[12:16]), int.from_bytes(packet[start : start + 2])
