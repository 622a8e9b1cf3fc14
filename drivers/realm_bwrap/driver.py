"""The `bwrap` entry point: probe, create, list and remove."""

import os
from contextlib import suppress

import trio

from realm.guest import seccomp
from realm.guest.local import kill, require_writable
from realm.ports import (
    AbsolutePath,
    Context,
    Model,
    Sandbox,
    SandboxDriver,
    SandboxSpec,
)
from realm.syscalls import pidfd_open
from realm_bwrap import diagnosis, marks
from realm_bwrap.limits import Confinement
from realm_bwrap.sandbox import BwrapSandbox


class BwrapSettings(Model):
    #: An absolute path to bubblewrap, if it is not in a system folder.
    program: AbsolutePath | None = None


class BwrapDriver(SandboxDriver):
    Settings = BwrapSettings
    capabilities = frozenset({"host-tools", "shows-copy", "terminal"})

    def __init__(self, settings: BwrapSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._sandboxes: dict[str, BwrapSandbox] = {}
        self._creating = trio.Lock()

    def program(self) -> str:
        return diagnosis.locate(self.settings.program, self.context.env.get("PATH", os.defpath))

    async def probe(self) -> None:
        self.program()
        seccomp.program()

    async def create(self, session: str, spec: SandboxSpec) -> Sandbox:
        async with self._creating:
            if session not in self._sandboxes:
                require_writable(spec.workspace)
                sandbox = BwrapSandbox(marks.mark(self.context.owner, session), spec)
                try:
                    await sandbox.start(self.program(), Confinement(self.context, session))
                except BaseException:
                    with trio.move_on_after(5, shield=True):
                        await sandbox.destroy()
                    raise
                self._sandboxes[session] = sandbox
            return self._sandboxes[session]

    async def list(self) -> list[str]:
        Confinement.release_empty(self.context)
        return sorted({session for _, session in marks.marked(self.context.owner)})

    async def remove(self, session: str) -> None:
        if sandbox := self._sandboxes.get(session):
            await sandbox.destroy()
            self._sandboxes.pop(session, None)
        for pid, found in marks.marked(self.context.owner):
            if found == session:
                with suppress(ProcessLookupError):
                    await self._kill_marked(pid, session)
        Confinement.release_empty(self.context)

    async def _kill_marked(self, pid: int, session: str) -> None:
        pidfd = pidfd_open(pid)
        try:
            # Asked again now that the descriptor holds the pid to one process.
            if marks.session_of(pid, self.context.owner) == session:
                await kill(pidfd)
        finally:
            os.close(pidfd)
