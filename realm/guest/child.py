"""A `Process` for drivers that start a program on the host for each command."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

import trio

from realm.ports import Command, Exit, Process
from realm.syscalls import pidfd_open


class ChildProcess(Process):
    """`argv` on the host, in a session of its own, on the command's streams."""

    def __init__(
        self,
        argv: Sequence[str],
        command: Command,
        env: Mapping[str, str],
        pass_fds: Sequence[int] = (),
    ) -> None:
        stdin, stdout, stderr = (
            subprocess.DEVNULL if fd is None else fd
            for fd in (command.stdin, command.stdout, command.stderr)
        )
        # Not through trio, which would spend a thread on it.
        self._child = subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=env,
            cwd="/",
            umask=command.umask,
            pass_fds=pass_fds,
            start_new_session=True,
        )

    @property
    def running(self) -> bool:
        return self._child.returncode is None

    async def wait(self) -> Exit:
        if self.running:
            pidfd = pidfd_open(self._child.pid)
            try:
                await trio.lowlevel.wait_readable(pidfd)
            finally:
                os.close(pidfd)
        status = self._child.wait()
        return Exit(128 - status if status < 0 else status)

    def signal(self, number: int) -> None:
        self.signal_child(number)

    def signal_child(self, number: int) -> None:
        if self.running:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, number)

    async def end(self) -> None:
        self.signal_child(signal.SIGKILL)
        await ChildProcess.wait(self)
