"""Sums up what the sandbox has done since a checkpoint, or since the user last looked."""

import time
from collections.abc import Collection, Iterable
from itertools import chain, groupby
from typing import Any

from realm.history import git_words, patch, renames
from realm.history.database import transaction
from realm.history.entries import FILE, LINK, Change, Entry, is_gits, kind_of
from realm.history.objects import Reader
from realm.history.recorder import Recorder
from realm.history.store import REVIEWED, CheckpointStore
from realm.history.store import counts as counts_of
from realm.protocol.results import Checkpoint, GitChange, Summary

_TOUCHED = "dependencies touched"
_EVICTED = "evicted unseen"
_UNKNOWN = Entry(FILE, 0)
_LISTED_PATHS, _KEPT_PATHS = 200, 20_000


def note_dependencies(store: CheckpointStore, paths: Iterable[str]) -> None:
    store.set_note(_TOUCHED, (store.note(_TOUCHED) or {}) | dict.fromkeys(paths, time.time()))


def start(store: CheckpointStore, since: int | str | None) -> tuple[int | None, float]:
    """The checkpoint and the time that a summary starts from."""
    if since is not None:
        return (found := store.find(since))["id"], found["at"]
    looked: dict[str, Any] = store.note(REVIEWED) or {}
    return looked.get("checkpoint"), looked.get("at", 0)


def mark_as_seen(store: CheckpointStore, at: float) -> None:
    with transaction(store.db):
        store.set_note(REVIEWED, {"checkpoint": store.latest(), "at": at})
        store.set_note(_EVICTED, None)


def _is_the_sandboxes(checkpoint: Checkpoint) -> bool:
    return checkpoint["kind"] == "command" or checkpoint.get("by_agent", False)


def note_evicted(store: CheckpointStore, ids: Collection[int]) -> None:
    """Keep the paths of the steps that the user has not seen."""
    unseen = store.checkpoints("kind != 'gap' AND id > ?", start(store, None)[0] or 0)
    if steps := [one["id"] for one in unseen if one["id"] in ids and _is_the_sandboxes(one)]:
        known = store.note(_EVICTED) or {"steps": 0, "paths": []}
        paths = dict.fromkeys(chain(known["paths"], *map(store.changes, steps)))
        kept = [path for path in paths if not is_gits(path)][:_KEPT_PATHS]
        store.set_note(_EVICTED, {"steps": known["steps"] + len(steps), "paths": kept})


def _in_git(recorder: Recorder, checkpoints: list[Checkpoint]) -> list[GitChange]:
    """For each stretch between the user's own changes to git, oldest first."""
    said: list[GitChange] = []
    with_git = [one for one in reversed(checkpoints) if one["counts"]["git"]]
    for is_users, stretch in groupby(with_git, lambda one: one["kind"] == "edits"):
        if not is_users and any(map(_is_the_sandboxes, some := list(stretch))):
            changes = recorder.store.changes(some[0]["id"], last := some[-1]["id"]).items()
            net = {p: change for p, change in changes if is_gits(p) and change[0] != change[1]}
            said += git_words.describe(recorder, net, last)
    return said


def of_steps(recorder: Recorder, since: int | None, at: float, *, is_asked: bool) -> Summary:
    """How the files that the sandbox has written differ now. `is_asked` is a `since` by name."""
    store = recorder.store
    checkpoints = list(store.checkpoints("kind != 'gap' AND id > ?", since or 0))
    steps, written = list(filter(_is_the_sandboxes, checkpoints)), set[str]()
    for step in steps:
        written.update(store.changes(step["id"]))
        recorder.advance()
    evicted = (not is_asked and store.note(_EVICTED)) or {"steps": 0, "paths": []}
    net = {path: Change(_UNKNOWN, store.entry(path)) for path in evicted["paths"]}
    for path, change in store.changes((since or 0) + 1, store.latest()).items():
        if path in written and path not in net and change.before != change.after:
            net[path] = change
    files = {p: c for p, c in net.items() if not is_gits(p) and {FILE, LINK} & {*map(kind_of, c)}}
    renamed = renames.find(Reader(store.db), files, recorder.advance)
    listed = patch.listing(patch.with_renames(files, renamed), renamed=renamed)
    paired = {*renamed, *renamed.values()}
    counts = counts_of({path: one for path, one in files.items() if path not in paired})
    kept = [one["id"] for one in store.checkpoints()]
    touched = (store.note(_TOUCHED) or {}).items()
    return {
        "paths": listed["paths"][:_LISTED_PATHS],
        "more": listed["more"] + len(listed["paths"][_LISTED_PATHS:]),
        "counts": counts | {"renamed": len(renamed)},
        "since": max((one for one in kept if one <= (since or 0)), default=min(kept, default=None)),
        "looked_at": None if is_asked else at or None,
        "steps": len(steps) + evicted["steps"],
        "failed_steps": sum(bool(one.get("exit_code") and not one.get("job")) for one in steps),
        "evicted_steps": evicted["steps"],
        "git": _in_git(recorder, checkpoints),
        "dependencies": sorted(path for path, then in touched if then > at),
        "hosts": [],
        "refusals": [],
    }
