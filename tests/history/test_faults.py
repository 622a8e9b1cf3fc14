import errno
import os
import signal
import sqlite3
import subprocess

import pytest
from history.project import Project
from tripwire import kill_after

from realm.history import retention, writer
from realm.history.objects import digest_of
from realm.history.store import Cause
from realm.kernel.errors import RealmError

pytestmark = pytest.mark.slow

BEFORE = "mkdir -p d/e ro; for f in a b d/c d/e/f ro/g; do echo old $f >$f; done; chmod 555 ro"
STEP = "rm -r d a; echo file >d; mkdir a; echo new >b; chmod 755 ro; rm ro/g; chmod 555 ro"


def killed_at(tmp_path, count, work):
    """Do `work` in a child that is killed at its `count`th write. False if it ends first."""
    if not (pid := os.fork()):
        try:
            with Project(tmp_path) as project:
                trace = kill_after(count)
                project.recorder.store.db.set_trace_callback(
                    lambda sql: sql.startswith("SELECT") or trace()
                )
                work(project)
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def collect(project):
    project.recorder.store.db.execute("UPDATE checkpoints SET at = 0")
    retention.collect(project.recorder.store, project.settings, 1e9, always=True)


def seal(project):
    project.edit("echo more >>b")
    project.checkpoint()


@pytest.mark.parametrize("work", [Project.undo, seal, collect])
def test_a_kill_at_any_point_leaves_every_checkpoint_whole(tmp_path, work):
    for count in range(999):
        (folder := tmp_path / str(count)).mkdir()
        with Project(folder) as project:
            project.edit(BEFORE)
            states = {project.checkpoint("before"): project.snapshot()}
            project.step("touch passing")
            project.step("rm passing")
            project.step(STEP)
            states[project.checkpoint("after")] = project.snapshot()
        was_killed = killed_at(folder, count, work)
        with Project(folder) as project:
            project.restorer.finish_interrupted()
            assert work is seal or project.snapshot() in states.values()
            for checkpoint, state in states.items():
                project.restore(checkpoint)
                assert project.snapshot() == state
        if not was_killed:
            break
    assert 3 < count < 998


def stop_at_b(monkeypatch, failure):
    write = writer.Writer._write

    def failing(self, path, move):
        if path == "b":
            raise failure
        return write(self, path, move)

    monkeypatch.setattr(writer.Writer, "_write", failing)


def test_a_restore_that_meets_a_full_disk_is_rolled_back(project, monkeypatch):
    project.edit("echo old | tee a b c")
    project.step("echo new | tee a b d; rm c")
    before = project.snapshot()
    with monkeypatch.context() as patched, pytest.raises(RealmError, match="DISK_FULL"):
        stop_at_b(patched, OSError(errno.ENOSPC, "full"))
        project.undo()
    assert project.snapshot() == before
    project.undo()
    assert project.edit("cat *") == "old\n" * 3


def test_an_interrupted_restore_is_finished_as_one_step_and_spares_new_edits(project, monkeypatch):
    project.edit("echo old | tee a b c")
    project.step("echo new | tee a b c")
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        stop_at_b(patched, KeyboardInterrupt())
        project.restore(1)
    project.edit("echo mine >c")
    project.restart()
    project.restorer.finish_interrupted()
    assert project.edit("cat a b c; ls -A") == "old\nold\nmine\na\nb\nc\n"
    project.undo()
    assert project.edit("cat a b c") == "new\nnew\nmine\n"


@pytest.mark.parametrize("victim", ["old", "new"])
def test_damage_is_found_before_any_file_is_written(project, victim):
    project.edit("echo fine >a; echo old >z")
    project.step("echo other >a; echo new >z")
    digest = project.recorder.store.changes(2)["z"][victim == "new"].digest
    spoil = "UPDATE objects SET data = (SELECT data FROM objects LIMIT 1) WHERE digest = ?"
    project.recorder.store.db.execute(spoil, (digest,))
    with pytest.raises(RealmError, match=r"copy of z.*HISTORY_DAMAGED"):
        project.undo()
    assert project.edit("cat a z") == "other\nnew\n"
    project.undo(*["a"] * (victim == "old"))
    assert project.edit("cat a") == "fine\n"


def test_a_later_format_is_refused_untouched(project):
    project.recorder.store.db.execute("PRAGMA user_version = 3")
    with pytest.raises(RealmError, match="HISTORY_TOO_NEW"):
        project.restart()
    assert sqlite3.connect(project.kept / "history/history.db").execute(
        "PRAGMA user_version"
    ).fetchone() == (3,)


def test_nothing_outside_is_read_or_written_while_a_folder_is_swapped_for_a_symlink(
    project, tmp_path
):
    project.edit("mkdir ../outside d; for n in $(seq 30); do echo in >d/$n; done")
    project.edit("echo outside >../outside/1")
    first = project.checkpoint()
    swap = "while :; do rm -rf d; ln -s ../outside d; rm -f d; mkdir d; done 2>&-"
    with subprocess.Popen(["sh", "-c", swap], cwd=project.root) as swapper:
        try:
            for _ in range(150):
                try:
                    project.restore(first)
                except RealmError as error:
                    assert error.code == "UNDO_CONFLICT"
                project.recorder.capture(Cause(), scan=[""])
        finally:
            swapper.kill()
    assert {p.name: p.read_text() for p in (tmp_path / "outside").iterdir()} == {"1": "outside\n"}
    (stored,) = project.recorder.store.db.execute(
        "SELECT count(*) FROM objects WHERE digest = ?", (digest_of(b"outside\n"),)
    ).fetchone()
    assert stored == 0


def test_an_edit_that_lands_just_after_a_file_is_restored_is_not_missed(project, monkeypatch):
    project.edit("echo old | tee a b")
    project.step("echo new | tee a b")
    write = writer.Writer._write

    def edited(self, path, move):
        if path == "b":
            project.edit("touch -r a ../time; echo own >a; touch -r ../time a")
        return write(self, path, move)

    with monkeypatch.context() as patched:
        patched.setattr(writer.Writer, "_write", edited)
        project.undo()
    project.step("rm a")
    project.undo()
    assert project.edit("cat a b") == "own\nold\n"


@pytest.mark.parametrize("edit", ["echo mine >b", "echo mine >c; mv c b"])
def test_a_file_that_is_saved_at_the_moment_of_its_exchange_stays(project, monkeypatch, edit):
    project.edit("echo old | tee a b")
    project.step("echo new | tee a b")
    rename, edits = writer.rename, [edit]

    def racing(source, old, target, new, flags):
        if new == "b" and edits:
            project.edit(edits.pop())
        return rename(source, old, target, new, flags)

    monkeypatch.setattr(writer, "rename", racing)
    assert project.undo()["failed"] == {"b": "it changed meanwhile"}
    assert project.edit("cat a b; ls -A | grep -c realm || :") == "old\nmine\n0\n"
