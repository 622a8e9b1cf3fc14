"""Ends the process of a container that Podman, killed while starting it, takes for unstarted."""

import os
import signal
from contextlib import suppress
from pathlib import Path

#: The states of a listed container for which Podman knows of no process.
UNSTARTED = ("created", "configured")


def end(log: Path) -> None:
    """Its monitor, conmon, names the container's log among its arguments, and exits with it."""
    mark = os.fsencode(f"k8s-file:{log}")
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            # Any user can give a process any arguments.
            if mark in file.read().split(b"\0") and os.fstat(file.fileno()).st_uid == os.geteuid():
                for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                    os.kill(int(child), signal.SIGKILL)
