"""What Realm keeps belongs to a folder, wherever it is, until it is forgotten or expires."""

import os
import shutil
import time

import pytest
from scaffolding import put
from user import Nap, refused

import realm

DAY = 86400


def settle_in(user):
    """Leave a step, a grant and a file in the sandbox's home."""
    user.out("echo work >made; echo login >~/token")
    user.realm("allow", "api.example.com")


def kept(user, folder):
    """The steps, grants and home that the folder has."""
    home = user.out("cat ~/token || :", cwd=folder)
    steps = [one["command"] for one in user.json("log", cwd=folder)["checkpoints"]]
    return len(list(filter(None, steps))), user.json("status", cwd=folder)["allowed"], home


SETTLED, CLEAN = (1, ["api.example.com"], "login"), (0, [], "")


def listed(user):
    return {one["path"]: one for one in user.json("workspaces", cwd="/")["workspaces"]}


@pytest.mark.parametrize("first", [["status"], ["down"]])
def test_history_grants_and_home_follow_a_moved_folder(user, first):
    put(user.project / "sub/.env", "TOKEN=canary")
    settle_in(user)
    user.realm(*first)
    moved = user.project.rename(user.home / "shop2")
    assert kept(user, moved) == SETTLED
    assert user.out("cat sub/.env; pwd", cwd=moved) == f"TOKEN=\n{moved}"
    user.realm("undo", "--yes", cwd=moved)
    assert os.listdir(moved) == ["sub"]
    assert user.json("audit", "verify", cwd=moved)["records"] > 8


def test_two_folders_that_swap_paths_each_keep_their_own(user):
    settle_in(user)
    (other := user.home / "other").mkdir()
    assert kept(user, other) == CLEAN
    user.outside(f"mv {other} {other}2; mv {user.project} {other}; mv {other}2 {user.project}")
    assert (kept(user, other), kept(user, user.project)) == (SETTLED, CLEAN)


def test_a_copy_of_a_folder_starts_clean(user):
    settle_in(user)
    copy = shutil.copytree(user.project, user.home / "copy")
    assert (kept(user, copy), kept(user, user.project)) == (CLEAN, SETTLED)


def test_a_new_folder_at_an_old_path_starts_clean_and_can_take_the_old_state_over(user):
    settle_in(user)
    user.realm("run", "--detach", "--", "sleep", (nap := Nap()).seconds)
    shutil.rmtree(user.project)
    user.project.mkdir()
    (line,) = user.sh("true").stderr.decode().splitlines()
    assert (user.sh("true").stderr, nap.pids) == (b"", [])
    assert kept(user, user.project) == CLEAN
    assert "realm adopt" in user.realm("status").stdout.decode()

    said = user.outside('"$@" ' + line.rpartition(": realm ")[2], cwd="/")
    assert kept(user, user.project) == SETTLED
    user.outside('"$@" ' + said.rpartition("realm ")[2])
    assert kept(user, user.project) == CLEAN


@pytest.mark.parametrize("first", ["status", "logs"])
def test_a_new_folder_is_not_shown_the_session_and_jobs_of_the_earlier_one(user, first):
    settle_in(user)
    job = user.outside(f'"$@" run --detach -- sh -c "echo earlier; {Nap()}"')
    user.project.rename(user.home / "moved")
    user.project.mkdir()
    if first == "status":
        status = user.json("status")
        assert (status["state"], status["allowed"]) == ("unbound", [])
    refused(user.realm("logs", job), "JOB_NOT_FOUND", 1)
    assert user.json("ps", "--all")["jobs"] == []


def test_a_folder_moved_to_another_disk_is_adopted_by_name(user):
    settle_in(user)
    copy = shutil.copytree(user.project, user.home / "copy")
    assert "still there" in refused(
        user.realm("adopt", str(user.project), cwd=copy), "WORKSPACE_REFUSED", 1
    )
    refused(user.realm("adopt", cwd=copy), "WORKSPACE_MISSING", 1)
    shutil.rmtree(user.project)
    assert user.realm("adopt", str(user.project), cwd=copy).returncode == 0
    assert kept(user, copy) == SETTLED


