"""Takes a sandbox from its creation to the proof that commands can work in it, and can be ended."""

import math
import signal
from contextlib import suppress

import trio

from realm.ports import RealmError
from realm_openshell import argv, machine, marks
from realm_openshell.cli import OPENSHELL_START_FAILED, Cli
from realm_openshell.process import COMMANDS
from realm_openshell.sandbox import OpenShellSandbox

POLL_SECONDS = 0.25
# Every other phase, also one that a later version adds, needs a request before it can be Ready.
_ON_ITS_WAY = ("Provisioning", "Starting", "Unknown")
_UNWRITABLE, _UNMARKED = 91, 92


def failed(why: str, fix: str) -> RealmError:
    return RealmError(OPENSHELL_START_FAILED, f"OpenShell's sandbox is unusable: {why}", fix)


def _needs(version: argv.Version) -> str:
    image = (
        "/bin/sh and sleep" if version >= (0, 1) else "/bin/sh, /bin/bash, sleep, ip and nsenter"
    )
    return f"use an image with {image}, and set the gateway up as docs/openshell.md says"


async def _phase(cli: Cli, name: str) -> str:
    return str((await cli.get(name) or {}).get("phase", "gone"))


async def _create(cli: Cli, version: argv.Version, request: argv.Request) -> None:
    """The CLI stops only at Ready and Error, and waits five minutes in any other phase."""

    async def stop_at_a_dead_end(scope: trio.CancelScope) -> None:
        while not scope.cancel_called:
            await trio.sleep(4 * POLL_SECONDS)
            with suppress(RealmError):
                if await _phase(cli, request.name) not in (*_ON_ITS_WAY, "Ready", "Error", "gone"):
                    scope.cancel()

    said = None
    async with trio.open_nursery() as tasks:
        tasks.start_soon(stop_at_a_dead_end, tasks.cancel_scope)
        # The caller's start-up deadline bounds this.
        said = await cli.run(argv.create(request), seconds=math.inf)
        tasks.cancel_scope.cancel()
    if said and said.status:
        raise failed(said.complaint, _needs(version))


async def make_ready(cli: Cli, version: argv.Version, request: argv.Request) -> None:
    if not await cli.get(request.name):
        await _create(cli, version, request)
    while (phase := await _phase(cli, request.name)) != "Ready":
        if phase not in _ON_ITS_WAY:
            raise failed(f"its phase is {phase}", "try again, or see the gateway's log for why")
        await trio.sleep(POLL_SECONDS)


async def try_out(sandbox: OpenShellSandbox, selinux: bool) -> None:
    """Run a shell that checks its folders and then sleeps, and end it from the host."""
    mark, reached = marks.new(), False
    script = (
        f'test -w "$0" && test -w "$1" || exit {_UNWRITABLE}; '
        f"{marks.setter(mark)} || exit {_UNMARKED}; exec sleep 5"
    )
    words = sandbox.exec_argv("/bin/sh", "-c", script, str(sandbox.spec.workspace), COMMANDS)

    async def end_it() -> None:
        nonlocal reached
        while not reached:
            await trio.sleep(0.02)
            reached = await marks.send(mark, signal.SIGKILL)

    try:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(end_it)
            said = await sandbox.cli.run(words)
            tasks.cancel_scope.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    if reached:
        return
    if said.status in (0, _UNMARKED):
        raise failed(
            "Realm cannot reach its processes, so it could not end a command",
            "run Realm on the gateway's machine and outside any container, "
            "with an image whose /bin/sh is dash, bash or BusyBox",
        )
    if said.status != _UNWRITABLE:
        # Landlock's set-up opens each mount, so SELinux can stop an exec this early.
        fix = _needs(sandbox.version) + (f"; for SELinux, {machine.SELINUX_FIX}" if selinux else "")
        raise failed(f"it cannot run a shell ({said.complaint})", fix)
    if selinux:
        raise failed(machine.SELINUX_PROBLEM, machine.SELINUX_FIX)
    raise failed(
        "a shell in it cannot write the workspace",
        'set userns = "keep-id" under [openshell.drivers.podman] in the gateway\'s settings',
    )
