"""Sums up what the sandbox has done since a checkpoint, or since the user last looked."""

import time
from collections.abc import Iterable
from typing import Any

from realm.history import git_words, patch
from realm.history.database import transaction
from realm.history.entries import Change
from realm.history.recorder import Recorder
from realm.history.store import REVIEWED, CheckpointStore
from realm.protocol.results import Summary

_TOUCHED = "dependencies touched"
_LISTED_PATHS = 200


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


def of_steps(recorder: Recorder, since: int | None, at: float) -> Summary:
    """The user's own edits are not in it, and nor is a step that has been undone."""
    store, net = recorder.store, dict[str, Change]()
    steps = list(store.checkpoints("kind = 'command' AND NOT undone AND id > ?", since or 0))
    for step in reversed(steps):
        for path, change in store.changes(step["id"]).items():
            net[path] = Change(net.get(path, change).before, change.after)
        recorder.advance()
    net = {path: change for path, change in net.items() if change.before != change.after}
    listed = patch.listing(net)
    rows = [row for row in listed["paths"] if not row["git"] and row["kind"] != "folder"]
    counts = listed["counts"]
    touched = (store.note(_TOUCHED) or {}).items()
    return {
        "paths": rows[:_LISTED_PATHS],
        "more": max(0, sum(counts.values()) - counts["git"] - _LISTED_PATHS),
        "counts": counts,
        "since": since or min((one["id"] for one in store.checkpoints()), default=None),
        "looked_at": None,
        "steps": len(steps),
        "failed_steps": sum(bool(one.get("exit_code")) for one in steps),
        "git": git_words.describe(recorder, net, store.latest()),
        "dependencies": sorted(path for path, then in touched if then > at),
        "hosts": [],
        "refusals": [],
    }
