"""Ties a state folder to the folder that it is for. Only the daemon does this."""

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

from realm.folders import Folders, make_private
from realm.kernel import atomic, errors
from realm.kernel.errors import RealmError
from realm.workspace import file_systems, state
from realm.workspace.identity import identity_of
from realm.workspace.state import WorkspaceRecord


class Claim:
    """A folder and its state folder, as they were when the workspace was opened."""

    def __init__(self, folders: Folders, path: str, state_folder: Path) -> None:
        self.path = path
        self.state_folder = state_folder
        before = state.read_record(state_folder)
        self.is_new = before is None
        earlier = None if before else state.predecessor(folders, path, state_folder)
        self.record = _bind(folders, path, state_folder, before, earlier)
        #: For the first caller in a new folder at an old path.
        self.notice = _offer_to_adopt(path) if earlier else None
        self._found = os.stat(path)
        self._record_file = str(state_folder / state.RECORD)

    def is_current(self) -> bool:
        """Whether both are still where they were. It is asked for every request."""
        return self._is_in_place() and os.access(self._record_file, os.F_OK)

    def is_replaced(self) -> bool:
        """Whether another folder is at the path."""
        return not self._is_in_place() and os.path.isdir(self.path)

    def _is_in_place(self) -> bool:
        if self.record.identity:
            return identity_of(self.path) == self.record.identity
        try:
            return os.path.samestat(os.stat(self.path), self._found)
        except OSError:
            return False

    def require_current(self) -> None:
        """Whatever is at the path now must not be recorded, guarded or restored in its place."""
        if not self.is_current():
            reason = f"the workspace {self.path}, or its state, was moved or deleted"
            fix = "go to the folder where the project is now, and carry on there"
            raise RealmError(errors.WORKSPACE_MISSING, reason, fix)

    def keep_for(self, days: int, megabytes: int) -> None:
        """The settings that say so may be gone, with the folder, by the time that it matters."""
        if (days, megabytes) != (self.record.keep_days, self.record.max_store_mb):
            self.record = self.record._replace(keep_days=days, max_store_mb=megabytes)
            # On a full disk, `gc` must still run.
            with suppress(RealmError):
                _write(self.state_folder, self.record)


def _offer_to_adopt(path: str) -> str:
    return (
        "this folder starts clean; to take over the history, grants and home of the earlier "
        f"folder at this path: realm -C {shlex.quote(path)} adopt"
    )


def _bind(
    folders: Folders,
    path: str,
    state_folder: Path,
    before: WorkspaceRecord | None,
    earlier: Path | None,
) -> WorkspaceRecord:
    kinds = file_systems.mounted()
    mount = file_systems.mount_point(path, kinds)
    if kinds.get(mount) == "overlay" and not (before and before.describes(path)):
        # The first write copies a folder up from a container's image, with a new time of birth.
        with suppress(OSError):
            os.chown(path, -1, -1)
    record = WorkspaceRecord(
        path=path,
        mount=mount,
        identity=identity_of(path) if kinds.get(mount) in file_systems.LOCAL else "",
        previous=earlier.name if earlier else before.previous if before else None,
        keep_days=before.keep_days if before else None,
        max_store_mb=before.max_store_mb if before else None,
    )
    make_private(state_folder)
    # The links first: with a record that a crash or a power cut lost, they still lead here.
    _link(state.link_by_path(folders, path), state_folder)
    if record.identity:
        _link(state.link_by_identity(folders, record.identity), state_folder)
    if record != before:
        _write(state_folder, record)
    return record


def transfer(folders: Folders, path: str, chosen: Path) -> Path | None:
    """Give the folder at `path` the state `chosen`. Returns the state that it had, which stays."""
    own = state.state_folder(folders, path)
    if own.exists():
        record = _bind(folders, path, own, state.read_record(own), None)
        _write(own, record._replace(identity=state.DETACHED, previous=None))
    before = state.read_record(chosen)
    _bind(folders, path, chosen, before and before._replace(previous=None), None)
    return own if own.exists() else None


def mark_writable(folders: Folders, path: str) -> None:
    """From now on, `in_a_workspace` holds for the folder at `path`, wherever it is moved."""
    links = [state.link_by_path(folders, path)]
    links += [state.link_by_identity(folders, one) for one in [identity_of(path)] if one]
    for link in links:
        if not os.path.lexists(link):
            _link(link, state.state_folder(folders, path))


def _link(link: str, state_folder: Path) -> None:
    text = f"../workspaces/{state_folder.name}"
    with suppress(OSError):
        if os.readlink(link) == text:
            return
    make_private(folder := os.path.dirname(link))
    try:
        os.symlink(text, draft := f"{folder}/.tmp{os.urandom(8).hex()}")
        os.replace(draft, link)
    except OSError as error:
        raise errors.from_os_error(error, f"write {link}") from error


def _write(state_folder: Path, record: WorkspaceRecord) -> None:
    data = json.dumps(record._asdict(), indent=2) + "\n"
    atomic.write(state_folder / state.RECORD, data.encode(), durable=False)
