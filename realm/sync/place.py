"""Where a copy lies in the state folder, and whether it can be trusted with the user's files."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from realm.audit.chain import boot_id
from realm.folders import make_private
from realm.history.entries import FILE, LINK, Seen, is_gits, seen_in
from realm.policy.rules import Rules
from realm.sync.base import DATABASE, FILE_NAME, MOUNT, SECRET, Base
from realm.sync.databases import SIDE_FILES
from realm.sync.round import Pair, Round
from realm.workspace.identity import identity_of
from realm.workspace.tree import SHARED, Tree

FOLDER = "copy"
_RUNNING = "running"


class Untrusted(Exception):
    """The copy must be made anew, with its unsent work held. The argument says why."""


def unsent_command(state_folder: Path) -> str | None:
    """The command whose changes may not all have gone out, if there is one."""
    with suppress(OSError), open(state_folder / FOLDER / _RUNNING, "rb") as file:
        return os.fsdecode(file.read(1 << 16).partition(b"\0")[0]) or None
    return None


def files_in(state_folder: Path) -> Path:
    return state_folder / FOLDER / "files"


def _identity(path: str) -> str | None:
    return (identity_of(path) or str(os.stat(path).st_ino)) if os.path.isdir(path) else None


class Place:
    def __init__(self, state_folder: Path, rules: Rules) -> None:
        self.folder = state_folder / FOLDER
        self.files, self.shared = files_in(state_folder), self.folder / "git"
        self.scratch = self.folder / "scratch"
        self._workspace, self._git_folder = rules.workspace, rules.git_folder
        self._git = self._git_folder or f"{rules.workspace}/.git"
        self._root = str(self.files)
        self._base_file = str(self.folder / FILE_NAME)
        self.command = unsent_command(state_folder)
        #: Why nothing in it may be sent, if that is so.
        self.doubt: str | None = None
        was_there = os.path.exists(self._base_file)
        try:
            self.base = Base(self.folder)
        except sqlite3.DatabaseError:
            for file in self.folder.glob(f"{FILE_NAME}*"):
                file.unlink()
            self.base, was_there = Base(self.folder), False
        self._inode = os.stat(self._base_file).st_ino
        notes = self.base.notes
        if not self.files.is_dir() or (was_there and notes and not notes.get("complete")):
            self.clear()
        elif not notes:
            self.doubt = "its record of the copy was lost"
        elif notes.get("boot") not in (None, boot_id()):
            self.doubt = "the machine restarted while the sandbox was up"
        elif (
            notes["folder"] != _identity(rules.workspace) or notes["git_folder"] != self._git_folder
        ):
            self.doubt = "this is another folder than the one that was copied"
        self._marker = os.open(self.folder / _RUNNING, os.O_RDWR | os.O_CREAT, 0o600)
        if not self.doubt:
            self.base.note(boot=boot_id())

    def close(self) -> None:
        with suppress(sqlite3.Error):
            if not (self.command or self.doubt):
                self.base.note(boot=None)
        self.base.db.close()
        os.close(self._marker)

    def delete(self) -> None:
        """Once it is closed. The base goes first, so that no deletion can ever be sent."""
        for file in self.folder.glob(f"{FILE_NAME}*"):
            file.unlink()
        with Tree(str(self.folder.parent)) as tree:
            tree.purge(FOLDER)

    def clock(self) -> int:
        """The time now, as the copy's file system would stamp it."""
        os.utime(self._marker)
        return os.fstat(self._marker).st_ctime_ns

    def tree(self) -> Tree:
        return Tree(str(self.files), {SHARED: str(self.shared)} if self._git_folder else None)

    def clear(self) -> None:
        """Leave an empty copy, with a base that has nothing in it."""
        self.base.reset()
        self.base.note(complete=False)
        with Tree(str(self.folder)) as tree:
            for root in (self.files, self.shared):
                if root.is_dir():
                    tree.purge(root.name)
        for root, original in ((self.files, self._workspace), (self.shared, self._git_folder)):
            if original:
                make_private(root)
                root.chmod(os.stat(original).st_mode & 0o777 | 0o700)
        has_objects = os.path.isdir(f"{self._git}/objects") and not os.path.islink(self._git)
        self.base.note(
            folder=_identity(self._workspace),
            git_folder=self._git_folder,
            git=_identity(f"{self._git}/objects"),
            borrowed=(SHARED if self._git_folder else ".git") if has_objects else None,
            root=_identity(str(self.files)),
            boot=boot_id(),
        )
        self.doubt = None

    @property
    def borrowed(self) -> str | None:
        """The host's path of the repository whose objects the sandbox is shown."""
        return self._git if self.base.notes.get("borrowed") else None

    def is_in_place(self) -> bool:
        try:
            # The top's own mode never crosses, so no undo would bring it back.
            if (mode := os.stat(self._root).st_mode) & 0o700 != 0o700:
                os.chmod(self._root, mode | os.stat(self._workspace).st_mode & 0o777 | 0o700)
            return os.stat(self._base_file).st_ino == self._inode
        except OSError:
            return False

    def mark(self, command: str | None) -> None:
        """Leave word of what runs, so that after a crash its work is known for what it is."""
        if command != self.command:
            self.command = command
            with suppress(OSError):
                os.pwrite(self._marker, os.fsencode(command or "") + b"\0", 0)

    def require_trusted(self, current: Round, unsent: set[str], is_new: bool) -> None:
        notes = self.base.notes
        if notes["root"] != _identity(str(self.files)):
            raise Untrusted("a part of the copy was deleted")
        if current.rules.git_folder != self._git_folder or (
            notes["borrowed"] and notes["git"] != _identity(f"{self._git}/objects")
        ):
            raise Untrusted("your .git is another one than the one that was copied")
        theirs = [p for p in current.pairs.values() if p.copy_changed and p.path not in unsent]
        if not self.command and any(map(_has_lost_something, theirs)):
            raise Untrusted("the copy changed while nothing ran in it")
        if (
            is_new
            and self.command
            and theirs
            and not current.first
            and any(map(_is_a_move_of_head, current.pairs.values()))
        ):
            raise Untrusted("your HEAD moved while Realm's daemon was away")


def _has_lost_something(pair: Pair) -> bool:
    before, row = seen_in(pair.row.copy), pair.row
    if (
        pair.folder_changed
        or not row.folder
        or row.role & (SECRET | MOUNT | DATABASE)
        or pair.path.endswith(SIDE_FILES)
    ):
        return False
    return bool(
        before and before.kind in (FILE, LINK) and (not pair.copy or pair.copy.size < before.size)
    )


def _is_a_move_of_head(pair: Pair) -> bool:
    """Unless the copy has just the same, which is how an interrupted sync leaves it."""
    is_head = pair.name == "HEAD" and is_gits(pair.path) and "/remotes/" not in pair.path
    is_branch = (
        "/refs/heads/" in pair.path
        and "/logs/" not in pair.path
        and not pair.path.endswith(".lock")
    )
    return ((is_head or is_branch) and pair.folder_changed and not pair.copy_changed) or (
        is_head and pair.folder_changed and _size(pair.folder) != _size(pair.copy)
    )


def _size(seen: Seen | None) -> int | None:
    return seen.size if seen else None
