"""One running bubblewrap, with Realm's guest as its first process."""

import logging
import os
import socket
import struct
import subprocess
from contextlib import ExitStack
from typing import IO

import trio

from realm.guest import seccomp
from realm.guest.launch import guest_argv
from realm.guest.local import LocalSandbox
from realm.policy.inside import account
from realm.ports import SandboxSpec
from realm.syscalls import memory_file
from realm_bwrap import arguments, diagnosis
from realm_bwrap.limits import Confinement

log = logging.getLogger(__name__)


def _in_memory(data: bytes) -> IO[bytes]:
    return open(memory_file("bwrap", data), "rb")


class BwrapSandbox(LocalSandbox):
    def __init__(self, name: str, spec: SandboxSpec) -> None:
        self._socket, self._theirs = socket.socketpair()
        # The guest's first message then tells its pid as the host sees it.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        super().__init__(name, spec, self._socket)
        self._bwrap: subprocess.Popen[bytes] | None = None

    async def start(self, program: str, confinement: Confinement) -> None:
        self._launch(program, self.spec)
        pid = await self._meet_guest(program)
        wanted = dict(self.spec.limits)
        if "memory_mb" in wanted:
            wanted["memory_mb"] = max(wanted["memory_mb"], self.spec.needs.memory_bytes >> 20)
        self.limits = await confinement.apply(pid, wanted)
        await self.attach(pid)

    def _launch(self, program: str, spec: SandboxSpec) -> None:
        with ExitStack() as stack:
            control = stack.enter_context(self._theirs).fileno()
            rules = stack.enter_context(_in_memory(seccomp.program())).fileno()
            words = arguments.options(spec, account(), rules)
            packed = b"".join(os.fsencode(word) + b"\0" for word in words)
            options = stack.enter_context(_in_memory(packed)).fileno()
            # Not through trio, which spawns from a thread: --die-with-parent follows the thread.
            self._bwrap = subprocess.Popen(
                [self.id, "--args", str(options), "--", *guest_argv(control)],
                executable=program,
                env={},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=(control, rules, options),
            )

    async def _meet_guest(self, program: str) -> int:
        await trio.lowlevel.wait_readable(self._socket)
        size = struct.calcsize("iII")
        _, credentials, _, _ = self._socket.recvmsg(1, socket.CMSG_SPACE(size), socket.MSG_PEEK)
        if not await self.ready():
            stderr = await self._stderr()
            log.error("bubblewrap did not start: %s", stderr)
            raise diagnosis.explain(stderr, program)
        return int(struct.unpack("iII", credentials[0][2])[0])

    async def _stderr(self) -> str:
        assert self._bwrap and self._bwrap.stderr
        said = b""
        with trio.move_on_after(1):
            async with trio.lowlevel.FdStream(os.dup(self._bwrap.stderr.fileno())) as stream:
                while len(said) < 8192 and (more := await stream.receive_some()):
                    said += more
        return said.decode(errors="replace")

    async def destroy(self) -> None:
        self._theirs.close()
        await super().destroy()
        if self._bwrap:
            self._bwrap.kill()
            await trio.to_thread.run_sync(self._bwrap.wait, abandon_on_cancel=True)
            assert self._bwrap.stderr
            self._bwrap.stderr.close()
