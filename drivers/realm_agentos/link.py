"""A connection to the runner, which carries frames of one kind byte, a length and a payload."""

import os
import stat
import struct
from enum import IntEnum
from pathlib import Path

import trio

from realm.kernel import errors
from realm.ports import RealmError

#: In the sandbox's home, the one writable folder that every driver shares with the host.
SOCKET = ".realm-agentos.sock"
MAX_FRAME = 1 << 20
_HEADER = struct.Struct(">BI")


class Kind(IntEnum):
    PING = 1
    START = 2
    STDIN = 3
    STDIN_END = 4
    SIGNAL = 5
    STDOUT = 6
    STDERR = 7
    EXIT = 8


class Link:
    def __init__(self, stream: trio.SocketStream) -> None:
        self.stream = stream
        self._buffer = bytearray()
        self._sending = trio.StrictFIFOLock()

    @classmethod
    async def open(cls, home: Path) -> Link:
        # A command could put a symlink to any of the host's sockets at this name.
        fd = os.open(home / SOCKET, os.O_PATH | os.O_NOFOLLOW)
        try:
            if not stat.S_ISSOCK(os.fstat(fd).st_mode):
                raise ConnectionRefusedError
            return cls(await trio.open_unix_socket(f"/proc/self/fd/{fd}"))
        finally:
            os.close(fd)

    async def send(self, kind: Kind, payload: bytes = b"") -> None:
        async with self._sending:
            await self.stream.send_all(_HEADER.pack(kind, len(payload)) + payload)

    async def _take(self, size: int) -> bytes:
        while len(self._buffer) < size:
            try:
                more = await self.stream.receive_some(1 << 18)
            except trio.BrokenResourceError, trio.ClosedResourceError:
                more = b""
            if not more:
                raise lost("ended")
            self._buffer += more
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken

    async def receive(self) -> tuple[int, bytes]:
        kind, size = _HEADER.unpack(await self._take(_HEADER.size))
        if size > MAX_FRAME:
            raise lost("broke the protocol")
        return kind, await self._take(size)


def lost(how: str) -> RealmError:
    return RealmError(
        errors.COMMAND_LOST,
        f"the agentOS runner {how}, and the command with it",
        "see what the command had done, then run it again: Realm restarts the runner",
    )