@pytest.mark.own_daemon
@pytest.mark.skipif(not os.access("/dev/loop-control", os.W_OK), reason="needs a loop device")
def test_a_remount_on_another_device_changes_nothing(user):
    script = f"""
        truncate -s 16M {user.folder}/disk; /sbin/mkfs.ext4 -q {user.folder}/disk
        trap '"$@" -C / down --all >/dev/null' EXIT
        mount -o loop {user.folder}/disk {user.project}; mkdir {user.project}/shop
        "$@" -C {user.project}/shop checkpoint -m before >/dev/null; stat -c %d {user.project}
        "$@" -C / down --all >/dev/null; umount {user.project}
        "$@" -C / workspaces | grep -o '(.*)'
        truncate -s 1M {user.folder}/other; /sbin/mkfs.ext2 -q {user.folder}/other
        mkdir {user.folder}/taken; mount -o loop {user.folder}/other {user.folder}/taken
        mount -o loop {user.folder}/disk {user.project}; stat -c %d {user.project}
        "$@" -C {user.project}/shop log 2>&1 | grep -o 'before\\|adopt'
    """
    put(user.folder / "script", script)
    said = user.outside(f'unshare -m bash -e {user.folder}/script "$@"', cwd="/").splitlines()
    assert said[1::2] == ["(cannot be reached)", "before"]


@pytest.mark.own_daemon
def test_workspaces_lists_each_folder_with_its_size_and_starts_nothing(user):
    assert (listed(user), user.state.exists()) == ({}, False)
    folders = [user.home / name for name in ("here", "deleted", "renamed", "odd\x1b[2J\n")]
    for folder in folders:
        folder.mkdir()
        user.out("head -c 3000000 /dev/urandom >~/cache", cwd=folder)
    folders[1].rmdir()
    folders[2] = folders[2].rename(user.home / "new name")
    found = listed(user)
    assert [found[str(one)]["gone"] for one in folders] == [False, True, False, False]
    assert all(3e6 < one["bytes"] < 5e6 for one in found.values())
    assert all(0 < time.time() - one["last_used"] < 170 for one in found.values())
    shown = user.realm("workspaces").stdout.decode()
    assert (len(shown.splitlines()), "\x1b" in shown) == (5, False)
    assert f"{folders[1]} (gone)" in shown


def test_forget_asks_first_then_deletes_the_state_and_no_file_of_the_project(user):
    settle_in(user)
    user.out("mkdir -p ~/go/pkg; touch ~/go/pkg/a; chmod -R a-w ~/go; ln -s $PWD ~/project")
    state = user.workspace_state
    refused(user.realm("forget"), "CONFIRMATION_NEEDED", 1)
    for name in ("", "0123456789abcdef", str(user.home)):
        refused(user.realm("forget", "--yes", name), "WORKSPACE_MISSING", 1)
    assert str(user.project) in user.realm("forget", "--dry-run").stdout.decode()
    assert kept(user, user.project) == SETTLED

    waiting = user.start("run", "--", "sh", "-c", f"echo up; {(nap := Nap())}")
    assert waiting.stdout.readline() == b"up\n"
    assert user.realm("forget", "--yes").returncode == 0
    assert (waiting.wait() > 0, nap.pids, state.exists()) == (True, [], False)
    assert (os.listdir(user.state / "trash"), os.listdir(user.project)) == ([], ["made"])
    assert kept(user, user.project) == CLEAN


@pytest.mark.own_daemon
def test_forget_gone_takes_only_those_that_are_gone(user):
    settle_in(user)
    (other := user.home / "other").mkdir()
    user.out("true", cwd=other)
    other.rmdir()
    with user.connect() as box:
        assert [one["path"] for one in box.forget(gone=True)["workspaces"]] == [str(other)]
        assert [one["path"] for one in box.workspaces()] == [str(user.project)]
        with pytest.raises(realm.RealmError, match="WORKSPACE_MISSING"):
            box.forget(other)


@pytest.mark.own_daemon
def test_the_folder_that_one_is_in_is_not_gone_however_far_it_was_moved(user):
    settle_in(user)
    moved = user.project.rename(user.home / "elsewhere")
    assert user.json("forget", "--gone", "--yes", cwd=moved)["workspaces"] == []
    for found in (
        user.json("workspaces", cwd=moved),
        user.json("forget", "--dry-run", cwd=moved),
        user.json("forget", "--dry-run", str(moved), cwd="/"),
    ):
        assert [(one["path"], one["gone"]) for one in found["workspaces"]] == [(str(moved), False)]
    assert kept(user, moved) == SETTLED


@pytest.mark.own_daemon
def test_the_state_of_a_deleted_folder_expires_after_keep_days(user):
    user.configure("[history]\nkeep_days = 3")
    (other := user.home / "other").mkdir()
    for folder in (user.project, other):
        user.out("touch a", cwd=folder)
    user.realm("down", "--all")
    shutil.rmtree(other)

    def after(days):
        for path in (user.state / "workspaces").rglob("*"):
            then = path.lstat().st_mtime - days * DAY
            os.utime(path, (then, then), follow_symlinks=False)
        user.realm("reap")
        return sorted(listed(user))

    # The days count from when it was missed, however long ago it was last used.
    assert after(100) == after(2) == [str(user.project), str(other)]
    assert after(2) == [str(user.project)]
