"""Removes abandoned capture plans: by age and never by count, so one in use is never lost."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

FOLDER = "capture-plans"
MAX_AGE_SECONDS = 600
_PRUNABLE = re.compile(r"[0-9a-f]{64}\.json|\.tmp.*", re.DOTALL)


def abandoned(name: str, mtime: float, now: float) -> bool:
    return _PRUNABLE.fullmatch(name) is not None and now - mtime > MAX_AGE_SECONDS


def prune(folder: Path) -> None:
    """One directory read. Errors are ignored: the next pass tries again."""
    now = time.time()
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if abandoned(entry.name, entry.stat(follow_symlinks=False).st_mtime, now):
                    os.unlink(entry)


def prune_all(workspaces: Path) -> None:
    with suppress(OSError):
        for workspace in workspaces.iterdir():
            prune(workspace / FOLDER)
