"""A running OpenShell sandbox: its commands, its allow-list and the watch on its container."""

import json
import signal
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import trio

from realm.kernel import atomic, errors
from realm.ports import Command, Process, RealmError, Sandbox, SandboxSpec
from realm_libpod.client import Client
from realm_openshell import argv, policy
from realm_openshell.cli import Cli
from realm_openshell.process import Exec

_WATCH_SECONDS = 2


class OpenShellSandbox(Sandbox):
    def __init__(
        self, name: str, spec: SandboxSpec, cli: Cli, version: argv.Version, folder: Path
    ) -> None:
        self.id = name
        self.spec = spec
        self.cli = cli
        self.version = version
        self.folder = folder
        self.running: set[Exec] = set()
        self._watched: tuple[Client, str] | None = None
        self._removed = trio.Event()
        self._fate = "it was removed"

    def watch(self, podman: Client, container: str) -> None:
        self._watched = podman, container

    async def allow(self, allowed: Collection[tuple[str, int]]) -> None:
        file = self.folder.with_name("policy.json")
        document = policy.with_hosts(json.loads(file.read_bytes()), allowed)
        atomic.write(file, json.dumps(document, indent=2).encode())
        said = await self.cli.run(argv.set_policy(self.id, str(file)), seconds=70)
        if said.status:
            reason = f"OpenShell did not take the new allow-list: {said.complaint}"
            raise RealmError(errors.RESTART_NEEDED, reason, "run `realm down`")

    def exec_argv(self, *workload: str) -> list[str]:
        return argv.execute(self.version, self.id, "/", workload)

    async def spawn(self, command: Command) -> Process:
        self.running.add(started := Exec(self, command))
        return started

    async def wait(self) -> str:
        assert self._watched
        podman, container = self._watched
        while True:
            with trio.move_on_after(_WATCH_SECONDS):
                await self._removed.wait()
                return self._fate
            # A Podman service that is restarting says nothing of the container.
            with suppress(RealmError):
                found = await podman.inspect(container)
                if not found or not found["State"]["Running"]:
                    return "its container stopped"

    async def destroy(self) -> None:
        """For a command that cannot be ended alone: it must not go on changing files."""
        assert self._watched
        podman, container = self._watched
        self._fate = "it was removed, because a command in it could not be ended"
        try:
            with trio.move_on_after(30):
                await podman.remove(container)
        finally:
            self.close()

    def close(self) -> None:
        self._removed.set()
        for one in self.running:
            one.child.signal(signal.SIGKILL)
