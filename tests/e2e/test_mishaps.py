"""Whatever befalls the copy, the state folder or a disk, the user's folder loses nothing."""

import os
import signal

import pytest
from history.project import snapshot
from scaffolding import eventually, put
from user import Nap

pytestmark = [pytest.mark.own_daemon, pytest.mark.slow]


@pytest.fixture
def project(user, repo):
    """How its files are."""
    for number in range(40):
        put(repo / f"src/{number}", f"code {number}")
    user.realm("up")
    return files(user)


def files(user):
    return {
        path: one for path, one in snapshot(user.project).items() if not path.startswith(".git")
    }


def kill_the_daemon(user, pid=None):
    os.kill(pid := pid or user.json("status")["daemon_pid"], signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{pid}/fd/0"))


@pytest.mark.parametrize("with_job", [False, True])
@pytest.mark.parametrize(
    "victim", ["copy/files/*", "copy/files", "copy", "history copy/files/*", "../.."]
)
def test_deleting_a_part_of_the_state_folder(user, project, victim, with_job):
    if with_job:
        user.realm("run", "--detach", "--", "sh", "-c", str(Nap()))
    user.outside(
        f"cd {user.workspace_state}; rm -rf {'$(realpath ../..)' if victim == '../..' else victim}"
    )
    user.host('"$@" run -- true; "$@" reject --yes')
    assert files(user) == project
    assert user.out("ls src | wc -l; git status -s") == "40\n?? src/"


@pytest.mark.parametrize("down", [False, True])
def test_a_file_that_is_cut_or_deleted_while_nothing_runs_is_not_sent(user, project, down):
    user.realm("down" if down else "status")
    user.outside(f"cd {user.workspace_state}/copy/files; rm src/1; : >src/2")
    done = user.sh("cat src/1 src/2")
    assert (done.stdout, b"made anew" in done.stderr, files(user)) == (
        b"code 1code 2",
        True,
        project,
    )


def crash_with_unsent_work(user):
    """The daemon is stopped first, so that none of it goes out."""
    pid = user.json("status")["daemon_pid"]
    script = "echo began; read x; echo work >new; rm src/1; echo done; read x"
    command = user.start("run", "--", "sh", "-c", script, stdin=-1)
    assert command.stdout.readline() == b"began\n"
    os.kill(pid, signal.SIGSTOP)
    command.stdin.write(b"\n")
    command.stdin.flush()
    assert command.stdout.readline() == b"done\n"
    kill_the_daemon(user, pid)
    assert not (user.project / "new").exists()


def test_unsent_work_goes_out_after_a_crash(user, project):
    crash_with_unsent_work(user)
    assert "echo work" in user.json("log")["checkpoints"][0]["command"]
    assert files(user).keys() ^ project.keys() == {"new", "src/1"}


@pytest.mark.parametrize("meanwhile", ["checkout", "reboot", "new .git"])
def test_it_is_held_if_the_ground_has_moved_meanwhile(user, project, meanwhile):
    crash_with_unsent_work(user)
    if meanwhile == "reboot":
        sql = """UPDATE notes SET value = '"earlier"' WHERE key = 'boot'"""
        code = (
            "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); "
            "db.execute(sys.argv[2]); db.commit()"
        )
        user.outside(
            f'python3 -c "{code}" {user.workspace_state}/copy/base.db "$SQL"', env={"SQL": sql}
        )
    else:
        user.outside(
            "git checkout -qb other" if meanwhile == "checkout" else "rm -rf .git; git init -q"
        )
    assert user.out("ls; cat src/1") == "README\nsrc\ncode 1"
    assert files(user) == project
    assert [one["path"] for one in user.json("review")["held"]] == ["new"]


def test_a_job_sends_nothing_to_a_new_clone_at_the_same_path(user, project):
    user.realm(
        "run", "--detach", "--", "sh", "-c", "while :; do rm -f README; date >a; sleep 0.01; done"
    )
    eventually((user.project / "a").exists)
    user.outside(
        f"mv {user.project} {user.home}/old; git clone -q {user.home}/old {user.project}", cwd="/"
    )
    assert user.out("ls") == user.outside("ls") == "README"


@pytest.mark.parametrize("victim", ["daemon", "client"])
def test_a_kill_during_the_first_copy(user, victim):
    for number in range(3000):
        put(user.project / f"d{number % 30}/{number}", "code")
    before = files(user)
    pid = user.json("-C", user.home / "code", "up")["daemon_pid"]
    user.realm("-C", user.home / "code", "down")
    client = user.start("run", "--", "true")
    eventually(lambda: (user.workspace_state / "copy/files/d0/0").exists())
    kill_the_daemon(user, pid) if victim == "daemon" else client.kill()
    assert (user.out("find . -type f | wc -l"), files(user)) == ("3000", before)


def test_a_full_disk_under_the_folder(user):
    said = user.nested(
        f"mount -t tmpfs -o size=1m tmpfs {user.project}; cd {user.project}; echo mine >a",
        """head -c 800K /dev/zero >fill
        "$@" run -- sh -c 'mv a b; head -c 500K /dev/urandom >>b'; echo run=$?; cat a; ls
        "$@" status | grep -c 'pending *b'; rm fill; "$@" run -- true; ls; head -1 b""",
    )
    assert "(DISK_FULL)" in said
    assert said.endswith("run=125\nmine\na\nfill\n1\nb\nmine\n")


def test_a_full_disk_under_the_copy(user):
    (disk := user.state.parent).mkdir()
    put(user.project / "a", "kept\n")
    said = user.nested(
        f"mount -t tmpfs -o size=14m tmpfs {disk}; head -c 1M /dev/zero >{disk}/spare",
        f""""$@" run -- sh -c 'rm a; cat /dev/urandom >junk' 2>&1 | grep -c DISK_FULL; cat a
        rm {disk}/spare; "$@" run -- sh -c 'rm junk; echo works'; ls
        "$@" undo --yes >/dev/null; cat a""",
    )
    assert said.split() == ["1", "kept", "works", "kept"]


def test_a_project_that_does_not_fit_is_refused_with_the_way_round(user):
    (disk := user.state.parent).mkdir()
    put(user.project / "data/large", "x" * (20 << 20))
    said = user.nested(
        f"mount -t tmpfs -o size=14m tmpfs {disk}",
        '"$@" run -- true; "$@" allow --share data; "$@" run -- ls data',
    )
    assert ("data (20 MB)" in said, "realm allow --share data" in said) == (True, True)
    assert said.endswith("shared: data\nlarge\n")


@pytest.mark.parametrize("damage", ["rm d7/f", ": >d7/f", "true"])
def test_a_large_copy_is_checked_and_watched_after_down(user, damage):
    for number in range(400):
        put(user.project / f"d{number}/f", "code")
    before = files(user)
    user.out("true")
    user.realm("down", "--all")
    user.outside(damage, cwd=user.workspace_state / "copy/files")
    done = user.sh("cat d7/f; echo new >d9/g")
    assert (done.stdout, b"made anew" in done.stderr) == (b"code", damage != "true")
    assert files(user).items() - before.items() == {("d9/g", files(user)["d9/g"])}
