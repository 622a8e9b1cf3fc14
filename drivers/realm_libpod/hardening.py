"""The hardening profile of a container, and a pure check of it against `inspect`.

Podman ignores a key that it does not know, and drops limits that it cannot set. So only what
`inspect` reports counts.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from realm.policy.containers import digest_of, unproven

CPU_PERIOD = 100_000
_NAMESPACES = ("pid", "ipc", "uts", "cgroup")


@dataclass(frozen=True)
class Limits:
    processes: int
    memory_bytes: int
    cpu_quota: int | None


@dataclass(frozen=True)
class Bind:
    source: str
    target: str
    writable: bool


@dataclass(frozen=True)
class Profile:
    binds: tuple[Bind, ...]
    #: Writable and empty, and read-only and empty.
    scratch: tuple[str, ...]
    hidden: tuple[str, ...]
    limits: Limits | None
    image: str | None

    def request(self) -> dict[str, Any]:
        """This profile's part of a create request."""
        guarded = ["nosuid", "nodev"]
        mounts = [
            _mount(
                "bind", one.source, one.target, "rbind", "rw" if one.writable else "ro", *guarded
            )
            for one in self.binds
        ]
        for paths, options in ((self.scratch, ["rw", "exec", "mode=1777"]), (self.hidden, ["ro"])):
            options += [*guarded, "notmpcopyup"]
            mounts += [_mount("tmpfs", "tmpfs", path, *options) for path in paths]
        request = {
            "cap_drop": ["ALL"],
            "no_new_privileges": True,
            "privileged": False,
            # A labelled container could read its mounts only if the user's files were relabelled.
            "selinux_opts": ["disable"],
            "read_only_filesystem": True,
            "read_write_tmpfs": False,
            "netns": {"nsmode": "none"},
            **{f"{name}ns": {"nsmode": "private"} for name in _NAMESPACES},
            "mounts": mounts,
            "image_volume_mode": "ignore",
            "httpproxy": False,
            "env_host": False,
        }
        if limits := self.limits:
            request["resource_limits"] = resources = {
                "pids": {"limit": limits.processes},
                "memory": {"limit": limits.memory_bytes, "swap": limits.memory_bytes},
            }
            if limits.cpu_quota:
                resources["cpu"] = {"quota": limits.cpu_quota, "period": CPU_PERIOD}
        return request


def _mount(kind: str, source: str, target: str, *options: str) -> dict[str, Any]:
    return {"type": kind, "source": source, "destination": target, "options": list(options)}


def failed_properties(profile: Profile, inspect: Mapping[str, Any]) -> list[str]:
    """The properties that `inspect` does not prove. A missing field fails."""

    def host(key: str) -> Any:
        return inspect["HostConfig"][key]

    def binds() -> set[Bind]:
        return {Bind(one["Source"], one["Destination"], one["RW"]) for one in inspect["Mounts"]}

    def tmpfs() -> dict[str, bool]:
        return {path: "ro" in options.split(",") for path, options in host("Tmpfs").items()}

    properties: dict[str, Callable[[], object]] = {
        "no capabilities": lambda: not any([inspect["EffectiveCaps"], inspect["BoundingCaps"]]),
        "no new privileges": lambda: "no-new-privileges" in host("SecurityOpt"),
        "not privileged": lambda: host("Privileged") is False,
        "no SELinux label": lambda: inspect["ProcessLabel"] == "",
        "read-only root": lambda: host("ReadonlyRootfs") is True,
        "no network": lambda: host("NetworkMode") == "none",
        "private namespaces": lambda: host("PidMode") == host("IpcMode") == "private",
        "no devices": lambda: not host("Devices"),
        "tmpfs": lambda: (
            tmpfs() == dict.fromkeys(profile.scratch, False) | dict.fromkeys(profile.hidden, True)
        ),
        "expected mounts": lambda: binds() == set(profile.binds),
    }
    if image := profile.image:
        properties["pinned image"] = lambda: (
            digest_of(image)
            in (
                inspect["ImageDigest"],
                # The pin of a multi-platform image is the digest of its list.
                digest_of(inspect["ImageName"]),
            )
        )
    if limits := profile.limits:
        properties |= {
            "process limit": lambda: host("PidsLimit") == limits.processes,
            "memory limit": lambda: host("Memory") == host("MemorySwap") == limits.memory_bytes,
        }
        if limits.cpu_quota:
            properties["CPU limit"] = lambda: host("CpuQuota") == limits.cpu_quota
    return unproven(properties)
