"""The `libpod` entry point: probe, create, list and remove."""

import os
import shutil
from pathlib import Path

import trio

from realm.guest import seccomp
from realm.guest.cgroups import CONTROLLERS, DELEGATE
from realm.guest.local import require_writable
from realm.kernel.errors import CAPABILITY_MISSING
from realm.kernel.store import checked, sandbox_name
from realm.policy.containers import PinnedImage, files_folder
from realm.ports import (
    AbsolutePath,
    Context,
    Model,
    RealmError,
    Sandbox,
    SandboxDriver,
    SandboxSpec,
)
from realm_libpod import client, probe, strays
from realm_libpod.hardening import CPU_PERIOD, Limits
from realm_libpod.launch import LOG, Container, Launch
from realm_libpod.probe import Service

_SESSION = "io.realm.session"


class LibpodSettings(Model):
    socket: AbsolutePath | None = None
    #: With none, the container shows the host's tools.
    image: PinnedImage | None = None
    limits: bool = True


def _cannot_limit(lacking: list[str], service: Service) -> RealmError:
    accept = "run without limits: set limits = false under [drivers.libpod]"
    if lacking == ["cpus"]:
        accept = "remove cpus from [limits]"
    provide = DELEGATE if service.controllers else "use cgroup v2, with systemd as Podman's manager"
    reason = f"Podman has no cgroup controller here for these limits: {', '.join(lacking)}"
    return RealmError(CAPABILITY_MISSING, reason, f"{accept}, or {provide}")


class LibpodDriver(SandboxDriver):
    Settings = LibpodSettings
    variables = client.VARIABLES
    capabilities = frozenset({"host-tools", "shows-copy", "terminal"})
    settings: LibpodSettings

    def __init__(self, settings: LibpodSettings, context: Context) -> None:
        super().__init__(settings, context)
        if settings.image:
            self.capabilities -= {"host-tools"}
        self.client = client.Client(self.endpoint)
        self._labels = {"io.realm.managed": "true", "io.realm.owner": context.owner}
        self._folder = files_folder(context, "libpod", self.endpoint)
        self._containers: dict[str, Container] = {}
        self._creating = trio.Lock()

    @property
    def endpoint(self) -> str:
        chosen = self.context.endpoint or self.settings.socket
        return chosen or client.default_socket(self.context.env)

    async def probe(self) -> None:
        await probe.probe(self.client, self.context.env)
        seccomp.program()

    def _limits(self, service: Service, spec: SandboxSpec) -> Limits | None:
        if not self.settings.limits:
            return None
        if lacking := [one for one in spec.limits if CONTROLLERS[one] not in service.controllers]:
            raise _cannot_limit(lacking, service)
        memory = max(int(spec.limits["memory_mb"]) << 20, spec.needs.memory_bytes)
        quota = round(spec.limits["cpus"] * CPU_PERIOD) if "cpus" in spec.limits else None
        return Limits(int(spec.limits["processes"]), memory, quota)

    def _folder_of(self, session: str) -> Path:
        return self._folder / checked(session)

    async def create(self, session: str, spec: SandboxSpec) -> Sandbox:
        async with self._creating:
            if session not in self._containers:
                require_writable(spec.workspace)
                service = await probe.probe(self.client, self.context.env)
                limits = self._limits(service, spec)
                for folder in (self._folder, self._folder_of(session)):
                    folder.mkdir(0o700, exist_ok=True)
                launch = Launch(self.client, sandbox_name(session), self._folder_of(session), spec)
                labels = self._labels | {_SESSION: session}
                try:
                    made = await launch.run(labels, service.rootless, limits, self.settings.image)
                except Exception:
                    await self.remove(session)
                    raise
                self._containers[session] = made
            return self._containers[session]

    async def list(self) -> list[str]:
        if not self._folder.exists():
            # This state folder never used this Podman, which need not even be installed.
            return []
        found = await self.client.list(self._labels)
        sessions = {one["Labels"][_SESSION] for one in found if _SESSION in one["Labels"]}
        # A start that was cut short may have left only its folder.
        return sorted(sessions.union(os.listdir(self._folder)))

    async def remove(self, session: str) -> None:
        if container := self._containers.get(session):
            await container.destroy()
            del self._containers[session]
        if self._folder.exists():
            # By label and not by name, so that nothing of anyone else's is ever touched.
            for one in await self.client.list(self._labels | {_SESSION: session}):
                if one.get("State") in strays.UNSTARTED:
                    strays.end(self._folder_of(session) / LOG)
                await self.client.remove(one["Id"])
        shutil.rmtree(self._folder_of(session), ignore_errors=True)
