"""One command: an `openshell sandbox exec` that runs a script, which the status then replaces."""

import os
import re
import secrets
import select
import shlex
import signal
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import trio

from realm.kernel import errors
from realm.policy import inside
from realm.ports import Command, Exit, Process, RealmError
from realm_openshell import argv, marks
from realm_openshell.cli import Cli

#: A writable folder with the script of each running command.
COMMANDS = f"{inside.ROOT}/commands"

# The CLI exits 1 on its own errors, and 0 if its stream is cut. The wrapper always exits with this,
# so this status from the CLI proves that all the output arrived.
DELIVERED = 113
_POLL_SECONDS = 0.02
_LINGER_POLL_SECONDS = 0.5
_TERM_SECONDS, _KILL_SECONDS = 1, 5


class Owner(Protocol):
    """What a command needs of its sandbox."""

    cli: Cli
    version: argv.Version
    folder: Path
    running: set[Exec]

    def exec_argv(self, *workload: str) -> list[str]: ...

    async def destroy(self) -> None: ...


def script(command: Command) -> bytes:
    """The arguments are here too, because the gateway limits their number, size and encoding."""
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in command.env):
        reason = "the openshell driver takes only variables whose names a shell accepts"
        raise RealmError(errors.LIMIT_EXCEEDED, reason, "set the others with `env NAME=VALUE …`")
    lines = [
        f"umask {command.umask:o}",
        *(f"export {key}={shlex.quote(value)}" for key, value in command.env.items()),
        f"cd {shlex.quote(command.cwd)} && exec {shlex.join(command.argv)}",
    ]
    return os.fsencode("\n".join(lines))


def _wrapper(own_mark: int, command_mark: int) -> str:
    """Runs the script `$0`, and then writes the status there. The shell itself stays silent."""
    return (
        f"trap : HUP INT TERM; exec 3>&2 2>/dev/null; {marks.setter(own_mark)} || exit; "
        f'(exec 2>&3 3>&-; {marks.setter(command_mark)} && . "$0"); '
        f's=$?; [ -e "$0" ] && echo $s >"$0"; exit {DELIVERED}'
    )


def outcome(cli_status: int, status: int | None, lingering: bool, version: argv.Version) -> Exit:
    """`status` is the command's own, if it has ended."""
    # 0.1 fails an exec whose output a background process has kept open for 30 s.
    gave_up_waiting = lingering and 0 < cli_status < 128
    if status is not None and (cli_status == DELIVERED or gave_up_waiting):
        return Exit(status, lingering)
    if status is None:
        raise RealmError(
            errors.COMMAND_LOST,
            f"openshell exited with status {cli_status} before the command had ended",
            f"see its message above; input is limited to {4 if version >= (0, 1) else 1} MB, "
            "and the gateway must be up",
        )
    raise RealmError(
        errors.COMMAND_LOST,
        f"the command exited with status {status}, but openshell may have lost some of its output",
        "check the gateway with `openshell status`; the command's changes to files are kept",
    )


def _is_closed(pipe: int | None) -> bool:
    poll = select.poll()
    if pipe is not None:
        poll.register(pipe, select.POLLERR)
    return bool(poll.poll(0))


class Exec(Process):
    def __init__(self, sandbox: Owner, command: Command) -> None:
        self._sandbox = sandbox
        self._stdout = command.stdout
        self._file = sandbox.folder / secrets.token_hex(8)
        self._mark = marks.new()
        # Another mark, so that the wrapper gets no signal. A hard limit can only be lowered.
        self._wrapper_mark = self._mark + 1
        self._all_ended = False
        self._signals, self._pending = trio.open_memory_channel[int](8)
        text, wrapper = script(command), _wrapper(self._wrapper_mark, self._mark)
        words = sandbox.exec_argv("/bin/sh", "-c", wrapper, f"{COMMANDS}/{self._file.name}")
        # Exclusive, since commands can make names in that folder too.
        self._fd = os.open(self._file, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with open(self._fd, "wb", closefd=False) as file:
                file.write(text)
            self.child = sandbox.cli.start(words, command)
        except BaseException:
            self._drop_script()
            raise

    def _drop_script(self) -> None:
        os.close(self._fd)
        with suppress(OSError):
            self._file.unlink()

    def _status(self) -> int | None:
        found = re.fullmatch(rb"(\d{1,3})\n", os.pread(self._fd, 8, 0))
        return int(found[1]) & 0xFF if found else None

    async def _forward_signals(self) -> None:
        async for number in self._pending:
            # The command may still be on its way through the gateway.
            while not await marks.send(self._mark, number) and self._status() is None:
                await trio.sleep(5 * _POLL_SECONDS)

    async def wait(self) -> Exit:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._forward_signals)
            cli_status = (await self.child.wait()).status
            tasks.cancel_scope.cancel()
        if cli_status != DELIVERED and _is_closed(self._stdout):
            return Exit(128 + signal.SIGPIPE)
        status = self._status()
        ended = outcome(
            cli_status, status, await marks.any_alive(self._mark), self._sandbox.version
        )
        self._all_ended = not ended.lingering
        return ended

    async def wait_for_all(self) -> None:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._forward_signals)
            while await marks.any_alive(self._mark):
                await trio.sleep(_LINGER_POLL_SECONDS)
            tasks.cancel_scope.cancel()

    def signal(self, number: int) -> None:
        with suppress(trio.WouldBlock):
            self._signals.send_nowait(number)

    async def _end_tree(self) -> None:
        """The wrapper ends only after the command, so it shows one that has dropped its mark."""
        await marks.send(self._mark, signal.SIGTERM)
        began = trio.current_time()
        while await marks.any_alive(self._mark, self._wrapper_mark):
            waited = trio.current_time() - began
            if waited > _KILL_SECONDS:
                await self._sandbox.destroy()
                return
            if waited > _TERM_SECONDS:
                await marks.send(self._mark, signal.SIGKILL)
            await trio.sleep(_POLL_SECONDS)

    async def end(self) -> None:
        if self not in self._sandbox.running:
            return
        self._sandbox.running.discard(self)
        # First, so that an exec which is still on its way finds nothing to run.
        self._drop_script()
        try:
            if not self._all_ended:
                await self._end_tree()
        finally:
            await self.child.end()
