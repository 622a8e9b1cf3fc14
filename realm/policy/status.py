"""The shape of `realm status`, which the client also needs when there is no daemon to ask."""

from datetime import UTC, datetime
from typing import Any

from realm.folders import Folders
from realm.policy import workspaces
from realm.policy.settings import Settings, files, load


def settings_for(workspace: str, folders: Folders) -> Settings:
    workspaces.check(workspace, folders)
    return load(files(folders, workspace)).settings


def unbound(workspace: str, settings: Settings) -> dict[str, Any]:
    return {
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
        "daemon_pid": None,
    }


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
