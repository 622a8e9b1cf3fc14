"""Stops a command from widening its own workspace.

If it deletes `.git` in a nested repository, the enclosing work tree becomes the outer one.
"""

import os
import shlex
from pathlib import Path

from realm.folders import Folders
from realm.kernel import atomic, errors
from realm.kernel.errors import RealmError
from realm.workspace.state import state_folder


def _marker(workspace: str, folders: Folders) -> Path:
    return state_folder(folders, workspace) / "work-tree"


def remember(workspace: str, folders: Folders) -> None:
    if os.path.lexists(f"{workspace}/.git") and not _marker(workspace, folders).exists():
        atomic.write(_marker(workspace, folders), b"", durable=False)


def forget_if_gone(workspace: str, folders: Folders) -> None:
    if not os.path.lexists(f"{workspace}/.git"):
        _marker(workspace, folders).unlink(missing_ok=True)


def check(found_from: str, workspace: str, folders: Folders) -> None:
    """Refuse a workspace that was found by passing a folder which used to be a work tree."""
    folder = found_from
    while len(folder) > len(workspace):
        if _marker(folder, folders).exists():
            raise RealmError(
                errors.WORKSPACE_REFUSED,
                f"the .git of {folder} is gone, which would widen the sandbox to {workspace}",
                f"name the workspace with -C, or accept that: realm -C {shlex.quote(folder)} down",
            )
        folder = os.path.dirname(folder)
