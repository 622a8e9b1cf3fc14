"""What the user's own repositories say of a path in the workspace."""

import os
from contextlib import suppress
from functools import cached_property

from realm.git import index as git_index
from realm.git.objects import Objects
from realm.git.shared_folder import pointer
from realm.policy import patterns
from realm.policy.patterns import Patterns
from realm.workspace.stamps import FileStamps
from realm.workspace.tree import ancestors


def _read(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(git_index.MAX_BYTES)
    return b""


class Repository:
    """A work tree, as its index was when this was made. Paths are relative to its top."""

    def __init__(self, top: str, git_folder: str) -> None:
        self.top = top
        self.common = pointer(f"{git_folder}/commondir") or git_folder
        self.stamps = FileStamps()
        self.stamps.note(f"{git_folder}/index")
        split = sorted(name for name in os.listdir(git_folder) if name.startswith("sharedindex."))
        self._indexes = [_read(f"{git_folder}/{name}") for name in (*split, "index")]

    @cached_property
    def _staged(self) -> dict[bytes, bytes]:
        return {path: one for data in self._indexes for path, one in git_index.staged(data).items()}

    def _may_name(self, name: bytes) -> bool:
        return any(git_index.may_name(data, name) for data in self._indexes)

    def staged_id(self, path: str) -> bytes | None:
        name = os.fsencode(path)
        found = self._staged.get(name) if self._may_name(name + b"\0") else None
        return found and found.hex().encode()

    def staged_contents(self, path: str) -> bytes | None:
        if not (name := self.staged_id(path)):
            return None
        with Objects(f"{self.common}/objects", len(name)) as objects:
            return objects.blob(name)

    def tracks_beneath(self, folder: str) -> bool:
        prefix = os.fsencode(f"{folder}/")
        return self._may_name(prefix) and any(name.startswith(prefix) for name in self._staged)

    def may_ignore(self, path: str, users_patterns: bytes) -> bool:
        """Each ignore file is read by itself, so a `!` in a deeper one is missed."""
        lists = [("", users_patterns), ("", _read(f"{self.common}/info/exclude"))]
        for way in ("", *(f"{up}/" for up in ancestors(path))):
            lists.append((way, _read(f"{self.top}/{way}.gitignore")))
        return not self.staged_id(path) and any(
            Patterns(patterns.valid(os.fsdecode(text).splitlines())).match(path[len(way) :])
            for way, text in lists
        )


class Repositories:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._known: dict[str, Repository | None] = {}
        self._checked: set[str] = set()

    def look_again(self) -> None:
        self._checked.clear()

    def around(self, path: str) -> tuple[Repository, str] | None:
        """The innermost one that holds `path`, and the path from its top."""
        for top in (*ancestors(path), ""):
            if found := self._at(top):
                return found, path[len(top) :].lstrip("/")
        return None

    def _at(self, top: str) -> Repository | None:
        if top not in self._checked:
            self._checked.add(top)
            known, place = self._known.pop(top, None), os.path.join(self._workspace, top)
            if known and known.stamps.holds():
                self._known[top] = known
            elif os.path.lexists(own := os.path.join(place, ".git")):
                with suppress(OSError, ValueError):
                    self._known[top] = Repository(place, pointer(own, "gitdir: ") or own)
        return self._known.get(top)
