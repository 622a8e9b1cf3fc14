"""Creates and starts a container whose main process is Realm's guest. For this driver alone."""

import os
import socket
from dataclasses import replace
from pathlib import Path
from typing import Any

import trio

from realm.guest import seccomp
from realm.guest.launch import GUEST_MOUNT, PYTHON, all_mounts, guest_argv
from realm.guest.local import LocalSandbox
from realm.policy import inside
from realm.policy.containers import is_unicode
from realm.ports import Code, Command, Mount, Process, RealmError, SandboxSpec
from realm.wire import peer_of, socket_address
from realm_libpod import mount_table, transport
from realm_libpod.client import Client
from realm_libpod.hardening import CPU_PERIOD, Bind, Limits, Profile, failed_properties

PODMAN_IMAGE_UNUSABLE = Code("PODMAN_IMAGE_UNUSABLE")
PODMAN_NOT_HARDENED = Code("PODMAN_NOT_HARDENED")
PODMAN_PATH_UNSUPPORTED = Code("PODMAN_PATH_UNSUPPORTED")

LOG = "log"
_CONTROL = f"{inside.ROOT}/control"
# The container's root sets it up and then has no process. On the host it is nobody at all.
_UNUSED_HOST_ID = 2_147_000_000


class Container(LocalSandbox):
    def __init__(
        self, id: str, spec: SandboxSpec, control: socket.socket, env: dict[str, str]
    ) -> None:
        super().__init__(id, spec, control)
        self._image_env = env

    async def spawn(self, command: Command) -> Process:
        if self._image_env:
            command = replace(command, env=self._image_env | dict(command.env))
        return await super().spawn(command)

    async def keep_only(self, profile: Profile) -> None:
        """Unmount what `mounts.conf` added, and raise if anything else is there unasked."""
        table = mount_table.read(self._pid)
        if copies := mount_table.removable_copies(table, self.id):
            # Without an image the root is Realm's to delete, and Podman made these as another id.
            steps = ("unmount",) if profile.image else ("unmount", "prune")
            await self._change([(step, point, "") for step in steps for point in copies])
            table = mount_table.read(self._pid)
        wanted = [mount_table.as_mounted(bind, self._pid) for bind in profile.binds]
        if extra := mount_table.unexpected(table, self.id, wanted, mount_table.read("self")):
            raise RealmError(
                PODMAN_NOT_HARDENED,
                "Podman's container had mounts that Realm did not ask for, and is removed: "
                + ", ".join(extra),
                "remove what adds them from Podman's mounts.conf or its OCI hooks",
            )


def profile_for(
    spec: SandboxSpec, control: Path, limits: Limits | None, image: str | None
) -> Profile:
    mounts = all_mounts(spec, GUEST_MOUNT, Mount("read", _CONTROL, str(control)))
    binds = [
        Bind(mount.source, mount.target, mount.kind == "write")
        for mount in mounts
        if mount.kind == "write" or (mount.kind == "read" and os.path.exists(mount.source))
    ]
    for bind in binds:
        if not is_unicode(bind.source):
            raise RealmError(
                PODMAN_PATH_UNSUPPORTED,
                f"Podman cannot mount {bind.source}: the path is not UTF-8",
                'rename it, or use driver = "bwrap"',
            )
    scratch = tuple(path for path in inside.SCRATCH if path != str(spec.workspace))
    hidden = tuple(mount.target for mount in mounts if mount.kind == "hide")
    return Profile(tuple(binds), scratch, hidden, limits, image)


