"""Finds the checkpoints that an id, a label or a range such as `3..9` stands for."""

from collections.abc import Sequence
from typing import NamedTuple

from realm.history import codes
from realm.history.entries import Change
from realm.history.recorder import Recorder
from realm.history.restore_plan import is_chosen
from realm.history.store import Cause, CheckpointStore
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.protocol.results import Checkpoint
from realm.text import abbreviate


class Span(NamedTuple):
    last: Checkpoint
    #: The checkpoint that a range starts from, whose own changes are not in it.
    since: int | None = None

    @property
    def first(self) -> int:
        return self.last["id"] if self.since is None else self.since + 1

    def changes(self, store: CheckpointStore, only: Sequence[str]) -> dict[str, Change]:
        found = store.changes(self.first, self.last["id"]).items()
        return {p: one for p, one in found if one.before != one.after and is_chosen(p, only)}


def find(recorder: Recorder, name: int | str | None, only: Sequence[str]) -> Span:
    """With no name, the latest step that changed those paths, or else whatever last did."""
    store = recorder.store
    if name is None:
        steps = store.steps() if not only else (*store.steps(), *store.checkpoints())
        if found := next((one for one in steps if store.touches(one, only)), None):
            return Span(found)
        what = f"no step changed {abbreviate(list(only))}" if only else "there is no step to show"
        raise RealmError(codes.NOTHING_TO_UNDO, what, "see `realm log`")
    start, dots, end = str(name).partition("..")
    if not dots or any(one["label"] == name for one in store.checkpoints()):
        span = Span(store.find(name))
    else:
        span = _range(recorder, start, end)
    store.require_known(only)
    return span


def _range(recorder: Recorder, start: str, end: str) -> Span:
    store = recorder.store
    if not end:
        recorder.capture(Cause())
    last = store.find(end or store.latest())
    since = store.find(start)["id"] if start else min(one["id"] for one in store.checkpoints())
    if since > last["id"]:
        reason = f"checkpoint {start} is later than {end}"
        raise RealmError(errors.SCHEMA_INVALID, reason, f"write it as {end}..{start}")
    return Span(last, since)
