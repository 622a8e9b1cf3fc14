"""Lists the state that Realm keeps for all workspaces, and says whose folder is gone."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from realm.folders import Folders
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.protocol.results import KeptWorkspace, Presence
from realm.workspace import file_systems, state
from realm.workspace.identity import identity_of
from realm.workspace.state import WorkspaceRecord

_QUOTED_PATH = re.compile(rb'"/(?:[^"\\]|\\.){1,4096}"')
_SEARCHED_BYTES = 1 << 16


@dataclass(frozen=True)
class Kept:
    """One state folder."""

    state_folder: Path
    record: WorkspaceRecord | None
    #: Where its workspace is, or was last used.
    path: str | None
    presence: Presence

    def describe(self) -> KeptWorkspace:
        return {
            "id": self.state_folder.name,
            "path": self.path,
            "presence": self.presence,
            "gone": self.presence == "gone",
            "bytes": size_on_disk(self.state_folder),
            "last_used": state.last_use(self.state_folder),
        }


class Inventory:
    """Reads the disk as it is asked, and keeps what it has read: make a new one each time."""

    def __init__(self, folders: Folders, known: Iterable[str] = ()) -> None:
        """`known` are paths to which a folder may have been moved, such as the caller's."""
        self._folders = folders
        self._known = {identity_of(path): path for path in known if os.path.isabs(path)}
        self._mounted = file_systems.mounted()
        self._children: dict[str, dict[int, str]] = {}

    def __iter__(self) -> Iterator[Kept]:
        for folder in sorted(state.workspaces_folder(self._folders).glob("[0-9a-f]" * 16)):
            with suppress(OSError):
                # An empty one only marks a folder that a sandbox could write.
                if os.listdir(folder):
                    yield self.look(folder)

    def find(self, name: str) -> Kept:
        """By id, or by the absolute path of the workspace."""
        if os.path.isabs(name):
            folder = state.state_folder(self._folders, name)
            # A new folder that was never used has no state, so the user means the earlier one's.
            folder = folder if folder.exists() else state.latest_at(self._folders, name)
            if folder.is_dir() and (found := self.look(folder)).path in (name, None):
                return found
        found_by_name = [one for one in self if name in (one.state_folder.name, one.path)]
        if not found_by_name:
            reason, fix = (
                f"Realm keeps nothing for {name}",
                "`realm workspaces` lists what it keeps",
            )
            raise RealmError(errors.WORKSPACE_MISSING, reason, fix)
        return found_by_name[0]

    def look(self, folder: Path) -> Kept:
        if not (record := state.read_record(folder)):
            if not (path := unrecorded_path(folder)):
                return Kept(folder, None, None, "unknown")
            if os.path.isdir(path) and state.state_folder(self._folders, path) == folder:
                return Kept(folder, None, path, "present")
            # With no record of its mount point, a missing parent may be a disk that is not in.
            return Kept(folder, None, path, "gone" if self._beside(path) else "unknown")
        if record.describes(record.path):
            return Kept(folder, record, record.path, "present")
        if record.identity and (moved := self._known.get(record.identity)):
            return Kept(folder, record, moved, "present")
        inode = record.identity.partition("-")[0]
        renamed = inode.isdigit() and self._beside(record.path).get(int(inode))
        if renamed and record.describes(renamed):
            return Kept(folder, record, renamed, "present")
        unplugged = record.mount not in self._mounted
        return Kept(folder, record, record.path, "unknown" if unplugged else "gone")

    def _beside(self, path: str) -> dict[int, str]:
        """The entries of the parent folder, by inode."""
        if (parent := os.path.dirname(path)) not in self._children:
            self._children[parent] = {}
            with suppress(OSError), os.scandir(parent) as entries:
                self._children[parent] = {entry.inode(): entry.path for entry in entries}
        return self._children[parent]


def unrecorded_path(folder: Path) -> str | None:
    """Version 0.1.0 kept no record. It named the state folder by a hash of the workspace's path,
    and that path is the start of others in its files."""
    for file in (folder / "guard.json", *sorted(folder.glob("audit/*.jsonl"))[:1]):
        with suppress(OSError, ValueError), file.open("rb") as opened:
            for quoted in dict.fromkeys(_QUOTED_PATH.findall(opened.read(_SEARCHED_BYTES))):
                for up in map(str, (path := Path(json.loads(quoted)), *path.parents)):
                    if state.id_for(up) == folder.name:
                        return up
    return None


def size_on_disk(top: Path) -> int:
    """The space that it takes on disk."""
    total, pending = 0, [str(top)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                total += entry.stat(follow_symlinks=False).st_blocks * 512
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return total