def _make_root(root: Path, spec: SandboxSpec, profile: Profile) -> None:
    """An empty tree to show the host's tools in, so that no image is needed."""
    links = [mount for mount in spec.mounts if mount.kind == "link"]
    # A folder that rootless Podman had to make would be another id's, and could not be emptied.
    for target in [
        *(b.target for b in profile.binds),
        *(m.target for m in links),
        *profile.scratch,
    ]:
        (root / target.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
    for link in links:
        (root / link.target.lstrip("/")).symlink_to(link.source)


def _identity(rootless: bool) -> dict[str, Any]:
    """Run as the account of `inside`, which on the host is this user."""
    user = inside.account()
    identity: dict[str, Any] = {"user": f"{user.uid}:{user.gid}"}
    if rootless:
        return identity | {"userns": {"nsmode": "keep-id"}}
    mappings = {
        name: [
            {"container_id": 0, "host_id": _UNUSED_HOST_ID, "size": number},
            {"container_id": number, "host_id": host_id, "size": 1},
        ]
        for name, number, host_id in (
            ("UIDMap", user.uid, os.geteuid()),
            ("GIDMap", user.gid, os.getegid()),
        )
    }
    return identity | {"userns": {"nsmode": "private"}, "idmappings": mappings}


class Launch:
    """One start. `folder` is the session's own, and the caller removes it and the container."""

    def __init__(self, client: Client, name: str, folder: Path, spec: SandboxSpec) -> None:
        self._client = client
        self._name = name
        self._folder = folder
        self._control = folder / "control"
        self._spec = spec

    async def run(
        self, labels: dict[str, str], rootless: bool, limits: Limits | None, image: str | None
    ) -> Container:
        self._control.mkdir(0o700)
        (self._control / "filter").write_bytes(seccomp.program())
        profile = profile_for(self._spec, self._control, limits, image)
        with self._listen() as listener:
            created = await self._create(profile, labels, rootless)
            _require(failed_properties(profile, created))
            return await self._start(listener, created, profile)

    def _listen(self) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        folder = os.open(self._control, os.O_PATH)
        try:
            listener.bind(socket_address(folder, "socket"))
        finally:
            os.close(folder)
        listener.listen(1)
        return listener

    async def _create(
        self, profile: Profile, labels: dict[str, str], rootless: bool
    ) -> dict[str, Any]:
        source = {"image": profile.image, "raw_image_name": profile.image}
        if not profile.image:
            _make_root(self._folder / "root", self._spec, profile)
            source = {"rootfs": str(self._folder / "root")}
        python, *arguments = guest_argv(
            f"{_CONTROL}/socket",
            f"{_CONTROL}/filter",
            python="python3" if profile.image else PYTHON,
        )
        request = {
            **profile.request(),
            **source,
            **_identity(rootless),
            "name": self._name,
            "labels": labels,
            "entrypoint": [python],
            "command": arguments,
            "work_dir": "/",
            "hostname": inside.HOSTNAME,
            "init": False,
            "systemd": "false",
            "stop_timeout": 0,
            "healthconfig": {"Test": ["NONE"]},
            "log_configuration": {"driver": "k8s-file", "path": str(self._folder / LOG)},
            "use_image_resolve_conf": True,
            # With the host's tools, Realm's own files stand in for these.
            "use_image_hosts": not profile.image,
            "use_image_hostname": True,
            "manage_password": bool(profile.image),
            "base_hosts_file": "none",
        }
        response = await transport.request(
            self._client.socket, "POST", "/containers/create", json=request
        )
        if response.status_code == 404 and profile.image:
            raise RealmError(
                PODMAN_IMAGE_UNUSABLE,
                "Podman does not have the image, and Realm never pulls one",
                f"podman pull {profile.image}",
            )
        transport.body(response, "create the container")
        return await self._client.inspect(self._name) or {}

    async def _start(
        self, listener: socket.socket, created: dict[str, Any], profile: Profile
    ) -> Container:
        image = profile.image
        path = f"/containers/{created['Id']}/start"
        response = await transport.request(self._client.socket, "POST", path)
        if image and response.is_error and "python3" in response.text:
            raise _unusable("it has no python3 on its PATH")
        transport.body(response, "start the container")
        while not await _ready_within(listener, 0.2):
            state = (await self._client.inspect(self._name) or {}).get("State", {})
            if not state.get("Running"):
                raise self._guest_failed(image)
        control, _ = listener.accept()
        # Nothing else may connect: the commands to come see this folder too.
        (self._control / "socket").unlink()
        env = dict(entry.partition("=")[::2] for entry in created["Config"]["Env"]) if image else {}
        container = Container(created["Id"], self._spec, control, env)
        try:
            if not await container.ready():
                raise self._guest_failed(image)
            if limits := profile.limits:
                container.limits = {
                    "memory_mb": limits.memory_bytes >> 20,
                    "processes": limits.processes,
                } | ({"cpus": limits.cpu_quota / CPU_PERIOD} if limits.cpu_quota else {})
            await container.attach(pid := peer_of(control)[0])
            _require(_failed_in_kernel(Path(f"/proc/{pid}/status").read_text()))
            await container.keep_only(profile)
        except BaseException:
            with trio.move_on_after(5, shield=True):
                await container.destroy()
            raise
        return container

    def _guest_failed(self, image: str | None) -> RealmError:
        log = self._folder / LOG
        lines = log.read_text(errors="replace").splitlines() if os.access(log, os.R_OK) else []
        # Each line of the log starts with a time, a stream and a flag.
        said = lines[-1].split(" ", 3)[-1][:300] if lines else "it exited"
        if image:
            return _unusable(f"its python3 failed: {said}")
        reason = f"Realm's guest did not start in the container: {said}"
        return RealmError(transport.PODMAN_REFUSED, reason, transport.LOOK)


def _failed_in_kernel(status: str) -> list[str]:
    """`inspect` does not show seccomp at all."""
    expected = {"Seccomp": "2", "NoNewPrivs": "1", "CapBnd": "0" * 16}
    return [name for name, value in expected.items() if f"\n{name}:\t{value}\n" not in status]


async def _ready_within(listener: socket.socket, seconds: float) -> bool:
    with trio.move_on_after(seconds):
        await trio.lowlevel.wait_readable(listener)
        return True
    return False


def _require(failed: list[str]) -> None:
    if failed:
        raise RealmError(
            PODMAN_NOT_HARDENED,
            f"Podman's container lacked what Realm asked for, and is removed: {', '.join(failed)}",
            "look in containers.conf for a default that overrides it",
        )


def _unusable(why: str) -> RealmError:
    return RealmError(
        PODMAN_IMAGE_UNUSABLE,
        f"the image cannot run Realm's guest: {why}",
        "use an image with Python 3.11 or later, or remove image to use the host's tools",
    )
