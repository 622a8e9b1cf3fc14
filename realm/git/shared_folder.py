"""Finds the git folder of a linked worktree or a submodule, which lies outside the workspace.

A command can write the workspace's `.git` file, so the folder that it names must point back.
"""

import os

from realm.folders import Folders, within
from realm.git import config as git_config
from realm.workspace.location import private_folders

_MAX_BYTES = 8192


def pointer(file: str, prefix: str = "") -> str | None:
    """Where a file such as `.git` or `commondir` leads."""
    if not os.path.isfile(file):
        return None
    with open(file, "rb") as opened:
        text = os.fsdecode(opened.read(_MAX_BYTES)).rstrip("\r\n")
    if not text.startswith(prefix):
        return None
    return os.path.realpath(os.path.join(os.path.dirname(file), text.removeprefix(prefix)))


def _work_tree_of(folder: str) -> str | None:
    if not os.path.isfile(f"{folder}/config"):
        return None
    with open(f"{folder}/config", "rb") as file:
        named = dict(git_config.entries(file.read()))["core", None, "worktree"]
    return os.path.realpath(os.path.join(folder, named))


def find(workspace: str, folders: Folders) -> str | None:
    try:
        own = pointer(f"{workspace}/.git", "gitdir: ")
        if own is None or within(own, workspace):
            return None
        if os.path.basename(os.path.dirname(own)) == "worktrees":
            points_back = pointer(f"{own}/gitdir") == f"{workspace}/.git"
            shared = os.path.dirname(os.path.dirname(own))
        else:
            points_back, shared = _work_tree_of(own) == workspace, own
    except OSError, ValueError, KeyError:
        return None
    holds_private = any(within(path, shared) for path in private_folders(folders))
    is_repository = os.path.isdir(f"{shared}/objects") and os.path.isfile(f"{shared}/HEAD")
    return shared if points_back and is_repository and not holds_private else None
