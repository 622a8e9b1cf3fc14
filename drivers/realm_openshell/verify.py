"""A pure check of the container that a Podman gateway made for a sandbox.

OpenShell's own supervisor needs capabilities and, before 0.1, a network, so those are its to judge.
"""

from collections.abc import Mapping
from typing import Any

from realm.policy.containers import unproven
from realm_openshell.argv import Request

MANAGED = {"openshell.managed": "true"}
NAME = "openshell.ai/sandbox-name"
ROLE = "openshell.ai/isolation-role"


def failed_properties(
    request: Request, inspect: Mapping[str, Any], pinned: str | None
) -> list[str]:
    """The properties that `inspect` does not prove. A missing field fails.

    `pinned` is the id of the image that the pin names. The gateway creates a container by that id,
    so the container's own digest may be another of the same image.
    """

    def host(key: str) -> Any:
        return inspect["HostConfig"][key]

    def binds() -> set[tuple[str, str, bool]]:
        found = (one for one in inspect["Mounts"] if one["Type"] == "bind")
        return {(one["Source"], one["Destination"], one["RW"]) for one in found}

    asked = {(mount.source, mount.target, mount.kind == "write") for mount in request.mounts}
    return unproven(
        {
            "not privileged": lambda: host("Privileged") is False,
            "no new privileges": lambda: "no-new-privileges" in host("SecurityOpt"),
            "own processes": lambda: host("PidMode") == "private",
            "own network": lambda: host("NetworkMode") not in ("host", ""),
            "memory limit": lambda: 0 < host("Memory") <= request.memory_mb << 20,
            "CPU limit": lambda: (
                0 < host("CpuQuota") / (host("CpuPeriod") or 100_000) <= request.cpus + 0.001
            ),
            "pinned image": lambda: pinned and inspect["Image"] == pinned,
            "expected mounts": lambda: asked <= binds(),
            # The gateway adds its supervisor and certificates, under names of its own.
            "no other mount": lambda: all(
                "openshell" in target and not writable for _, target, writable in binds() - asked
            ),
        }
    )
