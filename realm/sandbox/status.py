"""The shape of `realm status`, which the client also needs when there is no daemon to ask."""

from realm.folders import Folders
from realm.git import shared_folder
from realm.protocol.results import SessionStatus
from realm.settings.loading import for_workspace
from realm.settings.model import Settings
from realm.workspace import location
from realm.workspace.state import predecessor, state_folder


def without_session(workspace: str, folders: Folders) -> SessionStatus:
    location.check(workspace, folders)
    loaded = for_workspace(folders, workspace)
    return {**unbound(workspace, loaded.settings, folders), "untrusted": loaded.untrusted}


def unbound(workspace: str, settings: Settings, folders: Folders) -> SessionStatus:
    own = state_folder(folders, workspace)
    stored = (own / "history").glob("history.db*")
    shared = shared_folder.find(workspace, folders)
    earlier = predecessor(folders, workspace, own)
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
        "unwatched": None,
        "previous": earlier.name if earlier else None,
        "daemon_pid": None,
    }
