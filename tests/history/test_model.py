"""Random edits, steps, undos and restores, against a model that is a list of plain dicts."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from history.project import Project
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from realm.history import retention
from realm.history.store import Cause
from realm.kernel.errors import RealmError

pytestmark = pytest.mark.slow

PATHS = st.lists(st.sampled_from(["a", "b", "a.b", "\udcff\n"]), min_size=1, max_size=3).map(
    "/".join
)
EDITS = st.lists(
    st.tuples(
        st.sampled_from(["write", "folder", "link", "delete", "chmod", "move"]), PATHS, PATHS
    ),
    min_size=1,
    max_size=4,
)


def clear(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def make_room(root, name):
    path = root
    for part in name.split("/")[:-1]:
        path /= part
        if path.is_symlink() or not path.is_dir():
            clear(path)
            path.mkdir()
    return root / name


def apply(root, edits):
    for action, name, other in edits:
        path = make_room(root, name)
        if action == "chmod" and path.exists() and not path.is_symlink():
            path.chmod(path.stat().st_mode ^ 0o011)
        elif action == "move" and os.path.lexists(path):
            path.rename(root.parent / "moving")
            clear(target := make_room(root, other))
            (root.parent / "moving").rename(target)
        elif action == "write" and path.is_file() and not path.is_symlink():
            path.write_bytes(os.fsencode(other))
        else:
            clear(path)
            if action == "write":
                path.write_bytes(os.fsencode(other))
            elif action == "folder":
                path.mkdir()
            elif action == "link":
                path.symlink_to(f"/nowhere/{other}")


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.project = Project(self.folder)
        self.states = {self.project.checkpoint(): {}}
        self.steps = []

    def teardown(self):
        self.project.recorder.close()
        shutil.rmtree(self.folder)

    def note_step(self, checkpoint, before):
        after = self.project.snapshot()
        assert (checkpoint is None) == (before == after)
        if checkpoint:
            self.states[checkpoint] = after
            self.steps.append((checkpoint, before, after))

    @rule(edits=EDITS)
    def user_edits(self, edits):
        apply(self.project.root, edits)

    @rule(edits=EDITS)
    def command(self, edits):
        self.project.recorder.capture(Cause())
        before = self.project.snapshot()
        apply(self.project.root, edits)
        self.note_step(self.project.recorder.capture(Cause("command", "x")), before)

    @rule(label=st.sampled_from([None, "kept"]))
    def checkpoint(self, label):
        self.states[self.project.checkpoint(label)] = self.project.snapshot()

    @rule()
    def restart(self):
        self.project.restart()

    @rule(data=st.data())
    def restore(self, data):
        checkpoint, before = (
            data.draw(st.sampled_from(sorted(self.states))),
            self.project.snapshot(),
        )
        done = self.project.restore(checkpoint)
        assert self.project.snapshot() == self.states[checkpoint]
        self.states[done["saved"]] = before
        self.note_step(done["id"], before)

    @precondition(lambda self: self.steps)
    @rule()
    def undo(self):
        now, (last, before, after) = self.project.snapshot(), self.steps[-1]
        try:
            done = self.project.undo()
        except RealmError:
            assert self.project.snapshot() == now != after
            return
        result = self.project.snapshot()
        assert now != after or (result, done["step"]["id"]) == (before, last)
        (step,) = (one for one in self.steps if one[0] == done["step"]["id"])
        self.steps.remove(step)
        _, before, after = step
        for path in now | before | after:
            wanted = before.get(path) if before.get(path) != after.get(path) else now.get(path)
            holds_more = wanted is None and any(one.startswith(f"{path}/") for one in result)
            assert result.get(path) == wanted or holds_more
            # Nothing of the user's is ever overwritten.
            assert now.get(path) in (result.get(path), after.get(path))

    @rule(data=st.data())
    def collect(self, data):
        store = self.project.recorder.store
        for old in data.draw(st.sets(st.integers(1, store.latest()))):
            store.db.execute("UPDATE checkpoints SET at = 0 WHERE id = ?", (old,))
        retention.collect(store, self.project.settings, 1e9, always=True)
        kept = {one["id"] for one in store.checkpoints()}
        self.states = {one: state for one, state in self.states.items() if one in kept}
        self.steps = [step for step in self.steps if step[0] in kept]
        self.checkpoint(None)


TestHistory = History.TestCase
TestHistory.settings = settings(
    max_examples=int(os.environ.get("REALM_EXAMPLES", 60)), stateful_step_count=25
)
