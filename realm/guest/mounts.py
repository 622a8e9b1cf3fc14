"""Works out how a running sandbox's mounts must change to be in step with its spec."""

import os
from collections.abc import Iterable
from pathlib import Path

from realm.ports import Mount, SandboxSpec

#: A kind, a target and a source. Beside the kinds of `Mount` there are `seal` (a mount made
#: read-only), `size` (of a tmpfs), `unmount` and `prune` (a mount point that is left).
Change = tuple[str, str, str]


def protections(workspace: Path, protected: Iterable[str]) -> list[Change]:
    """For a driver that acts on `SandboxSpec.protected`."""
    return [("protect", path, "") for path in protected]


def _in_force(root: str, mount: Mount) -> bool:
    inside = root + mount.target
    try:
        if mount.kind == "link":
            # Once something is mounted at that name, it stays.
            return (
                os.readlink(inside) == mount.source
                if os.path.islink(inside)
                else (os.path.lexists(inside))
            )
        return os.path.samestat(os.lstat(inside), os.stat(mount.source)) and bool(
            os.statvfs(inside).f_flag & os.ST_RDONLY
        )
    except OSError:
        return not os.path.lexists(mount.source) and mount.kind == "read"


def missing(pid: int, spec: SandboxSpec) -> list[Change]:
    """What `spec` asks for that the sandbox of process `pid` does not have right now."""
    root = f"/proc/{pid}/root"
    return [
        (mount.kind, mount.target, mount.source)
        for mount in spec.mounts
        if mount.kind in ("read", "link") and not _in_force(root, mount)
    ]
