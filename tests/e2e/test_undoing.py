"""Undo takes back one step and keeps the rest, or says exactly why it cannot."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest
from history.project import snapshot
from scaffolding import eventually, put
from user import refused

import realm

LINES = "".join(f"line {number}\n" for number in range(1, 10))


def undo(user, *args):
    return user.realm("undo", "--yes", *args)


def test_later_changes_to_other_lines_are_kept_and_a_conflict_names_its_step(user):
    (file := user.project / "a").write_bytes(LINES.encode() + b"not UTF-8: \xff")
    for script in ("s/1/bad/", "s/5/good/", "s/good/better/"):
        user.out(f"sed -i {script} a")
    user.outside("sed -i s/9/mine/ a; chmod +x a")
    before = snapshot(user.project)
    message = refused(undo(user, "--step", "3"), "UNDO_CONFLICT", 1)
    assert ("a, by step 4 (sh -c" in message, snapshot(user.project)) == (True, before)
    assert b"a  (keeping the later changes)" in undo(user, "--step", "2").stdout
    expected = LINES.replace("5", "better").replace("9", "mine").encode() + b"not UTF-8: \xff"
    assert (file.read_bytes(), os.access(file, os.X_OK)) == (expected, True)


def test_an_agent_undoes_its_own_edit_beside_a_server_that_writes_a_log(user, box):
    put(user.project / "a", LINES)
    put(user.project / "log", "start\n")
    box.detach("while echo request; do sleep 0.02; done >>log")
    box.run("sed -i s/1/bad/ a; sleep 0.2")
    step = next(one["id"] for one in box.log(["a"])["checkpoints"])
    box.edit("a", "line 9", "good")
    size = (log := user.project / "log").stat().st_size
    eventually(lambda: log.stat().st_size > size)
    assert box.undo(step=step, careful=True)["growing"] == ["log"]
    assert box.read("a").decode() == LINES.replace("line 9", "good")
    box.undo(careful=True)
    assert (box.read("a").decode(), box.review()["held"]) == (LINES, [])


@pytest.mark.parametrize("how", [["undo"], ["restore", "1"]])
def test_commits_that_come_off_a_branch_are_named_first_and_stay_reachable(user, repo, how):
    user.out("for n in 1 2; do echo $n >README; git commit -qam work$n; done")
    tip = user.outside("git rev-parse HEAD")
    preview = user.realm(*how, "--dry-run").stdout.decode()
    assert f"2 commits taken off main (was {tip[:7]})" in preview
    assert f"reachable at refs/realm/undone/main-{tip[:8]}" in preview
    user.realm(*how, "--yes")
    user.realm("restore", "1", "--yes")
    user.outside("git reflog expire --expire=now --all; git gc -q --prune=now; git fsck")
    assert user.outside(f"git log --format=%s; git status -s; git log -1 --format=%s {tip}") == (
        "first\nwork2"
    )


def test_so_in_a_linked_worktree(user, repo):
    user.outside("git worktree add -q ../linked")
    there = {"cwd": repo.parent / "linked"}
    user.out("echo two >README; git commit -qam two", **there)
    assert b"1 commit taken off linked" in user.realm("undo", "--yes", **there).stdout
    assert "two" in user.outside("git log --format=%s --glob=refs/realm/undone")


@pytest.mark.parametrize("between", ["", '"$@" run -- true;'])
def test_staging_and_unstaging_does_not_block_the_undo_of_a_commit(user, repo, between):
    user.out("echo two >README; git commit -qam two")
    user.outside(f"echo x >F; git add F; {between} git reset -q F; git reset -q")
    assert undo(user).returncode == 0
    assert user.outside("git log --format=%s; git status -s") == "first\n?? F"


def test_an_earlier_commit_points_to_git_revert(user, repo):
    for name in "ab":
        user.out(f"touch {name}; git add {name}; git commit -qm {name}")
    message = refused(undo(user, "--step", "2"), "UNDO_CONFLICT", 1)
    assert ("git's state, by step 3" in message, "git revert" in message) == (True, True)


@pytest.mark.parametrize(
    "damage", ["rm -r node_modules", "rm -r .venv/lib/python3.11/site-packages/pluggy"]
)
def test_a_retry_never_takes_the_good_step_before_one_that_cannot_be_undone(user, damage):
    for name in (
        "node_modules/x/a",
        ".venv/pyvenv.cfg",
        ".venv/lib/python3.11/site-packages/pluggy/a",
    ):
        put(user.project / name)
    user.out("touch first")
    user.out("touch good")
    user.out(f"{damage}; touch bad" if "node" in damage else damage)
    assert damage in user.realm("log").stdout.decode()
    for _ in range(2):
        done = undo(user)
        assert (done.returncode, b"realm undo --step 3" in done.stderr) == (1, True)
        assert [name for name in ("good", "bad") if (user.project / name).exists()] == ["good"]
    assert not user.json("log")["checkpoints"][-4]["undone"]
    # Once the user has passed it, it is not in the way again.
    assert [undo(user, *args).returncode for args in (["--step", "3"], [])] == [0, 0]
    assert not (user.project / "first").exists()


def test_a_tools_cache_among_the_packages_is_no_step(user):
    put(user.project / "node_modules/x/a")
    user.out("mkdir node_modules/.vite; touch node_modules/.vite/x")
    refused(undo(user), "NOTHING_TO_UNDO", 1)


@pytest.mark.parametrize(
    "damage",
    [
        "chmod 644 src",
        "chmod 000 src",
        "chmod 000 src/a",
        "rm top; chmod 555 .",
        "rm top; chmod 0 .",
    ],
)
@pytest.mark.parametrize("down", [False, True])
def test_modes_that_lock_the_user_out_come_back(user, damage, down):
    put(user.project / "src/a", "text")
    put(user.project / "top", "text")
    user.out("touch good")
    before = snapshot(user.project)
    user.out(damage)
    user.realm("down" if down else "status")
    done = undo(user)
    assert (done.returncode, snapshot(user.project)) == (0, before), done.stderr
    assert user.out("touch new src/new; cat src/a top") == "texttext"


def test_ctrl_c_says_that_the_undo_goes_on_and_a_save_meanwhile_is_kept(user):
    for number in range(1500):
        put(user.project / f"d/{number % 20}/{number}", "text")
    put(user.project / "z", "old")
    user.out("rm -r d; echo new >z")
    daemon = user.json("status")["daemon_pid"]
    client = user.start("undo", "--yes")
    while not (user.project / "d").exists():
        assert client.poll() is None
    os.kill(daemon, signal.SIGSTOP)
    try:
        was_written = (user.project / "z").read_text() == "old"
        put(user.project / "z", "mine")
        client.send_signal(signal.SIGINT)
        assert client.stderr.readline().startswith(b"realm: finishing the undo")
    finally:
        os.kill(daemon, signal.SIGCONT)
    stdout, stderr = client.communicate()
    assert (b"done" in stdout, b"could not restore z" in stderr) == (True, not was_written)
    assert (len(list(user.project.glob("d/*/*"))), (user.project / "z").read_text()) == (
        1500,
        "mine",
    )


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_rows_come_back_or_undo_refuses_while_an_app_has_the_database_open(user, mode):
    delete = "import sqlite3; sqlite3.connect('app.db').executescript('DELETE FROM t')"
    with closing(sqlite3.connect(user.project / "app.db")) as app:
        app.executescript(
            f"PRAGMA journal_mode = {mode}; CREATE TABLE t (a); INSERT INTO t VALUES (1)"
        )
        user.out(f'python3 -c "{delete}"; touch other')
        assert "app.db" in refused(undo(user), "LOCK_CONFLICT", 1)
        assert (app.execute("SELECT * FROM t").fetchall(), "other" in os.listdir(user.project)) == (
            [],
            True,
        )
    done = undo(user)
    if mode == "wal":
        # To close it has rewritten its file.
        checkpoint = refused(done, "UNDO_CONFLICT", 1).partition("realm restore ")[2].split()[0]
        assert user.realm("restore", checkpoint, "app.db", "--yes").returncode == 0
    with closing(sqlite3.connect(user.project / "app.db")) as app:
        assert app.execute("SELECT * FROM t").fetchall() == [(1,)]


@pytest.mark.parametrize("limit", ["max_files = 20", "max_workspace_mb = 1"])
@pytest.mark.parametrize("way_out", [["undo", "--yes"], ["run", "--", "rm", "-r", "junk"]])
def test_a_command_that_writes_past_a_limit_can_be_undone(user, limit, way_out):
    user.configure(f"history.{limit}")
    put(user.project / "src/a", "text")
    user.out(
        "rm -r src; mkdir junk; for n in $(seq 40); do head -c 60K /dev/urandom >junk/$n; done"
    )
    user.realm("down")
    user.realm("checkpoint")
    assert user.realm(*way_out).returncode == 0
    assert os.listdir(user.project) == (["src"] if "undo" in way_out else [])


@pytest.mark.own_daemon
@pytest.mark.parametrize("pause", ["", "sleep 0.6;"])
def test_so_can_one_that_fills_the_states_disk(user, pause):
    (disk := user.state.parent).mkdir()
    put(user.project / "src/a", "kept\n")
    said = user.nested(
        f"mount -t tmpfs -o size=24m tmpfs {disk}",
        f""""$@" run -- touch good
        "$@" run -- sh -c 'rm -r src; {pause} cat /dev/urandom >junk' >/dev/null 2>&1
        "$@" undo --yes | grep -c ^done; ls; "$@" run -- sh -c 'ls; cat src/a'""",
    )
    assert said.split() == ["1", "good", "src", "good", "src", "kept"], said


def test_deleting_the_history_under_a_session_starts_a_new_one(user):
    put(user.project / "p", "text")
    user.out("true")
    user.outside(f"rm -r {user.workspace_state}/history")
    user.out("rm p")
    user.realm("down")
    assert (undo(user).returncode, (user.project / "p").read_text()) == (0, "text")


def test_a_moved_folder_goes_back_with_all_that_it_holds_by_now(user, box):
    for name in ("main.js", "lib/util.js", ".env", "node_modules/x"):
        put(user.project / "web" / name, "text")
    assert user.sh("mv web app").stderr == b""
    put(user.project / "app/main.js", "mine")
    done = undo(user)
    assert (done.returncode, b"move back   app to web" in done.stdout) == (0, True)
    listing = "ls; cat web/main.js web/node_modules/x web/.env"
    assert (user.outside(listing), user.out(listing)) == ("web\nminetexttext", "web\nminetext")
    assert box.diff(box.log()["checkpoints"][0]["id"])["counts"]["deleted"] == 2
    with pytest.raises(realm.RealmError, match="NOTHING_TO_UNDO"):
        box.undo()


def test_a_small_change_to_a_large_file_is_made_and_undone_in_place(user):
    user.outside("head -c 70M /dev/zero >large")
    inode = (file := user.project / "large").stat().st_ino
    user.out("printf xy | dd of=large bs=1 seek=999999 conv=notrunc status=none")
    assert file.read_bytes().strip(b"\0") == b"xy"
    undo(user)
    assert (file.read_bytes() == bytes(70 << 20), file.stat().st_ino) == (True, inode)


@pytest.mark.parametrize("how", [["undo"], ["restore", "1"]])
@pytest.mark.parametrize(
    "script",
    [
        "mv dev staging; mv prod live",
        "mkdir -p x/y; mv dev x/y/dev",
        "mv dev app; echo more >>app/main; chmod 700 app",
        "mv dev/node_modules prod/",
    ],
)
def test_secrets_and_dependencies_go_back_to_their_own_folders(user, script, how):
    for name in ("dev/main", "prod/main", "dev/node_modules/x"):
        put(user.project / name, "the same")
    for name in ("dev", "prod"):
        put(user.project / name / ".env", f"KEY=canary-{name}")
    before = snapshot(user.project)
    user.out(script)
    after, done = snapshot(user.project), user.json(*how, "--yes")
    assert (snapshot(user.project), done["not_covered"]) == (before, [])
    assert user.out("cat */.env dev/node_modules/x") == "KEY=\nKEY=\nthe same"
    user.realm("restore", str(done["saved"]), "--yes")
    assert snapshot(user.project) == after


@pytest.mark.parametrize(
    "script",
    ["git branch x/y", "git commit -q --allow-empty -m two", "git branch -D old"],
)
def test_refs_come_back_by_value_after_git_has_packed_them(user, repo, script):
    before = user.outside("git branch old; git for-each-ref refs/heads")
    user.out(script)
    user.outside("git gc -q")
    assert undo(user).returncode == 0
    assert user.outside("git for-each-ref refs/heads; git fsck --no-dangling 2>&1") == before


def test_a_branch_does_not_come_back_without_its_commit(user, repo):
    user.outside("git branch x $(git commit-tree -m lone HEAD^{tree})")
    user.out("git branch -D x")
    user.outside("git reflog expire --expire=now --all; git gc -q --prune=now")
    assert "realm restore" in refused(undo(user), "UNDO_CONFLICT", 1)
    user.realm("restore", "1", "--yes")
    assert user.outside("git log --format=%s x") == "lone"


def test_a_commit_that_only_a_tag_held_stays_reachable(user, repo):
    user.out("git tag lone $(git commit-tree -m lone HEAD^{tree})")
    undo(user)
    assert "lone" in user.outside("git tag; git log --format=%s --glob=refs/realm/undone")
