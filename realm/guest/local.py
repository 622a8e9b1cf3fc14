"""A guest on this machine's own kernel, whose mounts the host can change while it runs."""

import os
import signal
import socket
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from realm.guest import mounts
from realm.guest.host import GuestSandbox
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.inside import account
from realm.ports import SandboxSpec

# Root owns these, so even without capabilities it could chmod them, on the host too.
_SHARED_WITH_ROOT = (
    *(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty")),
    "/proc",
)


async def kill(pidfd: int) -> None:
    """Kill a process and wait until it is gone."""
    with suppress(ProcessLookupError):
        signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    await trio.lowlevel.wait_readable(pidfd)


def require_writable(workspace: Path) -> None:
    found = workspace.stat()
    if account().host_root and found.st_uid != 0 and not found.st_mode & stat.S_IWOTH:
        raise RealmError(
            errors.WORKSPACE_REFUSED,
            f"{workspace} belongs to user {found.st_uid}, and in a sandbox root has no special "
            "rights to write there",
            "run Realm as that user",
        )


class LocalSandbox(GuestSandbox):
    def __init__(self, id: str, spec: SandboxSpec, control: socket.socket) -> None:
        super().__init__(id, spec, control)
        self._pid = 0
        self._pidfd: int | None = None
        self._namespace: int | None = None
        self._refreshing = trio.Lock()

    def attach(self, pid: int) -> None:
        """Call once the guest is ready, with its pid as the host sees it."""
        self._pid = pid
        self._pidfd = os.pidfd_open(pid)
        self._namespace = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)

    async def change(self, apply: mounts.Apply, changes: list[mounts.Change]) -> None:
        assert self._namespace is not None
        await apply(self._namespace, changes)

    async def refresh(self, spec: SandboxSpec) -> None:
        async with self._refreshing:
            if changes := await trio.to_thread.run_sync(mounts.missing, self._pid, spec):
                async with mounts.helper() as apply:
                    await self.change(apply, changes)

    async def destroy(self) -> None:
        self.close()
        if self._pidfd is not None:
            # The first process is gone only once all others in its namespace are.
            await kill(self._pidfd)
        for fd in (self._pidfd, self._namespace):
            if fd is not None:
                os.close(fd)
        self._pidfd = self._namespace = None


@asynccontextmanager
async def sealing() -> AsyncIterator[list[LocalSandbox]]:
    """Wrap a start, and add the sandbox to the list. As root it is then sealed on the way out.

    The helper that does so starts first, so that it loads while the sandbox does.
    """
    started: list[LocalSandbox] = []
    if not account().host_root:
        yield started
        return
    async with mounts.helper() as apply:
        yield started
        await started[0].change(apply, [("seal", path, "") for path in _SHARED_WITH_ROOT])
