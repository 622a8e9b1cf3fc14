"""The client's side of one command: its pipes, and the wait for its end.

The client makes the pipes and lends their far ends to the sandbox. Output thus never passes
through the daemon, and the caller's own descriptors never enter the sandbox.
"""

import os
import time
lazy from collections.abc import Callable, Mapping, Sequence
lazy from typing import Any

from realm.client import forks
from realm.client.connection import Connection, portable
from realm.kernel.errors import RealmError
from realm.streams import CHUNK, LARGE_PIPE, Loop, resize_pipe
lazy from realm.protocol.messages import CommandEvent

# How long the processes that a command leaves behind get to finish their output, as `tee` would.
_STRAGGLER_SECONDS = 0.05
_TAIL_BYTES = 4096


def parameters(
    argv: Sequence[str], cwd: str, env: Mapping[str, str] | None, timeout: float | None
) -> dict[str, Any]:
    variables = {portable(name): portable(value) for name, value in env.items()} if env else None
    argv = list(map(portable, argv))
    return {"argv": argv, "cwd": portable(cwd), "env": variables, "timeout": timeout}


class Drain:
    """Empties a pipe into `write`. If that raises BrokenPipeError, so will the command's writes."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self.reader = -1
        self._size = CHUNK
        #: The last that has come through.
        self.tail = b""

    def attach(self, loop: Loop, reader: int) -> None:
        self._loop, self.reader = loop, reader
        os.set_blocking(reader, False)
        loop.watch(reader, self.on_readable)

    def on_readable(self) -> None:
        self.move()

    def move(self) -> int:
        try:
            data = os.read(self.reader, self._size)
            if data:
                self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
                self._write(data)
        except BlockingIOError:
            return 0
        except BrokenPipeError:
            data = b""
        if not data:
            self.close()
        elif len(data) == CHUNK == self._size:
            # Only for commands that need it: each user may have just so much pipe buffer.
            resize_pipe(self.reader, LARGE_PIPE)
            self._size = LARGE_PIPE
        return len(data)

    def flush(self) -> None:
        """Move all that is in the pipe now, but do not chase a process that goes on writing."""
        left = LARGE_PIPE
        while self.reader >= 0 and left > 0 and (moved := self.move()):
            left -= moved

    def close(self) -> None:
        if self.reader >= 0:
            self._loop.forget(self.reader)
            os.close(self.reader)
            self.reader = -1


class Running:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.loop = Loop()
        #: What to do on each of the daemon's events.
        self.events: dict[CommandEvent, Callable[[], object]] = {"lingering": self._on_lingering}
        self.keep_background = True
        self._lent: dict[str, int] = {}
        self._drains: list[Drain] = []
        self._params: dict[str, Any] = {}
        self._outcome: dict[str, Any] | None = None

    def __enter__(self) -> Running:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_lent()
        for drain in self._drains:
            drain.close()

    def _close_lent(self) -> None:
        for fd in set(self._lent.values()):
            os.close(fd)
        self._lent.clear()

    def output(self, drain: Drain, *names: str) -> None:
        reader, writer = forks.pipe()
        self._lent.update(dict.fromkeys(names, writer))
        self._drains.append(drain)
        drain.attach(self.loop, reader)

    def lend(self, name: str, fd: int) -> None:
        self._lent[name] = fd

    def input(self, name: str) -> int:
        """The descriptor to write that stream to. The caller closes it."""
        self._lent[name], writer = forks.pipe()
        return writer

    def start(self, params: dict[str, Any]) -> None:
        params["streams"], self._params = list(self._lent), params
        self.connection.request("run", params, list(self._lent.values()))
        self._close_lent()
        self.loop.watch(self.connection.fileno(), self._on_message)

    def turn(self) -> dict[str, Any] | None:
        """Wait for something to happen. Gives the daemon's account once the command has ended."""
        try:
            self.loop.turn()
        except RealmError:
            self.flush()
            raise
        if self._outcome is not None:
            self.flush()
            if self._outcome["ending"] == "exited" and 0 < self._outcome["exit_code"] <= 128:
                self._outcome["notices"] += self._hints()
        return self._outcome

    def _hints(self) -> list[str]:
        params, said = self._params, b"\n".join(drain.tail for drain in self._drains)
        command = os.fsencode(" ".join(params["argv"])[:_TAIL_BYTES])
        if not (said.strip() or b"$" in command):
            return []
        details = {"command": command, "text": said, "cwd": params["cwd"]}
        details["given"] = list(params["env"] or ())
        try:
            return list(self.connection.call("explain", **details)["hints"])
        except RealmError:
            return []

    def finish(self) -> dict[str, Any]:
        while (outcome := self.turn()) is None:
            pass
        return outcome

    def flush(self) -> None:
        for drain in self._drains:
            drain.flush()

    def _on_message(self) -> None:
        for kind, body in self.connection.read():
            if kind == "ok":
                self._outcome = body
            elif body in self.events:
                self.events[body]()

    def _on_lingering(self) -> None:
        self.flush()
        deadline = time.monotonic() + _STRAGGLER_SECONDS
        self.loop.later(_STRAGGLER_SECONDS, lambda: None)
        while time.monotonic() < deadline and any(drain.reader >= 0 for drain in self._drains):
            self.loop.turn()
        readers = [drain.reader for drain in self._drains if drain.reader >= 0]
        self.connection.send((None, (self.keep_background, len(readers))), readers)
        if self.keep_background:
            for drain in self._drains:
                drain.close()
