"""Messages, with file descriptors, over a Unix stream socket.

Only for senders that the receiver trusts: client and daemon, and daemon to guest. It is on the
fast path, where `json` and `socket` would cost as much to import as Python takes to start.
"""

from __future__ import annotations

import _socket
import marshal
import os
import sys

from realm import __version__
from realm.kernel import errors
from realm.kernel.errors import RealmError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

MAX_MESSAGE = 16 << 20
#: The most that one file operation reads or writes.
MAX_FILE = 15 << 20
MAX_FDS = 8
_MARSHAL_VERSION = 4
_INT = 4
_ANCILLARY = _socket.CMSG_SPACE(MAX_FDS * _INT)

# Each side opens with these bytes and reads on only if they match. Their size and first word
# stay the same in every version; the number changes with the meaning of any message.
GREETING_SIZE = 64
GREETING = f"realm {__version__} (protocol 2)".encode().ljust(GREETING_SIZE)
# The answer of a daemon that met another version and, having no session, is making way for it.
RETIRING = b"realm retiring".ljust(GREETING_SIZE)
# A starting daemon prints this, then one message; Python itself may have printed before it.
BOOT_MARKER = b"\0realm boot\0"


def socket_address(folder_fd: int, name: str) -> str:
    """A short address for a socket in any folder: a real one holds only 107 bytes."""
    return f"/proc/self/fd/{folder_fd}/{name}"


def peer_of(sock: _socket.socket) -> tuple[int, int]:
    """The process id and user id at the other end."""
    pid, uid, _ = memoryview(sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)).cast("I")
    return pid, uid


def pack(message: object) -> bytes:
    body = marshal.dumps(message, _MARSHAL_VERSION)  # type: ignore[arg-type]
    if len(body) > MAX_MESSAGE:
        raise RealmError(
            errors.LIMIT_EXCEEDED,
            f"a request or reply is limited to {MAX_MESSAGE >> 20} MB",
            "pass large data through stdin or a file",
        )
    return len(body).to_bytes(_INT, "big") + body


def unpack(frame: bytes | bytearray) -> Any:
    return marshal.loads(frame[_INT:])


class Channel:
    """One end of a connection. On a non-blocking socket a call may be repeated after EAGAIN."""

    def __init__(self, sock: _socket.socket) -> None:
        self.socket = sock
        self._buffer = bytearray()
        self._fds: list[int] = []

    def send_some(self, data: bytes | memoryview, fds: Sequence[int] = ()) -> int:
        if not fds:
            return self.socket.send(data, _socket.MSG_NOSIGNAL)
        rights = b"".join([fd.to_bytes(_INT, sys.byteorder) for fd in fds])
        ancillary = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)]
        return self.socket.sendmsg([data], ancillary, _socket.MSG_NOSIGNAL)

    def send(self, message: object, fds: Sequence[int] = ()) -> None:
        data = pack(message)
        sent = self.send_some(data, fds)
        if sent < len(data):
            self.socket.sendall(memoryview(data)[sent:], _socket.MSG_NOSIGNAL)

    def fill(self) -> None:
        """Read once from the socket. Raises EOFError at its end."""
        data, ancillary, _, _ = self.socket.recvmsg(65536, _ANCILLARY, _socket.MSG_CMSG_CLOEXEC)
        for _, _, rights in ancillary:
            self._fds += memoryview(rights).cast("i")
        if not data:
            raise EOFError
        self._buffer += data

    def take(self) -> Any:
        """The next whole message that has been read, or None."""
        if len(self._buffer) < _INT:
            return None
        end = _INT + int.from_bytes(self._buffer[:_INT], "big")
        if end > _INT + MAX_MESSAGE:
            raise ValueError("message too large")
        if len(self._buffer) < end:
            return None
        message = unpack(self._buffer[:end])
        del self._buffer[:end]
        return message

    def receive(self) -> Any:
        while (message := self.take()) is None:
            self.fill()
        return message

    def take_fds(self) -> list[int]:
        """The descriptors that came with the messages so far. The caller closes them."""
        fds, self._fds = self._fds, []
        return fds

    def close(self) -> None:
        for fd in self.take_fds():
            os.close(fd)
        self.socket.close()
