"""The shape of `realm status`, which the client also needs when there is no daemon to ask."""

import time
from functools import lru_cache
from typing import Any

from realm.folders import Folders
from realm.policy import git_folders, workspaces
from realm.policy.settings import Settings, for_workspace, workspace_folder


def without_session(workspace: str, folders: Folders) -> dict[str, Any]:
    workspaces.check(workspace, folders)
    loaded = for_workspace(folders, workspace)
    return unbound(workspace, loaded.settings, folders) | {"untrusted": loaded.untrusted}


def unbound(workspace: str, settings: Settings, folders: Folders) -> dict[str, Any]:
    stored = (workspace_folder(folders, workspace) / "history").glob("history.db*")
    shared = git_folders.shared_folder(workspace, folders)
    return {
        "history_bytes": sum(one.stat().st_size for one in stored)
        if settings.history.enabled
        else None,
        "not_covered": [shared] if shared else [],
        "state": "unbound",
        "reason": "not started",
        "code": None,
        "since": None,
        "workspace": workspace,
        "session": None,
        "driver": settings.driver,
        "runtime": settings.runtime,
        "bridge": settings.bridge,
        "terminal": None,
        "peer": None,
        "jobs": 0,
        "read_only": [],
        "hidden": [],
        "hidden_count": 0,
        "protected": [],
        "limits": None,
        "allowed": [*settings.network.allow, *settings.network.private],
        "forwards": [],
        "untrusted": None,
        "daemon_pid": None,
    }


def timestamp(seconds: float) -> str:
    return f"{_to_the_second(int(seconds))}.{int(seconds % 1 * 1000):03}+00:00"


@lru_cache(maxsize=1)
def _to_the_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
