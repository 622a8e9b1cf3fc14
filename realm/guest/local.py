"""A guest on this machine's own kernel, whose mounts the host can change while it runs."""

import errno
import os
import signal
import socket
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import trio

from realm.guest import helper, mounts, protocol, seccomp
from realm.guest.cgroups import Meter
from realm.guest.host import GuestSandbox
from realm.guest.mount_points import MountPoints
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.inside import SCRATCH, account
from realm.ports import Layer, Mount, SandboxSpec
from realm.syscalls import pidfd_open, pidfd_send_signal

# Root owns these, so even without capabilities it could chmod them, on the host too.
_SHARED_WITH_ROOT = (
    *(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty")),
    "/proc",
)


async def kill(pidfd: int) -> None:
    """Kill a process and wait until it is gone."""
    with suppress(ProcessLookupError):
        pidfd_send_signal(pidfd, signal.SIGKILL)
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
        self._network: int | None = None
        self._refreshing = trio.Lock()
        self._meter: Meter | None = None
        self._requests: socket.socket | None = None
        self._intercepting, self._serving = trio.Event(), trio.Lock()
        # So that it loads while the sandbox does.
        helper.start()

    async def attach(self, pid: int) -> None:
        """Call once the guest is ready and `limits` is set, with its pid as the host sees it."""
        self._pid = pid
        self._pidfd = pidfd_open(pid)
        self._namespace = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
        self._network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        changes = [("seal", path, "") for path in _SHARED_WITH_ROOT if account().host_root]
        if self.limits:
            self._meter = Meter(pid)
        if megabytes := self.limits.get("memory_mb"):
            # Files there count as memory, and no command could run once they had taken it all.
            changes += [
                ("size", path, f"{int(megabytes) // share}m")
                for path, share in zip(SCRATCH, (2, 8, 8), strict=True)
                if path not in (str(self.spec.workspace), *(m.target for m in self.spec.mounts))
            ]
        await self._change(changes)
        await self._intercept(self.spec.mounts)

    async def _intercept(self, shown: Sequence[Mount]) -> None:
        """Let commands remove and rename those of these that are writable, in the workspace."""
        names = [
            os.fsencode(os.path.basename(one.target))
            for one in shown
            if one.kind == "write" and one.target.startswith(f"{self.spec.workspace}/")
        ]
        # Listening slows each rename a little, so a sandbox with no such mount goes without.
        if not (names and self.spec.copy and (interception := seccomp.interception())):
            return
        await self.tell((protocol.MOUNTED, names))
        if not self._requests:
            self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self._requests.setblocking(False)
            with theirs:
                await self.tell((protocol.INTERCEPT, *interception), [theirs.fileno()])
            self.retire_workers()
            self._intercepting.set()

    async def wait(self) -> str:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._serve_requests)
            fate = await super().wait()
            tasks.cancel_scope.cancel()
        return fate

    def root_on_host(self) -> str:
        return f"/proc/{self._pid}/root"

    async def _serve_requests(self) -> None:
        await self._intercepting.wait()
        assert self._requests
        root, spec = self.root_on_host(), self.spec
        async with self._serving:
            await MountPoints(root, str(spec.workspace), str(spec.copy)).serve(self._requests)
            # So that the guest waits for no more answers.
            with suppress(OSError):
                self._requests.shutdown(socket.SHUT_RDWR)

    async def _change(self, changes: list[mounts.Change]) -> None:
        if changes:
            await helper.ask("change", changes, self._namespace)

    async def refresh(self, spec: SandboxSpec) -> None:
        async with self._refreshing:
            await self._change(await trio.to_thread.run_sync(mounts.missing, self._pid, spec))

    async def mount(self, wanted: Sequence[Mount]) -> None:
        await self._change([(one.kind, one.target, one.source) for one in wanted])
        await self._intercept(wanted)

    async def layer(self, wanted: Sequence[Layer]) -> None:
        await helper.ask("layer", list(map(astuple, wanted)), self._namespace)

    async def sockets(self, kinds: Sequence[tuple[int, int, int]]) -> list[socket.socket]:
        plain = [tuple(map(int, kind)) for kind in kinds]
        made = [
            socket.socket(fileno=fd)
            for fd in (await helper.ask("sockets", plain, self._network))[1]
        ]
        for sock in made:
            sock.setblocking(False)
        if len(made) < len(kinds):
            for sock in made:
                sock.close()
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return made

    def breaches(self) -> Mapping[str, int]:
        return self._meter.read() if self._meter else {}

    async def destroy(self) -> None:
        self.close()
        if self._requests and self._requests.fileno() >= 0:
            trio.lowlevel.notify_closing(self._requests)
            self._requests.close()
        if self._pidfd is not None:
            # The first process is gone only once all others in its namespace are.
            await kill(self._pidfd)
        for fd in (self._pidfd, self._namespace, self._network):
            if fd is not None:
                os.close(fd)
        if self._meter:
            self._meter.close()
        self._pidfd = self._namespace = self._network = self._meter = None
