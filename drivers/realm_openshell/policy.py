"""The policy that OpenShell enforces inside a sandbox."""

from collections.abc import Collection, Sequence
from typing import Any

from realm.ports import Mount

# Under `hard_requirement` a listed path must exist, so these are the ones that every image has.
_SYSTEM = ("/usr", "/bin", "/lib", "/etc", "/proc", "/dev/urandom")
_SCRATCH = ("/tmp", "/dev/null")


def document(mounts: Sequence[Mount], uid: int, gid: int, more: Sequence[str]) -> dict[str, Any]:
    """`more` are further folders of the image that commands may read and run programs from."""
    if not uid or not gid:
        raise ValueError("a sandbox never runs as root")
    return {
        "version": 1,
        "filesystem_policy": {
            "include_workdir": False,
            "read_only": [*_SYSTEM, *more, *(m.target for m in mounts if m.kind == "read")],
            "read_write": [*_SCRATCH, *(m.target for m in mounts if m.kind == "write")],
        },
        # The default, `best_effort`, goes on without Landlock if the kernel lacks it.
        "landlock": {"compatibility": "hard_requirement"},
        "process": {"run_as_user": str(uid), "run_as_group": str(gid)},
        "network_policies": {},
    }


def with_hosts(policy: dict[str, Any], allowed: Collection[tuple[str, int]]) -> dict[str, Any]:
    """OpenShell never allows loopback. Its `*` is one label, and `**` any number."""
    endpoints = [
        {"host": host.replace("*", "**"), "port": port, "tls": "skip"}
        for host, port in sorted(allowed)
        if host != "localhost"
    ]
    rule = {"name": "realm", "endpoints": endpoints, "binaries": [{"path": "/**"}]}
    return policy | {"network_policies": {"realm": rule} if endpoints else {}}
