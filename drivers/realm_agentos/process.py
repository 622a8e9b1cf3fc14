"""One command in the virtual machine: relays its streams between the lent pipes and the runner."""

import json
import os
import signal
import stat
from collections.abc import Mapping
from contextlib import suppress

import trio

from realm.ports import Command, Exit, Process, RealmError
from realm_agentos.link import Kind, Link, lost

# These describe the sandbox around the machine, which has programs and a home of its own.
_OUTER = frozenset({"PATH", "HOME", "SHELL", "USER", "LOGNAME", "PAGER", "GIT_CONFIG_SYSTEM"})


def start_frame(command: Command, outer: Mapping[str, str]) -> bytes:
    env = {k: v for k, v in command.env.items() if k not in _OUTER or v != outer.get(k)}
    described = {"argv": command.argv, "cwd": command.cwd, "env": env}
    return json.dumps(described | {"stdin": command.stdin is not None}).encode()


async def _write(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:
            await trio.lowlevel.wait_writable(fd)


class VmProcess(Process):
    def __init__(self, link: Link, command: Command) -> None:
        self._link = link
        self._stdin = command.stdin
        self._outputs = {Kind.STDOUT: command.stdout, Kind.STDERR: command.stderr}
        self._signals, self._pending = trio.open_memory_channel[int](8)
        self._exited = False
        for fd in filter(None, self._outputs.values()):
            os.set_blocking(fd, False)

    async def _feed(self, fd: int) -> None:
        is_file = stat.S_ISREG(os.fstat(fd).st_mode)
        with suppress(trio.BrokenResourceError):
            while True:
                if not is_file:
                    await trio.lowlevel.wait_readable(fd)
                if not (data := os.read(fd, 1 << 18)):
                    await self._link.send(Kind.STDIN_END)
                    return
                await self._link.send(Kind.STDIN, data)

    async def _forward_signals(self) -> None:
        with suppress(trio.BrokenResourceError):
            async for number in self._pending:
                await self._link.send(Kind.SIGNAL, bytes([number]))

    async def _relay(self) -> int:
        while True:
            kind, payload = await self._link.receive()
            if kind == Kind.EXIT and len(payload) == 1:
                self._exited = True
                return payload[0]
            if kind not in self._outputs:
                raise lost("broke the protocol")
            if (fd := self._outputs[Kind(kind)]) is not None:
                try:
                    await _write(fd, payload)
                except BrokenPipeError:
                    return 128 + signal.SIGPIPE

    async def wait(self) -> Exit:
        outcome: int | RealmError
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._forward_signals)
            if self._stdin is not None:
                tasks.start_soon(self._feed, self._stdin)
            try:
                outcome = await self._relay()
            except RealmError as error:
                outcome = error
            tasks.cancel_scope.cancel()
        if isinstance(outcome, RealmError):
            raise outcome
        return Exit(outcome)

    def signal(self, number: int) -> None:
        with suppress(trio.WouldBlock):
            self._signals.send_nowait(number)

    async def end(self) -> None:
        stream = self._link.stream
        if not self._exited:
            # The runner kills the command when this side ends, and then closes its own.
            with (
                trio.move_on_after(5),
                suppress(trio.BrokenResourceError, trio.ClosedResourceError),
            ):
                await stream.send_eof()
                while await stream.receive_some(1 << 20):
                    pass
        await stream.aclose()
