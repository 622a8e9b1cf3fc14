"""The `bwrap` entry point: probe, create, list and remove."""

import os
import stat
from contextlib import suppress
from pathlib import Path

import trio

from realm.kernel.errors import WORKSPACE_REFUSED
from realm.ports import (
    AbsolutePath,
    Context,
    Model,
    RealmError,
    Sandbox,
    SandboxDriver,
    SandboxSpec,
)
from realm_bwrap import diagnosis, marks, seccomp
from realm_bwrap.sandbox import BwrapSandbox, kill


class BwrapSettings(Model):
    #: An absolute path to bubblewrap, if it is not in a system folder.
    program: AbsolutePath | None = None


class BwrapDriver(SandboxDriver):
    Settings = BwrapSettings
    capabilities = frozenset({"host-tools", "protect-paths", "terminal"})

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
                _refuse_anothers_folder(spec.workspace)
                sandbox = BwrapSandbox(marks.mark(self.context.owner, session))
                try:
                    await sandbox.start(self.program(), spec)
                except BaseException:
                    with trio.move_on_after(5, shield=True):
                        await sandbox.destroy()
                    raise
                self._sandboxes[session] = sandbox
            return self._sandboxes[session]

    async def list(self) -> list[str]:
        return sorted({session for _, session in marks.marked(self.context.owner)})

    async def remove(self, session: str) -> None:
        if sandbox := self._sandboxes.get(session):
            await sandbox.destroy()
            self._sandboxes.pop(session, None)
        for pid, found in marks.marked(self.context.owner):
            if found == session:
                with suppress(ProcessLookupError):
                    await self._kill_marked(pid, session)

    async def _kill_marked(self, pid: int, session: str) -> None:
        pidfd = os.pidfd_open(pid)
        try:
            # Asked again now that the descriptor holds the pid to one process.
            if marks.session_of(pid, self.context.owner) == session:
                await kill(pidfd)
        finally:
            os.close(pidfd)


def _refuse_anothers_folder(workspace: Path) -> None:
    found = workspace.stat()
    if os.geteuid() == 0 and found.st_uid != 0 and not found.st_mode & stat.S_IWOTH:
        raise RealmError(
            WORKSPACE_REFUSED,
            f"{workspace} belongs to user {found.st_uid}, and in a sandbox root has no special "
            "rights to write there",
            "run Realm as that user",
        )
