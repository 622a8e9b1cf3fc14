"""Finds the state folder of a workspace: its history, grants, home and audit log. It only reads.

Each `workspaces/<id>` has a record that names the folder which it belongs to. `index/` has symlinks
to them, by that folder's identity and by its path, so that no look-up has to read every record.
"""

import hashlib
import itertools
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from realm.folders import Folders
from realm.kernel import state_files
from realm.kernel.errors import RealmError
from realm.workspace.identity import birth_of, identity_of

RECORD = "workspace.json"
#: The identity in a record whose folder has adopted other state.
DETACHED = "detached"


class WorkspaceRecord(NamedTuple):
    """No pydantic model: `realm why` reads it, and that import would double its time."""

    #: Where the folder was when it was last used, and the mount point above it.
    path: str
    mount: str
    #: Empty where the file system cannot tell one folder from the next, so the path has to do.
    identity: str
    #: The id of the state that an earlier folder at this path left.
    previous: str | None = None
    #: How long the state outlasts the folder. None is the default of `history.keep_days`.
    keep_days: int | None = None
    max_store_mb: int | None = None
    format: int = 1

    def describes(self, path: str) -> bool:
        """Whether the folder that is now at `path` is this record's."""
        now = identity_of(path)
        if self.identity == DETACHED or (self.identity and now):
            return self.identity == now
        return path == self.path and os.path.isdir(path)


def workspaces_folder(folders: Folders) -> Path:
    return Path(folders.state, "workspaces")


def id_for(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def link_by_path(folders: Folders, path: str) -> str:
    return f"{folders.state}/index/path-{id_for(path)}"


def link_by_identity(folders: Folders, identity: str) -> str:
    return f"{folders.state}/index/folder-{identity}"


def _linked(folders: Folders, link: str) -> Path | None:
    try:
        return workspaces_folder(folders) / os.path.basename(os.readlink(link))
    except OSError:
        return None


def _validated(fields: Any) -> WorkspaceRecord:
    with suppress(TypeError):
        record, kinds = WorkspaceRecord(**fields), WorkspaceRecord.__annotations__.values()
        is_id = re.fullmatch("([0-9a-f]{16})?", record.previous or "")
        if record.format == 1 and is_id and all(map(isinstance, record, kinds, strict=True)):
            return record
    raise ValueError


def read_record(state: Path) -> WorkspaceRecord | None:
    """None if it is absent or damaged: the next use of the workspace writes it again."""
    with suppress(RealmError):
        return state_files.load(state / RECORD, _validated, "")
    return None


def last_use(state: Path) -> float:
    """Every operation that changes something is written to the audit log."""
    times = [0.0]
    for path in (state / "audit/head", state / "config.toml", state / "history", state / "home"):
        with suppress(OSError):
            times.append(path.stat().st_mtime)
    return max(times)


def latest_at(folders: Folders, path: str) -> Path:
    """The state of whichever folder was last used at `path`. It may not exist."""
    linked = _linked(folders, link_by_path(folders, path))
    return linked or workspaces_folder(folders) / id_for(path)


def state_folder(folders: Folders, workspace: str) -> Path:
    """The state of the folder that is at `workspace`, or where its first use will put that."""
    if not os.path.isdir(workspace):
        return latest_at(folders, workspace)
    identity = identity_of(workspace)
    followed = _linked(folders, link_by_identity(folders, identity)) if identity else None
    for state in filter(None, (followed, latest_at(folders, workspace))):
        if record := read_record(state):
            # A bind mount or a snapshot shows one identity at two paths, and each is a workspace.
            if record.describes(workspace) and (
                record.path == workspace or not record.describes(record.path)
            ):
                return state
        elif state.exists() and (state == followed or _is_unclaimed_for(state, workspace)):
            return state
    for attempt in itertools.count():
        name = id_for(f"{workspace}\0{identity}\0{attempt}" if attempt else workspace)
        if record := read_record(state := workspaces_folder(folders) / name):
            if record.path == workspace and record.describes(workspace):
                break
        elif _is_unclaimed_for(state, workspace):
            break
    return state


def _is_unclaimed_for(state: Path, workspace: str) -> bool:
    """Version 0.1.0 left no record. Such state is not for a folder made after its last use."""
    used = last_use(state)
    return not used or birth_of(workspace) / 1e9 <= used


def predecessor(folders: Folders, workspace: str, own: Path) -> Path | None:
    """The state that an earlier folder left at this path, unless it has gone on to another.

    `own` is the workspace's `state_folder`.
    """
    if record := read_record(own):
        earlier = workspaces_folder(folders) / record.previous if record.previous else own
    else:
        earlier = latest_at(folders, workspace)
    if earlier == own:
        return None
    left = read_record(earlier)
    is_here = left.path == workspace if left else bool(last_use(earlier))
    return earlier if is_here else None


def in_a_workspace(folders: Folders, path: str) -> bool:
    """Whether a sandbox may ever have been able to write in the folder `path`."""
    return any(
        os.path.lexists(link_by_path(folders, up))
        or os.path.exists(f"{folders.state}/workspaces/{id_for(up)}")
        or os.path.lexists(link_by_identity(folders, identity_of(up)))
        for up in map(str, (path, *Path(path).parents))
    )
