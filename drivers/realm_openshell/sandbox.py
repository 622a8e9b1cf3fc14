"""Commands in an OpenShell sandbox: one `openshell sandbox exec` for each."""

import json
import os
import re
import secrets
import select
import shlex
import signal
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import trio

from realm.kernel import atomic, errors
from realm.policy import inside
from realm.policy.containers import is_unicode
from realm.ports import Command, Exit, Process, RealmError, Sandbox, SandboxSpec
from realm_libpod.client import Client
from realm_openshell import argv, policy
from realm_openshell.cli import Cli

#: A writable folder with a file for each running command, which holds its variables.
COMMANDS = f"{inside.ROOT}/commands"

# The CLI exits 1 on its own errors, and 0 if the stream just ends. So the command's file is emptied
# when it has really ended, and only then is the status its own. The shell itself stays silent.
_WRAPPER = (
    "trap : HUP INT TERM; exec 3>&2 2>/dev/null; "
    '(exec 2>&3 3>&-; . "$0" && exec "$@"); s=$?; : >"$0"; exit $s'
)
# An exec cannot be signalled, so a second one finds the tree by the variable that it inherits.
_SIGNAL = (
    'for s; do found=; for f in $(grep -ls "REALM_COMMAND=$0" /proc/[0-9]*/environ); do '
    'f=${f#/proc/}; kill -"$s" "${f%/environ}" && found=1; done; '
    '[ -n "$found" ] && [ $# -gt 1 ] || break; sleep 0.3; done 2>/dev/null; true'
)
_WATCH_SECONDS = 2
_MAX_ARGUMENTS, _MAX_BYTES = 1000, 32 << 10


class OpenShellSandbox(Sandbox):
    def __init__(
        self, name: str, spec: SandboxSpec, cli: Cli, version: argv.Version, folder: Path
    ) -> None:
        self.id = name
        self.spec = spec
        self.cli = cli
        self._version = version
        self._folder = folder
        self._watched: tuple[Client, str] | None = None
        self._removed = trio.Event()
        self.running: set[_Exec] = set()

    def watch(self, podman: Client, container: str) -> None:
        self._watched = podman, container

    async def allow(self, allowed: Collection[tuple[str, int]]) -> None:
        file = self._folder.with_name("policy.json")
        document = policy.with_hosts(json.loads(file.read_bytes()), allowed)
        atomic.write(file, json.dumps(document, indent=2).encode())
        said = await self.cli.run(argv.set_policy(self.id, str(file)), seconds=70)
        if said.status:
            reason = f"OpenShell did not take the new allow-list: {said.complaint}"
            raise RealmError(errors.RESTART_NEEDED, reason, "run `realm down`")

    def exec_argv(self, *workload: str) -> list[str]:
        return argv.execute(self._version, self.id, "/", workload)

    async def spawn(self, command: Command) -> Process:
        _check(command)
        name = secrets.token_hex(8)
        variables = {**command.env, "REALM_COMMAND": name}
        lines = [
            f"umask {command.umask:o}",
            *(f"export {key}={shlex.quote(value)}" for key, value in variables.items()),
            f"cd {shlex.quote(command.cwd)}",
        ]
        # Exclusive, since commands can make names in that folder too.
        fd = os.open(self._folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(fd, "wb", closefd=False) as file:
            file.write(os.fsencode("\n".join(lines)))
        self.running.add(started := _Exec(self, command, self._folder / name, fd))
        return started

    async def wait(self) -> str:
        assert self._watched
        podman, container = self._watched
        while not self._removed.is_set():
            with trio.move_on_after(_WATCH_SECONDS):
                await self._removed.wait()
            # A Podman service that is restarting says nothing of the container.
            with suppress(RealmError):
                found = await podman.inspect(container)
                if not found or not found["State"]["Running"]:
                    return "its container stopped"
        return "it was removed"

    def close(self) -> None:
        self._removed.set()
        for one in self.running:
            one.child.signal(signal.SIGKILL)

    @property
    def closed(self) -> bool:
        return self._removed.is_set()


def _check(command: Command) -> None:
    problem = None
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in command.env):
        problem = "variables whose names a shell accepts"
    elif not all(map(is_unicode, command.argv)):
        problem = "arguments in UTF-8"
    elif len(command.argv) > _MAX_ARGUMENTS:
        problem = f"at most {_MAX_ARGUMENTS} arguments"
    elif max(len(word.encode()) for word in command.argv) > _MAX_BYTES:
        problem = f"arguments of at most {_MAX_BYTES >> 10} KB"
    if problem:
        reason = f"the openshell driver takes only {problem}"
        raise RealmError(errors.LIMIT_EXCEEDED, reason, "put the rest in a script in the workspace")


def _is_closed(pipe: int | None) -> bool:
    poll = select.poll()
    if pipe is not None:
        poll.register(pipe, select.POLLERR)
    return bool(poll.poll(0))


class _Exec(Process):
    def __init__(self, sandbox: OpenShellSandbox, command: Command, file: Path, fd: int) -> None:
        self._sandbox = sandbox
        self._file = file
        self._fd = fd
        self._ended = False
        self._stdout = command.stdout
        self._signals, self._pending = trio.open_memory_channel[int](8)
        workload = ("/bin/sh", "-c", _WRAPPER, f"{COMMANDS}/{file.name}", *command.argv)
        self.child = sandbox.cli.start(sandbox.exec_argv(*workload), command)

    async def _send(self, *numbers: int) -> None:
        words = self._sandbox.exec_argv("/bin/sh", "-c", _SIGNAL, self._file.name)
        with suppress(RealmError):
            await self._sandbox.cli.run([*words, *(str(int(one)) for one in numbers)], seconds=5)

    async def _forward_signals(self) -> None:
        async for number in self._pending:
            await self._send(number)

    async def wait(self) -> Exit:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._forward_signals)
            ended = await self.child.wait()
            tasks.cancel_scope.cancel()
        if os.fstat(self._fd).st_size:
            if _is_closed(self._stdout):
                return Exit(128 + signal.SIGPIPE)
            raise RealmError(
                errors.COMMAND_LOST,
                f"openshell exited with status {ended.status} before the command had ended",
                "see its message above; input is limited to 4 MB, and the gateway must be up",
            )
        self._ended = ended.status <= 128
        return ended

    def signal(self, number: int) -> None:
        with suppress(trio.WouldBlock):
            self._signals.send_nowait(number)

    async def end(self) -> None:
        if self not in self._sandbox.running:
            return
        try:
            if not self._ended and not self._sandbox.closed:
                await self._send(signal.SIGTERM, signal.SIGKILL, signal.SIGKILL)
        finally:
            self._sandbox.running.discard(self)
            os.close(self._fd)
            with suppress(OSError):
                self._file.unlink()
            await self.child.end()
