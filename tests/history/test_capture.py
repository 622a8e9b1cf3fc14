import mmap
import os
import time

import pytest
from scaffolding import put

from realm.history import retention, seal
from realm.history.store import Cause
from realm.kernel import pruner
from realm.kernel.errors import RealmError

ASKED = Cause(asked_for=True)


def changed(project):
    return sorted(project.recorder.store.changes(project.checkpoint()))


def test_a_restart_reads_no_contents_and_still_sees_an_edit_with_its_mtime_put_back(project):
    project.edit("echo one >a; echo one >b")
    project.checkpoint()
    project.restart()
    assert project.recorder.plan([])[1].paths == {}
    time.sleep(0.02)
    project.edit("touch -r a ../ref; echo eno >a; touch -r ../ref a")
    project.restart()
    assert changed(project) == ["a"]


def test_a_write_through_mmap_is_caught_on_close_and_saved_before_a_restore(project):
    project.edit("echo first >db")
    first = project.checkpoint()
    with open(project.root / "db", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:5] = b"again"
        project.recorder.capture(Cause(), scan=[""])
        mapped[:5] = b"quiet"
        with pytest.raises(RealmError, match="db open for writing"):
            project.restore(first)
    project.restore(project.restore(first)["saved"])
    assert project.edit("cat db") == "quiet\n"
    with open(project.root / "db", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:5] = b"third"
    assert changed(project) == ["db"]


def test_an_overflow_of_the_watcher_loses_nothing(project):
    project.checkpoint()
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        for number in range(min(int(limit.read()), 100_000) + 9):
            (project.root / f"noise{number % 2}").touch()
    project.edit("mkdir d; touch d/late")
    assert changed(project) == ["d", "d/late", "noise0", "noise1"]


def test_a_small_change_to_a_large_file_stores_little(project):
    project.edit("head -c 20000000 /dev/urandom >db")
    project.checkpoint()
    before = retention.used_bytes(project.recorder.store)
    project.step("printf x | dd of=db bs=1 seek=9999999 conv=notrunc")
    assert retention.used_bytes(project.recorder.store) - before < 400_000


def test_a_plan_lists_what_would_be_read_and_is_good_for_one_seal(project):
    project.checkpoint()
    project.edit("mkdir a b; echo secret >a/x; touch b/y")
    token, plan = project.recorder.plan(["a"])
    assert (list(plan.paths), plan.full) == (["a", "a/x"], False)
    assert "secret" not in (project.kept / f"capture-plans/{token}.json").read_text()
    assert sorted(project.recorder.store.changes(project.recorder.seal(token, ASKED))) == [
        "a",
        "a/x",
    ]
    with pytest.raises(RealmError, match=r"^capture plan is absent; re-plan "):
        project.recorder.seal(token, ASKED)
    assert changed(project) == ["b", "b/y"]


@pytest.mark.parametrize("meanwhile", ["echo more >>a", "touch new", "rm a", None])
def test_a_seal_asks_for_a_new_plan_if_files_or_history_changed(project, meanwhile):
    project.edit("echo 1 >a")
    token, _ = project.recorder.plan([])
    project.edit(meanwhile) if meanwhile else project.checkpoint()
    latest = project.recorder.store.latest()
    with pytest.raises(RealmError, match=r"re-plan.*PLAN_STALE"):
        project.recorder.seal(token, ASKED)
    assert project.recorder.store.latest() == latest


def test_a_seal_that_has_read_its_plan_does_not_need_the_file(project, monkeypatch):
    project.edit("echo 1 >a")
    token, _ = project.recorder.plan([])
    run = seal.Seal.read

    def after_pruning(*args):
        assert os.listdir(project.kept / "capture-plans") == []
        return run(*args)

    monkeypatch.setattr(seal.Seal, "read", after_pruning)
    assert project.recorder.seal(token, ASKED) == 1


def test_the_pruner_goes_by_age_alone(project):
    folder, day_ago = project.kept / "capture-plans", time.time() - 86400
    for name in [*(f"{n:064x}.json" for n in range(40)), ".tmpabc", "notes.txt"]:
        os.utime(put(folder / name), (day_ago, day_ago))
    fresh = [f"{n:064x}.json" for n in range(100, 400)]
    for name in fresh:
        put(folder / name)
    os.utime(folder / fresh[0], (0, time.time() + 86400))
    token, _ = project.recorder.plan([])
    assert set(os.listdir(folder)) == {*fresh, "notes.txt", f"{token}.json"}
    assert [pruner.abandoned(".tmp", 0, now) for now in (600, 601)] == [False, True]


def test_retention_keeps_labels_and_the_latest_and_frees_the_rest(project):
    store, states = project.recorder.store, {}
    for label in (None, "kept", None, None, None, None):
        project.edit("head -c 1000000 /dev/urandom >data")
        states[project.checkpoint(label)] = project.snapshot()
    store.db.execute("UPDATE checkpoints SET at = at - 3 * 86400 WHERE id < 5")
    assert retention.collect(store, project.settings, time.time(), always=False) == 0
    project.use(max_store_mb=1)
    assert retention.collect(store, project.settings, time.time(), always=False) == 4
    assert [one["id"] for one in store.checkpoints()] == [6, 2]
    # What a checkpoint that is kept has changed can still be shown.
    assert retention.used_bytes(store) < 4_500_000
    for kept in (2, 6):
        project.restore(kept)
        assert project.snapshot() == states[kept]


def test_a_batch_of_empty_and_tiny_files_is_stored(project):
    project.edit("touch empty; printf a >one; ln -s one link")
    before, first = project.snapshot(), project.checkpoint()
    project.edit("rm ./*")
    project.restore(first)
    assert project.snapshot() == before
