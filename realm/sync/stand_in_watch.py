"""Has git inside ignore the stand-ins, and lets Realm hear when a command opens one."""

import os
from contextlib import suppress
from pathlib import Path

from realm.folders import make_private
from realm.kernel import atomic
from realm.policy import secrets
from realm.sync.base import LANDMARK, SECRET
from realm.sync.round import Round
from realm.sync.stand_ins import is_tracked
from realm.workspace.tree import Tree
from realm.workspace.watcher import Listener

_WATCHED = 200
_QUOTING = str.maketrans({"\n": "?", "\r": "?", **{char: f"\\{char}" for char in "\\*?[]!# "}})


class StandInWatch:
    """`ignore_file` is git's global one inside."""

    def __init__(self, ignore_file: Path, listener: Listener) -> None:
        self._ignore_file = ignore_file
        self._listener = listener
        self._text = b""
        self._users: bytes | None = None
        self._watched: dict[str, bytes | None] = {}

    def follow(self, current: Round) -> None:
        has_changed = any((one.row.role | one.role) & SECRET for one in current.settled.values())
        if not has_changed and self._users == current.rules.git.ignored:
            return
        rows, self._users = current.base.with_role(SECRET), current.rules.git.ignored
        heads = (path for path in current.base.with_role(LANDMARK) if path.endswith("/.git/HEAD"))
        tops = {path.removesuffix("/.git/HEAD") for path in heads}
        lines = sorted({_pattern(path, tops) for path, row in rows.items() if not is_tracked(row)})
        if (text := self._users + os.fsencode("\n".join(["", *lines, ""]))) != self._text:
            make_private(self._ignore_file.parent)
            atomic.write(self._ignore_file, text, durable=False)
            self._text = text
        for path, row in list(rows.items())[:_WATCHED]:
            if self._watched.get(path) != row.copy:
                with suppress(OSError):
                    self._watch(current.copy.tree, path)
                    self._watched[path] = row.copy

    def _watch(self, tree: Tree, path: str) -> None:
        """Without opening it, which an earlier watch would report."""
        folder, name = tree.at(path)
        place = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:
            self._listener.watch_opens(place, path)
        finally:
            os.close(place)


def _pattern(path: str, tops: set[str]) -> str:
    """By name wherever that tells, since one command can move a folder and then add it."""
    *above, name = path.split("/")
    if secrets.has_secret_name(name):
        return name.translate(_QUOTING)
    if above and secrets.in_credential_folder(f"{above[-1]}/{name}"):
        return "**/" + f"{above[-1]}/{name}".translate(_QUOTING)
    top = max((one for one in tops if path.startswith(f"{one}/")), key=len, default="")
    return "/" + path[len(top) :].lstrip("/").translate(_QUOTING)
