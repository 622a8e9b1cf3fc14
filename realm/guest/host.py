"""The host's end of the guest: a `Sandbox` for any driver that can hand over a Unix socket."""

import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakSet

import trio

from realm.guest import protocol
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.ports import Command, Exit, Process, Sandbox, SandboxSpec
from realm.protocol.async_wire import AsyncChannel
from realm.wire import pack

_IDLE_WORKERS = 8
_ENDS = protocol.EXITED, protocol.LINGERING, protocol.KILLED
_END_SECONDS = protocol.GRACE + 4


class GuestSandbox(Sandbox):
    def __init__(self, id: str, spec: SandboxSpec, control: socket.socket) -> None:
        self.id = id
        self.spec = spec
        control.setblocking(False)
        self._control = AsyncChannel(control)
        self._sending = trio.Lock()
        self._idle: list[AsyncChannel] = []
        self._reusable: WeakSet[AsyncChannel] = WeakSet()
        self._fate = "its first process exited"
        self._closed = False

    async def ready(self) -> bool:
        """Wait for the guest to start. False if it ended, or is not Realm's guest."""
        try:
            report = await self._control.read_exactly(protocol.REPORT_SIZE)
        except EOFError, OSError:
            return False
        return report[0] == protocol.READY

    async def wait(self) -> str:
        # After READY the guest has nothing to say here, so any byte is a fault.
        with suppress(EOFError, OSError, trio.ClosedResourceError):
            await self._control.read_exactly(1)
            self.abandon("its first process broke the protocol")
        return self._fate

    def abandon(self, fate: str) -> None:
        """Give up on the guest. It exits, `wait` returns, and the kernel removes the sandbox."""
        self._fate = fate
        with suppress(OSError):
            self._control.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._closed = True
        self._control.close()
        while self._idle:
            self._idle.pop().close()

    async def spawn(self, command: Command) -> Process:
        streams = {"stdin": command.stdin, "stdout": command.stdout, "stderr": command.stderr}
        shape = None
        if terminal := command.terminal:
            streams |= {"keys": terminal.keys, "screen": terminal.screen}
            shape = (terminal.rows, terminal.columns, terminal.modes)
        fds = {name: fd for name, fd in streams.items() if fd is not None}
        what = (command.argv, command.cwd, dict(command.env), command.umask, list(fds), shape)
        worker = None
        try:
            worker = self._idle.pop() if self._idle else await self._new_worker()
            await worker.asend((protocol.SPAWN, *what), list(fds.values()))
        except BaseException as error:
            if worker:
                worker.close()
            if self._closed or isinstance(error, ConnectionError):
                raise self.not_started() from error
            raise
        return _GuestProcess(self, worker, command)

    async def _new_worker(self) -> AsyncChannel:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self._reusable.add(worker := AsyncChannel(ours))
        with theirs:
            try:
                async with self._sending:
                    await self._control.asend(protocol.WORKER, [theirs.fileno()])
            except BaseException:
                ours.close()
                raise
        return worker

    async def tell(self, message: object, fds: Sequence[int] = ()) -> None:
        """Send the guest a message. One that is gone is dealt with by `wait`."""
        with suppress(OSError, trio.ClosedResourceError):
            async with self._sending:
                await self._control.asend(message, fds)

    async def end_largest(self, at_least: int) -> None:
        await self.tell((protocol.CULL, at_least))

    def retire_workers(self) -> None:
        """Give later commands to new workers."""
        self._reusable.clear()
        while self._idle:
            self._idle.pop().close()

    def not_started(self) -> RealmError:
        # Whatever killed this idle worker most likely killed the others.
        while self._idle:
            self._idle.pop().close()
        return RealmError(
            errors.COMMAND_NOT_STARTED,
            "the sandbox could not take the command, and it did not run",
            "try again; if it is out of processes, end some with `realm kill` or `realm down`",
        )

    def release(self, worker: AsyncChannel, reusable: bool) -> None:
        has_room = not self._closed and len(self._idle) < _IDLE_WORKERS
        if reusable and has_room and worker in self._reusable:
            self._idle.append(worker)
        else:
            worker.close()


class _GuestProcess(Process):
    def __init__(self, sandbox: GuestSandbox, worker: AsyncChannel, command: Command) -> None:
        self._sandbox = sandbox
        self._worker: AsyncChannel | None = worker
        self._terminal = command.terminal
        self._said_more = False
        self._early_end: tuple[int, int] | None = None
        self._exited = False
        self._empty = False

    async def _report(self, *expected: int) -> tuple[int, int]:
        assert self._worker
        while True:
            try:
                kind, value = await self._worker.read_exactly(protocol.REPORT_SIZE)
            except (EOFError, OSError) as error:
                # A reset means that the worker died with a message unread.
                if isinstance(error, ConnectionResetError) and not self._said_more:
                    raise self._sandbox.not_started() from error
                raise _lost("was killed") from error
            self._said_more = True
            if kind in expected:
                self._empty = kind in (protocol.EXITED, protocol.EMPTY)
                return kind, value
            if not self._terminal or kind not in (protocol.SUSPENDED, protocol.RAW):
                raise _lost("broke the protocol")
            self._terminal.notify("suspended" if kind == protocol.SUSPENDED else "raw")

    async def launched(self) -> bool:
        self._tell(protocol.ASK)
        if (report := await self._report(protocol.RUNNING, *_ENDS))[0] in _ENDS:
            self._early_end = report
        return not self._early_end

    async def wait(self) -> Exit:
        kind, status = self._early_end or await self._report(*_ENDS)
        self._exited = True
        return Exit(status, lingering=kind == protocol.LINGERING)

    async def wait_for_all(self) -> None:
        await self._report(protocol.EMPTY)

    def signal(self, number: int) -> None:
        self._tell(protocol.SIGNAL, int(number))

    def resize(self, rows: int, columns: int) -> None:
        self._tell(protocol.RESIZE, rows, columns)

    def _tell(self, *message: object) -> None:
        if self._worker and not self._empty:
            self._said_more = True
            # A worker that is gone or not reading is dealt with by `wait` and `end`.
            with suppress(OSError):
                self._worker.send_some(pack(message))

    async def end(self) -> None:
        if (worker := self._worker) is None:
            return
        try:
            if self._terminal and not self._exited:
                # While its terminal is still there, so that it can restore the screen.
                self.signal(signal.SIGTERM)
                with trio.move_on_after(protocol.GRACE), suppress(RealmError):
                    await self.wait()
            if not self._empty:
                await self._hang_up(worker)
        finally:
            self._worker = None
            self._sandbox.release(worker, reusable=self._empty and not self._terminal)

    async def _hang_up(self, worker: AsyncChannel) -> None:
        with trio.move_on_after(_END_SECONDS) as patience, suppress(EOFError, OSError):
            worker.socket.shutdown(socket.SHUT_WR)
            while True:
                await worker.read_exactly(4096)
        if patience.cancelled_caught:
            self._sandbox.abandon("it did not end a command when told to")


def _lost(how: str) -> RealmError:
    return RealmError(
        errors.COMMAND_LOST,
        f"Realm's process that ran the command in the sandbox {how}, so the command was ended",
        "run it again, and keep it from killing processes that it did not start",
    )
