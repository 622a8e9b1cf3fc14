"""What Podman's machine must be like for OpenShell's sandboxes, judged from `podman info`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from realm.kernel.errors import CAPABILITY_MISSING
from realm.ports import RealmError

SELINUX_PROBLEM = "SELinux keeps Podman's containers out of your folders"
SELINUX_FIX = (
    "set label = false under [containers] in the containers.conf of the gateway's Podman, "
    "and restart Podman's service; or use the bwrap driver"
)
ENFORCE = Path("/sys/fs/selinux/enforce")


def require_controllers(info: Mapping[str, Any]) -> None:
    """The gateway limits both for every sandbox, whatever Realm asks for."""
    if lacking := sorted({"cpu", "memory"} - set(info["host"].get("cgroupControllers") or ())):
        raise RealmError(
            CAPABILITY_MISSING,
            f"OpenShell limits CPU and memory, and Podman cannot limit {' or '.join(lacking)} here",
            "with cgroup v2, put `Delegate=cpu memory pids` under [Service] in "
            "/etc/systemd/system/user@.service.d/delegate.conf, and log in again",
        )


def selinux_confines(info: Mapping[str, Any]) -> bool:
    """Whether containers get a label, and the kernel enforces it."""
    if not info["host"].get("security", {}).get("selinuxEnabled"):
        return False
    with suppress(OSError):
        return ENFORCE.read_text().strip() != "0"
    return True
