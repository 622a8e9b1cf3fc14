"""The `agentos` entry point: starts the runner in the sandbox, and sends commands to it."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import trio

from realm.kernel import errors
from realm.policy import inside
from realm.policy.containers import is_unicode
from realm.ports import (
    AbsolutePath,
    Code,
    Command,
    Context,
    Model,
    Mount,
    Needs,
    Process,
    RealmError,
    Runtime,
    Sandbox,
    SandboxSpec,
)
from realm_agentos import package
from realm_agentos.link import MAX_FRAME, SOCKET, Kind, Link
from realm_agentos.process import VmProcess, start_frame

AGENTOS_CRASH_LOOP = Code("AGENTOS_CRASH_LOOP", retryable=True)
AGENTOS_MISSING = Code("AGENTOS_MISSING")
AGENTOS_FAILED = Code("AGENTOS_FAILED", retryable=True)

_INSIDE = f"{inside.ROOT}/agentos"
# The sidecar alone takes up to half of this.
_MEMORY_BYTES = 1 << 30


class AgentOsSettings(Model):
    #: A folder that `realm agentos install --to` made.
    package: AbsolutePath | None = None


class AgentOsRuntime(Runtime):
    Settings = AgentOsSettings
    crash_loop = AGENTOS_CRASH_LOOP
    # Its API has no way to kill the child of a Node program's `spawn(…, {detached: true})`.
    ends_detached = False
    settings: AgentOsSettings

    def __init__(self, settings: AgentOsSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._sandbox: Sandbox | None = None

    def installed(self) -> Path:
        chosen = self.settings.package
        folder = Path(chosen).resolve() if chosen else package.default_folder(self.context.folder)
        if not package.is_installed(folder):
            fix = "run `realm agentos install" + (f" --to {chosen}`" if chosen else "`")
            raise RealmError(AGENTOS_MISSING, "the agentOS package is not installed", fix)
        return folder

    def needs(self) -> Needs:
        mounts = (
            Mount("read", f"{_INSIDE}/node_modules", str(self.installed() / "node_modules")),
            Mount("read", f"{_INSIDE}/runner", str(Path(__file__).resolve().with_name("runner"))),
        )
        return Needs(mounts, _MEMORY_BYTES)

    async def start(self, sandbox: Sandbox, tasks: trio.Nursery) -> None:
        await tasks.start(_run, sandbox)
        self._sandbox = sandbox

    async def _open(self) -> Link:
        if self._sandbox:
            with suppress(OSError):
                return await Link.open(self._sandbox.spec.home)
        raise RealmError(
            errors.COMMAND_NOT_STARTED,
            "the agentOS runner is not running, so the command did not run",
            "try again in a moment: Realm restarts it",
        )

    async def alive(self) -> bool:
        # The runner answers only after a call to the sidecar: a dead one still says "ready".
        with suppress(RealmError, trio.BrokenResourceError):
            link = await self._open()
            async with link.stream:
                await link.send(Kind.PING)
                return (await link.receive())[0] == Kind.PING
        return False

    async def stop(self) -> None:
        """The runner has ended with its task."""
        self._sandbox = None

    async def spawn(self, command: Command) -> Process:
        frame = start_frame(command, self._sandbox.spec.env if self._sandbox else {})
        if len(frame) > MAX_FRAME or not all(map(is_unicode, command.argv)):
            reason = "agentOS takes only arguments in UTF-8, and 1 MB of them at most"
            raise RealmError(errors.LIMIT_EXCEEDED, reason, "put them in a script in the workspace")
        link = await self._open()
        with suppress(trio.BrokenResourceError):
            await link.send(Kind.START, frame)
        return VmProcess(link, command)


def _where_commands_work(spec: SandboxSpec) -> str:
    """A driver without `shows-copy` is told the user's path only as the target of a mount."""
    own = str(spec.workspace)
    return next((m.target for m in spec.mounts if m.kind == "write" and m.source == own), own)


def _limits(sandbox: Sandbox) -> dict[str, int]:
    """What the runner sets the machine's caps from, even where the sandbox enforces no limit."""
    limits = {**sandbox.spec.limits, **sandbox.limits}
    memory = max(int(limits["memory_mb"]), _MEMORY_BYTES >> 20)
    return {"memory_mb": memory, "processes": int(limits["processes"])}


async def _run(
    sandbox: Sandbox, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    """Run the runner until it ends, which is always a failure, or until this is cancelled."""
    workspace, socket = _where_commands_work(sandbox.spec), f"{inside.HOME}/{SOCKET}"
    read_only = [
        mount.target
        for mount in sandbox.spec.mounts
        if mount.kind == "read"
        and mount.target.startswith(f"{workspace}/")
        and os.path.isdir(mount.source)
    ]
    limits = json.dumps(_limits(sandbox))
    argv = ["node", f"{_INSIDE}/runner/main.mjs", socket, workspace, limits, *read_only]
    reader, writer = os.pipe()
    said, ready = bytearray(), False

    async def listen(stream: trio.abc.ReceiveStream) -> None:
        nonlocal ready
        # The sidecar logs on every command, and would block if nobody read it.
        async for data in stream:
            said.extend(data)
            if not ready and b"realm: ready\n" in said:
                ready = True
                task_status.started()
            del said[:-4096]

    async with trio.lowlevel.FdStream(reader) as output, trio.open_nursery() as listeners:
        listeners.start_soon(listen, output)
        try:
            runner = await sandbox.spawn(Command(argv, "/", sandbox.spec.env, None, writer, writer))
            try:
                status = (await runner.wait()).status
            finally:
                with trio.CancelScope(shield=True):
                    await runner.end()
        finally:
            os.close(writer)
        listeners.cancel_scope.deadline = trio.current_time() + 1
    raise _failure(status, said.decode(errors="replace"))


def _failure(status: int, said: str) -> RealmError:
    if status == 127:
        fix = "put Node 26 or later on PATH, or in the image"
        return RealmError(AGENTOS_FAILED, "there is no node in the sandbox", fix)
    complaints = re.findall(r"^(?:realm: (?!ready)|\w*Error.*?: )(.*)", said, re.MULTILINE)
    detail = complaints[-1][:300] if complaints else f"exit status {status}"
    return RealmError(AGENTOS_FAILED, f"the agentOS runner ended: {detail}", "run `realm doctor`")
