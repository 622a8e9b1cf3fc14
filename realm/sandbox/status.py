"""The shape of `realm status`, which the client also needs when there is no daemon to ask."""

import os
from contextlib import closing, suppress
from pathlib import Path
lazy import sqlite3

from realm.folders import Folders
from realm.protocol.results import SessionStatus
from realm.settings.loading import for_workspace
from realm.settings.model import Settings
from realm.workspace import location
from realm.workspace.state import predecessor, state_folder


def without_session(workspace: str, folders: Folders) -> SessionStatus:
    location.check(workspace, folders)
    loaded = for_workspace(folders, workspace)
    own = state_folder(folders, workspace)
    report = unbound(workspace, loaded.settings, own, _count_held(own))
    return {**report, "untrusted": loaded.untrusted, "previous": previous(workspace, folders, own)}


def previous(workspace: str, folders: Folders, own: Path) -> str | None:
    return earlier.name if (earlier := predecessor(folders, workspace, own)) else None


def _count_held(own: Path) -> int:
    if not (file := own / "history/history.db").exists():
        return 0
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True)) as db,
    ):
        return int(db.execute("SELECT count(DISTINCT path) FROM held").fetchone()[0])
    return 0


def _history_bytes(own: Path) -> int:
    size = 0
    for name in ("history.db", "history.db-wal"):
        with suppress(OSError):
            size += os.stat(f"{own}/history/{name}").st_size
    return size


def unbound(workspace: str, settings: Settings, own: Path, held: int) -> SessionStatus:
    """`own` is the workspace's state folder."""
    return {
        "history_bytes": _history_bytes(own) if settings.history.enabled else None,
        "not_covered": list(settings.files.shared),
        "shared": list(settings.files.shared),
        "dependencies": [],
        "held": held,
        "pending": {},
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
        "unwatched": None,
        "previous": None,
        "daemon_pid": None,
    }
