"""Where Realm keeps what lasts for a workspace."""

from pathlib import Path

from realm.folders import Folders


def state_folder(folders: Folders, workspace: str) -> Path:
    return Path(folders.state_of(workspace))


def in_a_workspace(folders: Folders, path: str) -> bool:
    """Whether a sandbox may ever have been able to write in the folder `path`."""
    return any(state_folder(folders, str(up)).exists() for up in (path, *Path(path).parents))
