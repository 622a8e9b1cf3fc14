"""Tells whether a change to what the host runs only brings back the user's own bytes.

They are the user's if a branch of the user's had them before any that a command moved.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice, takewhile

from realm.git import index as git_index
from realm.git.objects import Objects, blob_id
from realm.git.repository import Repositories
from realm.git.shared_folder import pointer
from realm.history.entries import FILE, kind_of
from realm.history.objects import Damaged, Reader
from realm.history.store import CheckpointStore
from realm.sync.round import Pair, Round
from realm.workspace.tree import SHARED, ancestors

# Beyond the branches that there were at first.
_KEPT_MOVES = 300
#: Commits that have been at the tip of a branch, oldest first, each with whether the user put it.
Tips = list[tuple[str, bool]]


def tips_of(store: CheckpointStore, repository: str) -> Tips:
    return [
        (commit, users) for commit, users in store.note(f"tips {os.fsencode(repository)!r}") or ()
    ]


def remember(
    store: CheckpointStore, repository: str, commits: Iterable[tuple[bytes, bool]]
) -> None:
    tips = dict(before := tips_of(store, repository))
    for commit, users in commits:
        tips.setdefault(commit.decode(), users)
    if len(tips) > len(before):
        kept = list(tips.items())
        if before and len(kept) > 2 * _KEPT_MOVES:
            del kept[_KEPT_MOVES:-_KEPT_MOVES]
        store.set_note(f"tips {os.fsencode(repository)!r}", kept)


class OwnBytes:
    def __init__(self, current: Round, host_path: Callable[[str], str]) -> None:
        self._round = current
        self._host_path = host_path

    def allow(self, pair: Pair, data: bytes | None) -> bool:
        """`data` is the copy's file, or None if the change is a deletion."""
        current = self._round
        top = next((up for up in ancestors(pair.path) if current.copy.look(f"{up}/.git")), "")
        within = pair.path[len(top) :].lstrip("/")
        if data is None:
            return self._may_delete(pair, top, within)
        executable = bool(pair.copy and pair.copy.mode & 0o100)
        own = current.folder.look(within) if top else None
        is_alike = own and bool(own.mode & 0o100) == executable
        if is_alike and current.folder.contents_of(within, own) == data:
            return True
        return self._was_just_replaced(pair.path, data, executable) or any(
            self._was_the_users_first(one, within, data, executable)
            for one in self._repositories(top)
        )

    def _was_just_replaced(self, path: str, data: bytes, executable: bool) -> bool:
        """Whether the folder had it until commands changed it, as `git stash` does before a pop."""
        store = self._round.recorder.store
        steps = takewhile(lambda one: one["kind"] == "command", store.that_changed([path]))
        for step in islice(steps, _KEPT_MOVES):
            had = store.entry_at(path, step["id"] - 1)
            if had and (had.kind, had.size, bool(had.mode & 0o100)) == (
                FILE,
                len(data),
                executable,
            ):
                with suppress(Damaged):
                    if Reader(store.db).read(had) == data:
                        return True
        return False

    def _repositories(self, top: str) -> list[str]:
        """Its own repository, and the workspace's, of which it may be a clone or a worktree."""
        rules, found = self._round.rules, [SHARED if self._round.rules.git_folder else ".git"]
        if top:
            with suppress(OSError, ValueError):
                own = pointer(f"{rules.workspace}/{top}/.git", "gitdir: ")
                found.append(rules.relative(own) if own else f"{top}/.git")
        return found

    def _was_the_users_first(
        self, repository: str, path: str, data: bytes | None, executable: bool
    ) -> bool:
        if not (tips := tips_of(self._round.recorder.store, repository)):
            return False
        digits, wanted = len(tips[0][0]), set[tuple[bytes, bool] | None]()
        if data is None:
            wanted.add(None)
        else:
            wanted.update(
                (blob_id(one, digits), executable) for one in (data, data.replace(b"\r\n", b"\n"))
            )
        with Objects(f"{self._host_path(repository)}/objects", digits) as objects:
            had = (
                users
                for commit, users in tips
                if objects.has(commit.encode()) and objects.file_at(commit.encode(), path) in wanted
            )
            return next(had, False)

    def _may_delete(self, pair: Pair, top: str, within: str) -> bool:
        """As a checkout does: the file is in one of the user's branches, and not in another."""
        current = self._round
        if not pair.folder or kind_of(pair.folder) != FILE:
            return False
        data = current.folder.read(pair.path, pair.folder)
        executable = bool(pair.folder.mode & 0o100)
        for repository in self._repositories(top):
            if self._was_the_users_first(repository, within, data, executable):
                return self._is_unstaged(repository, pair.path, within)
        # A whole work tree that a command made, with the same file as the user's has.
        gone = (
            up
            for up in ancestors(pair.path)
            if current.folder.look(f"{up}/.git") and not current.copy.look(up)
        )
        top = next(gone, "")
        return bool(top) and current.folder.contents(pair.path[len(top) + 1 :]) == data

    def _is_unstaged(self, repository: str, full: str, path: str) -> bool:
        indexes = (one.contents for p, one in self._round.outward.items() if p.endswith("/index"))
        gone = any(index and os.fsencode(path) not in git_index.staged(index) for index in indexes)
        found = Repositories(self._round.rules.workspace).around(full)
        gone = gone or not (found and found[0].staged_id(found[1]))
        return gone and self._was_the_users_first(repository, path, None, False)
