"""Finds a process's cgroups, and reads how often their limits were hit."""

import os
import re
from contextlib import suppress
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
#: The controller that enforces each of Realm's limits.
CONTROLLERS = {"memory_mb": "memory", "processes": "pids", "cpus": "cpu"}
#: The fix for a user to whom systemd gives only some of them. Often it keeps cpu back.
DELEGATE = (
    "have systemd give users every controller: sudo mkdir -p /etc/systemd/system/user@.service.d "
    "&& printf '[Service]\\nDelegate=cpu memory pids\\n' "
    "| sudo tee /etc/systemd/system/user@.service.d/delegate.conf, and then reboot"
)
# The controller, its files on cgroup v1 and v2, and the counter in them.
_COUNTERS = {
    "memory_mb": ("memory", ("memory.oom_control", "memory.events"), rb"^oom_kill (\d+)"),
    "processes": ("pids", ("pids.events",), rb"^max (\d+)"),
}


def folder_of(pid: int | str, controller: str) -> tuple[Path, int]:
    """The cgroup that holds `pid` for a controller, and whether that is version 1 or 2."""
    unified = ""
    for line in Path(f"/proc/{pid}/cgroup").read_text(errors="surrogateescape").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return ROOT / controller / path.lstrip("/"), 1
        if not controllers:
            unified = path.lstrip("/")
    return ROOT / unified, 2


class Meter:
    def __init__(self, pid: int) -> None:
        self._counters: list[tuple[str, int, re.Pattern[bytes]]] = []
        for limit, (controller, names, pattern) in _COUNTERS.items():
            # In a cgroup that it shares with the daemon, others would be counted too.
            if (found := folder_of(pid, controller)) != folder_of("self", controller):
                for name in names:
                    with suppress(OSError):
                        fd = os.open(found[0] / name, os.O_RDONLY)
                        self._counters.append((limit, fd, re.compile(pattern, re.MULTILINE)))

    def read(self) -> dict[str, int]:
        counts = {}
        for limit, fd, pattern in self._counters:
            try:
                if match := pattern.search(os.pread(fd, 512, 0)):
                    counts[limit] = int(match[1])
            except OSError:
                # The cgroup went with its sandbox.
                continue
        return counts

    def close(self) -> None:
        while self._counters:
            os.close(self._counters.pop()[1])
