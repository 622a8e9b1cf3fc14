"""An example driver: every command gets a new bubblewrap, so commands share nothing but files."""

import os
import shutil

import trio

from realm.guest import seccomp
from realm.guest.child import ChildProcess
from realm.guest.launch import all_mounts
from realm.policy.inside import account
from realm.ports import (
    Code,
    Command,
    Examination,
    Finding,
    Model,
    Process,
    RealmError,
    Sandbox,
    SandboxDriver,
    SandboxSpec,
)
from realm.syscalls import memory_file

FRESH_MISSING = Code("FRESH_MISSING")
FRESH_UNSAFE = Code("FRESH_UNSAFE")

_OPTIONS = {"read": "--ro-bind-try", "write": "--bind", "link": "--symlink"}


class FreshProcess(ChildProcess):
    sandbox: FreshSandbox

    async def end(self) -> None:
        await super().end()
        self.sandbox.running.discard(self)


class FreshSandbox(Sandbox):
    def __init__(self, program: str, session: str, spec: SandboxSpec) -> None:
        self.id = session
        self.spec = spec
        self.running: set[FreshProcess] = set()
        self.removed = trio.Event()
        self._program = program

    def options(self, command: Command) -> list[str]:
        user = account()
        words = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent"]
        words += ["--uid", str(user.uid), "--gid", str(user.gid), "--chdir", command.cwd]
        words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for mount in all_mounts(self.spec):
            if mount.kind == "hide":
                words += ["--tmpfs", mount.target]
            else:
                words += [_OPTIONS[mount.kind], mount.source, mount.target]
        # Not bubblewrap's own environment: it runs on the host, where LD_PRELOAD would count.
        for name, value in command.env.items():
            words += ["--setenv", name, value]
        return words

    async def spawn(self, command: Command) -> Process:
        options = b"".join(os.fsencode(word) + b"\0" for word in self.options(command))
        fds = [memory_file("fresh", options), memory_file("fresh", seccomp.program())]
        argv = [self._program, "--args", str(fds[0]), "--seccomp", str(fds[1])]
        try:
            # The shell gives 126 and 127 where bubblewrap would give 1.
            argv += ["--", "/bin/sh", "-c", 'exec "$@"', "sh", *command.argv]
            process = FreshProcess(argv, command, env={}, pass_fds=fds)
        finally:
            for fd in fds:
                os.close(fd)
        process.sandbox = self
        self.running.add(process)
        return process

    async def wait(self) -> str:
        await self.removed.wait()
        return "it was removed"


# Nothing outlives this process (--die-with-parent), so this is all that there is to list.
_sandboxes: dict[tuple[str, str], FreshSandbox] = {}


class FreshSettings(Model):
    allow_root: bool = False


class FreshDriver(SandboxDriver):
    Settings = FreshSettings
    capabilities = frozenset({"host-tools", "shows-copy"})

    def program(self) -> str:
        if os.geteuid() == 0 and not self.settings.allow_root:
            reason = "as root, a command could chmod the host's /dev/null"
            raise RealmError(FRESH_UNSAFE, reason, "set allow_root = true under [drivers.fresh]")
        if found := shutil.which("bwrap", path=self.context.env["PATH"]):
            return found
        raise RealmError(FRESH_MISSING, "bubblewrap is not on PATH", "install bubblewrap")

    async def probe(self) -> None:
        self.program()

    async def create(self, session: str, spec: SandboxSpec) -> Sandbox:
        new = FreshSandbox(self.program(), session, spec)
        return _sandboxes.setdefault((self.context.owner, session), new)

    async def list(self) -> list[str]:
        return [session for owner, session in _sandboxes if owner == self.context.owner]

    async def remove(self, session: str) -> None:
        if sandbox := _sandboxes.pop((self.context.owner, session), None):
            for process in list(sandbox.running):
                await process.end()
            sandbox.removed.set()


async def check(examination: Examination) -> Finding:
    driver = examination.selected("fresh")
    if not isinstance(driver, FreshDriver):
        return Finding("skip", "the fresh driver is not in use")
    return Finding("pass", f"it runs {driver.program()}")
