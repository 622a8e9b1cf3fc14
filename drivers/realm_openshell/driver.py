"""The `openshell` entry point: probe, create, list and remove."""

import json
import os
import shutil

import trio

from realm.guest.launch import all_mounts
from realm.kernel import atomic
from realm.kernel.errors import SCHEMA_INVALID
from realm.kernel.store import checked, sandbox_name
from realm.policy import inside
from realm.policy.containers import PinnedImage, files_folder, is_unicode
from realm.ports import (
    AbsolutePath,
    Context,
    Model,
    Mount,
    RealmError,
    Sandbox,
    SandboxDriver,
    SandboxSpec,
)
from realm_libpod import client as libpod
from realm_openshell import argv, cli, machine, policy, startup, verify
from realm_openshell.process import COMMANDS
from realm_openshell.sandbox import OpenShellSandbox

_OWNER = "io.realm.owner"


class OpenShellSettings(Model):
    image: PinnedImage | None = None
    program: AbsolutePath | None = None
    #: The socket of the Podman that the gateway uses.
    podman_socket: AbsolutePath | None = None
    #: More folders of the image that commands may read, such as /opt.
    readable: list[AbsolutePath] = []  # noqa: RUF012


class OpenShellDriver(SandboxDriver):
    Settings = OpenShellSettings
    variables = (*cli.VARIABLES, *libpod.VARIABLES)
    # It has no terminal, and shows an image and not the host's tools.
    capabilities = frozenset({"shows-copy"})
    settings: OpenShellSettings

    def __init__(self, settings: OpenShellSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.cli = cli.Cli(settings.program, context.env)
        self.podman = libpod.Client(self.endpoint)
        self._folder = files_folder(context, "openshell", self.endpoint)
        self._version: argv.Version | None = None
        self._sandboxes: dict[str, OpenShellSandbox] = {}
        self._creating = trio.Lock()
        #: Whether SELinux confines Podman's containers, as of the last probe.
        self.selinux = False

    @property
    def endpoint(self) -> str:
        chosen = self.context.endpoint or self.settings.podman_socket
        return chosen or libpod.default_socket(self.context.env)

    def _image(self) -> str:
        if not self.settings.image:
            raise RealmError(
                SCHEMA_INVALID,
                "the openshell driver needs an image",
                'set image = "NAME@sha256:…" under [drivers.openshell]',
            )
        return self.settings.image

    async def probe(self) -> None:
        self._version = await self.cli.version()
        self._image()
        await self.cli.names(f"{_OWNER}={self.context.owner}")
        info = await self.podman.info()
        machine.require_controllers(info)
        self.selinux = machine.selinux_confines(info)

    async def create(self, session: str, spec: SandboxSpec) -> Sandbox:
        async with self._creating:
            if session not in self._sandboxes:
                try:
                    self._sandboxes[session] = await self._create(session, spec)
                except Exception:
                    await self.remove(session)
                    raise
            return self._sandboxes[session]

    async def _create(self, session: str, spec: SandboxSpec) -> OpenShellSandbox:
        version = self._version or await self.cli.version()
        request = self._prepare(session, spec)
        await startup.make_ready(self.cli, version, request)
        folder = self._folder / session / "commands"
        sandbox = OpenShellSandbox(request.name, spec, self.cli, version, folder)
        sandbox.watch(self.podman, await self._verified_container(request))
        sandbox.limits = {"memory_mb": request.memory_mb, "cpus": request.cpus}
        await startup.try_out(sandbox, self.selinux)
        return sandbox

    def _prepare(self, session: str, spec: SandboxSpec) -> argv.Request:
        """Write the policy, and say what to ask for."""
        folder = self._folder / checked(session)
        for path in (self._folder, folder, folder / "commands"):
            path.mkdir(0o700, parents=True, exist_ok=True)
        mounts = all_mounts(spec, Mount("write", COMMANDS, str(folder / "commands")))
        if not all(is_unicode(mount.source) for mount in mounts):
            raise startup.failed("a path to mount is not UTF-8", "rename it, or use another driver")
        user = inside.account()
        document = policy.document(mounts, user.uid, user.gid, self.settings.readable)
        atomic.write(
            folder / "policy.json",
            json.dumps(policy.with_hosts(document, spec.allowed), indent=2).encode(),
        )
        return argv.Request(
            name=sandbox_name(session),
            image=self._image(),
            labels={"io.realm.managed": "true", _OWNER: self.context.owner},
            policy_file=str(folder / "policy.json"),
            mounts=mounts,
            # With no limit given, the gateway would set one of two cores.
            cpus=spec.limits.get("cpus", os.cpu_count() or 1),
            memory_mb=max(int(spec.limits["memory_mb"]), spec.needs.memory_bytes >> 20),
        )

    async def _verified_container(self, request: argv.Request) -> str:
        found = await self.podman.list(verify.MANAGED | {verify.NAME: request.name})
        workloads = [one for one in found if one["Labels"].get(verify.ROLE) != "supervisor"]
        if len(workloads) != 1:
            raise startup.failed(
                f"Podman at {self.endpoint} has {len(workloads)} containers for it, not one",
                "use a local Podman gateway, and set podman_socket under [drivers.openshell]",
            )
        container: str = workloads[0]["Id"]
        inspect = await self.podman.inspect(container) or {}
        pinned = (await self.podman.image(request.image) or {}).get("Id")
        if failed := verify.failed_properties(request, inspect, pinned):
            raise startup.failed(
                f"its container lacked: {', '.join(failed)}",
                "look in the gateway's settings for what overrides that",
            )
        return container

    async def list(self) -> list[str]:
        if not self._folder.exists():
            # This state folder never used OpenShell, which need not even be installed.
            return []
        # Labels do not reach the containers, so for those the owner shows only in the name.
        containers = await self.podman.list(verify.MANAGED)
        names = {one["Labels"].get(verify.NAME, "") for one in containers}
        names.update(await self.cli.names(f"{_OWNER}={self.context.owner}"))
        # A start that was cut short may have left only its folder.
        names.update(map(sandbox_name, os.listdir(self._folder)))
        ours = (name for name in names if name.startswith(sandbox_name(self.context.owner)))
        return sorted(name.removeprefix("realm-") for name in ours)

    async def remove(self, session: str) -> None:
        if sandbox := self._sandboxes.pop(session, None):
            sandbox.close()
        if not self._folder.exists() or not session.startswith(self.context.owner):
            return
        name = sandbox_name(session)
        try:
            await self.cli.delete(name)
            # Since 0.1 a deletion may still be pending.
            with trio.move_on_after(5):
                while await self.cli.get(name):
                    await trio.sleep(startup.POLL_SECONDS)
        finally:
            # Also when the gateway is down: nothing may go on running.
            for one in await self.podman.list(verify.MANAGED | {verify.NAME: name}):
                await self.podman.remove(one["Id"])
        shutil.rmtree(self._folder / session, ignore_errors=True)
