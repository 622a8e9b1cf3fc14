"""Starts the plugins that some settings choose, on a scratch workspace, without a daemon."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import trio

from realm.folders import Folders, make_private
from realm.kernel.stack import for_driver
from realm.kernel.store import new_session_id
from realm.policy import environment
from realm.ports import Command, Exit, Mount, Process, Runtime, Sandbox, SandboxDriver, Terminal
from realm.sandbox import resolution

SECONDS = 60


@dataclass
class Started:
    """A running command, and all that it has written so far."""

    process: Process
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    exit: Exit | None = None


async def eventually(condition: Callable[[], object]) -> None:
    with trio.fail_after(SECONDS):
        while not condition():
            await trio.sleep(0.02)


class Rig:
    def __init__(self, folder: Path, settings: str, env: Mapping[str, str]) -> None:
        folder = folder.resolve()
        self.workspace = folder / "home/project"
        self.workspace.mkdir(parents=True)
        self.env = {**env, "HOME": str(folder / "home"), "REALM_HOME": str(folder / "realm")}
        self.folders = Folders(self.env)
        make_private(self.folders.runtime)
        Path(self.folders.config_file).write_text(settings)
        key = resolution.PolicyKey(frozenset(environment.relevant(self.env).items()), (), (), None)
        self.profile = resolution.build(str(self.workspace), key)
        self.profile.write_files()
        self.spec = self.profile.spec
        self.driver = self.new_driver()
        self.session = new_session_id(self.driver.context.owner)
        self._spawner: Sandbox | Runtime | None = None

    def new_driver(self) -> SandboxDriver:
        """As a later daemon would have it: with no memory of what this one made."""
        return self.profile.selection.driver.make(self.folders, self.env)

    def use_copy(self, *mounts: Mount) -> Path:
        """Give the next sandbox an empty copy in place of the workspace, and `mounts` with it."""
        (copy := self.spec.home.with_name("copy")).mkdir()
        ordered = sorted((*self.spec.mounts, *mounts), key=lambda mount: mount.target.split("/"))
        self.spec = replace(self.spec, copy=copy, mounts=tuple(ordered))
        return copy

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Sandbox]:
        """The sandbox, with the runtime started in it if the settings choose one."""
        chosen = self.profile.selection.runtime
        runtime = chosen.make(self.folders, self.env) if chosen else None
        if runtime:
            self.spec = replace(self.spec, needs=runtime.needs())
        try:
            async with trio.open_nursery() as tasks:
                with trio.fail_after(SECONDS):
                    await self.driver.probe()
                    spec = for_driver(self.driver, self.spec)
                    sandbox = await self.driver.create(self.session, spec)
                    if runtime:
                        await runtime.start(sandbox, tasks)
                        assert await runtime.alive()
                self._spawner = runtime or sandbox
                yield sandbox
                tasks.cancel_scope.cancel()
        finally:
            with trio.fail_after(SECONDS, shield=True):
                if runtime:
                    await runtime.stop()
                await self.driver.remove(self.session)

    @asynccontextmanager
    async def started(
        self, *argv: str, input: bytes | None = None, terminal: bool = False, **changes: Any
    ) -> AsyncIterator[Started]:
        """Run a command while the block does, and then end it."""
        assert self._spawner
        (keys, typed), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
        command = Command(list(argv), str(self.workspace), self.spec.env)
        if terminal:
            command = replace(
                command, terminal=Terminal(24, 80, None, keys, stdout, lambda _: None)
            )
        else:
            stdin = None if input is None else keys
            command = replace(command, stdin=stdin, stdout=stdout, stderr=stderr)
        started = Started(await self._spawner.spawn(replace(command, **changes)))
        async with trio.open_nursery() as pumps:
            pumps.start_soon(_feed, typed, input or b"")
            pumps.start_soon(_collect, out, started.stdout)
            pumps.start_soon(_collect, err, started.stderr)
            try:
                async with trio.open_nursery() as waiting:
                    waiting.start_soon(_wait, started)
                    yield started
                    waiting.cancel_scope.cancel()
            finally:
                with trio.fail_after(SECONDS, shield=True):
                    await started.process.end()
                for fd in (keys, stdout, stderr):
                    os.close(fd)
            pumps.cancel_scope.deadline = trio.current_time() + 2

    async def run(self, *argv: str, **options: Any) -> tuple[int, bytes, bytes]:
        async with self.started(*argv, **options) as started:
            await eventually(lambda: started.exit)
        assert started.exit
        return started.exit.status, bytes(started.stdout), bytes(started.stderr)

    async def sh(self, script: str, **options: Any) -> tuple[int, bytes, bytes]:
        return await self.run("sh", "-c", script, **options)


async def _wait(started: Started) -> None:
    started.exit = await started.process.wait()


async def _feed(fd: int, data: bytes) -> None:
    async with trio.lowlevel.FdStream(fd) as stream:
        with suppress(trio.BrokenResourceError):
            await stream.send_all(data)


async def _collect(fd: int, kept: bytearray) -> None:
    async with trio.lowlevel.FdStream(fd) as stream:
        async for data in stream:
            kept += data
