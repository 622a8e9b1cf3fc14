"""stdin and stdout for the protocol's library, without the thread that it takes for each line."""

import os
import stat
from collections.abc import AsyncIterator
from typing import Any

import trio


class _Pipes:
    def __init__(self) -> None:
        self._incoming, self._outgoing = (trio.lowlevel.FdStream(os.dup(fd)) for fd in (0, 1))
        # Whatever else gets printed must not end up in the protocol.
        os.dup2(2, 1)

    async def __aiter__(self) -> AsyncIterator[str]:
        pending = bytearray()
        async for data in self._incoming:
            pending += data
            if b"\n" in data:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        await self._outgoing.send_all(text.encode())

    async def flush(self) -> None:
        """Nothing is held back."""


def standard_streams() -> tuple[Any, Any]:
    """None and None, for the library's own, on a terminal or a file."""
    kinds = {stat.S_IFMT(os.fstat(fd).st_mode) for fd in (0, 1)}
    pipes = _Pipes() if kinds <= {stat.S_IFIFO, stat.S_IFSOCK} else None
    return pipes, pipes
