"""Says what changes to the files in `.git` mean: which branches, commits, tags and stashes."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache, cached_property

from realm.git import refs
from realm.git.objects import Commit, Objects
from realm.history.entries import FILE, Change, kind_of
from realm.history.git_files import AFTER, BEFORE, GitFiles, by_git_folder
from realm.history.recorder import Recorder
from realm.protocol.results import GitChange
from realm.text import abbreviate, counted
from realm.workspace.tree import SHARED

_HEADS, _TAGS, _REMOTES, _STASH = "refs/heads/", "refs/tags/", "refs/remotes/", "refs/stash"
_UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
_COUNTED, _LISTED, _OTHER_BRANCHES = 1000, 10, 500


def describe(recorder: Recorder, changes: Mapping[str, Change], at: int) -> list[GitChange]:
    """`at` is a checkpoint at which the paths that did not change were as they were then."""
    names = by_git_folder(changes)
    said: list[GitChange] = []
    for top in sorted(names):
        with ExitStack() as parts:
            said += _Repository(recorder, changes, at, top, parts).describe(names[top])
    return said


def _short(value: bytes | None) -> str:
    return (value or b"")[:7].decode()


def _number(commits: list[Commit]) -> str:
    return f"over {_COUNTED:,} commits" if len(commits) > _COUNTED else counted(commits, "commit")


class _Repository:
    def __init__(
        self, recorder: Recorder, changes: Mapping[str, Change], at: int, top: str, parts: ExitStack
    ) -> None:
        self._recorder, self._changes, self._top = recorder, changes, top
        self._parts = parts
        self._files = GitFiles(recorder, changes, at, top)
        self._folder = f"{recorder.workspace}/{top}"
        if self._files.is_shared:
            self._folder = recorder.grafts.get(SHARED, "/nonexistent") + top[len(SHARED) :]
        self._objects = cache(self._open_objects)

    def _open_objects(self, digits: int) -> Objects:
        return self._parts.enter_context(Objects(f"{self._folder}/objects", digits))

    def _commits(self, tip: bytes, others: list[bytes]) -> list[Commit] | None:
        return self._objects(len(tip)).commits(tip, others, _COUNTED + 1)

    @cached_property
    def _branches(self) -> list[str]:
        """With the remote ones."""
        loose = [*self._recorder.store.stamps_beneath(f"{self._top}/refs"), *self._changes]
        names = {path[len(self._top) + 1 :] for path in loose if path.startswith(self._top)}
        # A branch may have been loose then, and packed since.
        with suppress(OSError), open(f"{self._folder}/packed-refs", "rb") as file:
            names.update(refs.packed(file.read()))
        names.update(self._files.packed(BEFORE))
        for folder, _, files in os.walk(f"{self._folder}/refs") if self._files.is_shared else ():
            names.update(f"{folder}/{name}"[len(self._folder) + 1 :] for name in files)
        return sorted(one for one in names if one.startswith((_HEADS, _REMOTES)))[:_OTHER_BRANCHES]

    def _tips(self, side: int) -> list[bytes]:
        return list(filter(None, (self._files.value(name, side) for name in self._branches)))

    def _only_on(self, tip: bytes, side: int) -> list[Commit]:
        """The commits that no branch has on that side."""
        return self._commits(tip, self._tips(side)) or []

    def _row(
        self, text: str, commits: list[Commit] | None = None, drops: tuple[str, bytes] | None = None
    ) -> GitChange:
        tree = "" if self._top in (".git", SHARED) else self._top.removesuffix("/.git")
        return {
            "text": f"in {tree}: {text}" if tree else text,
            "commits": [
                {"id": one.id, "subject": one.subject} for one in (commits or [])[:_LISTED]
            ],
            "git_folder": self._top,
            "dropped": drops and {"ref": drops[0], "commit": drops[1].decode()},
            "missing": None,
        }

    def describe(self, names: set[str]) -> list[GitChange]:
        said = list(self._whole(names))
        if said and not self._files.file("HEAD", AFTER):
            return said
        said += self._refs(self._files.changed_refs(names))
        for name in sorted(names):
            said += self._state(name)
        if not said and any(os.path.basename(name) == "index" for name in names):
            said.append(self._row("what is staged changed"))
        return said

    def _whole(self, names: set[str]) -> Iterator[GitChange]:
        if "HEAD" in names and None in (change := self._changes[f"{self._top}/HEAD"]):
            yield self._row("git repository " + ("made" if change.after else "removed"))

    def _refs(self, values: dict[str, tuple[bytes | None, bytes | None]]) -> Iterator[GitChange]:
        others: dict[str, list[str]] = defaultdict(list)
        for name, (old, new) in values.items():
            if name.startswith(_HEADS):
                row = self._branch(name, old, new)
                row["missing"] = (
                    None if not new or self._objects(len(new)).has(new) else new.decode()
                )
                yield row
            elif name == _STASH:
                yield from self._stashes()
            elif name.startswith(_TAGS) and old:
                what = "moved" if new else "deleted"
                text = f"tag {name.removeprefix(_TAGS)} {what} (was {_short(old)})"
                is_on_a_branch = self._commits(old, self._tips(AFTER)) == []
                yield self._row(text, drops=None if is_on_a_branch else (name, old))
            elif name.startswith(_TAGS):
                others["tags made"].append(name.removeprefix(_TAGS))
            else:
                kind = "remote branches" if name.startswith(_REMOTES) else "other refs"
                others[f"{kind} changed"].append(name.removeprefix(_REMOTES))
        yield from (self._row(f"{what}: {abbreviate(listed)}") for what, listed in others.items())

    def _branch(self, ref: str, old: bytes | None, new: bytes | None) -> GitChange:
        name, was = ref.removeprefix(_HEADS), f"(was {_short(old)})"
        if not old:
            assert new
            gained = self._only_on(new, BEFORE)
            text = f"{_number(gained)} on the new branch {name}"
            return self._row(text if gained else f"branch {name} made at {_short(new)}", gained)
        if not new:
            lost = self._only_on(old, AFTER)
            text = f"branch {name} deleted {was}"
            text += f", with {_number(lost)} that no other branch has" * bool(lost)
            return self._row(text, lost, (ref, old) if lost else None)
        on, off = self._commits(new, [old]), self._commits(old, [new])
        if on is None or off is None:
            return self._row(f"{name} moved to {_short(new)} {was}", drops=(ref, old))
        if not off:
            return self._row(f"{_number(on)} on {name}", on)
        text = f"{_number(off)} taken off {name} {was}" + f", and {len(on):,} put on" * bool(on)
        return self._row(text, on or off, (ref, old))

    def _stashes(self) -> Iterator[GitChange]:
        old, new = (
            {
                *refs.stashes(self._files.file(f"logs/{_STASH}", side) or b""),
                self._files.value(_STASH, side),
            }
            for side in (BEFORE, AFTER)
        )
        if made := new - old - {None}:
            yield self._row(f"{counted(made, 'stash', 'stashes')} made")
        for commit in sorted(filter(None, old - new)):
            yield self._row(f"stash dropped (was {_short(commit)})", drops=(_STASH, commit))

    def _state(self, path: str) -> Iterator[GitChange]:
        change, name = self._changes[f"{self._top}/{path}"], os.path.basename(path)
        if path.startswith("refs/"):
            return
        if name in _UNDER_WAY and None in change:
            yield self._row(f"{_UNDER_WAY[name]} " + ("begun" if change.after else "ended"))
        elif name == "config" and all(change):
            yield self._row("git's settings changed")
        elif name == "HEAD" and set(map(kind_of, change)) == {FILE}:
            old, new = (self._files.file(path, side) or b"" for side in (BEFORE, AFTER))
            detached = None if refs.branch_in(old) else refs.value_in(old)
            was, now = (
                (refs.branch_in(one) or _short(one)).removeprefix(_HEADS) for one in (old, new)
            )
            drops = ("HEAD", detached) if detached and self._only_on(detached, AFTER) else None
            yield self._row(f"switched from {was} to {now}", drops=drops)
        elif name == "HEAD" and "/" in path:
            what = "added" if change.after else "removed"
            yield self._row(f"worktree {path.split('/')[1]} {what}")
