"""A sandbox works in a private copy, and to the user it still feels like one folder."""

import os
import socket
import subprocess

import pytest
from scaffolding import eventually, put
from user import Nap


def waiting(user, script):
    """Start a command that runs `script`, and then waits for the test to end it with `finish`."""
    command = user.start(
        "run", "--", "sh", "-c", f"{script}; echo began; read x", stdin=subprocess.PIPE
    )
    assert command.stdout.readline() == b"began\n"
    return command


def finish(command):
    _, said = command.communicate(b"\n", timeout=30)
    assert command.returncode == 0, said
    return said.decode()


def test_undo_keeps_what_the_user_saved_during_the_command(user, box):
    put(user.project / "mine", "old")
    command = waiting(user, "echo 1 >first")
    eventually((user.project / "first").exists)
    put(user.project / "mine", "saved")
    put(user.project / "new", "saved")
    eventually(lambda: box.read("mine") == b"saved")
    finish(command)
    box.undo()
    assert {path.name: path.read_text() for path in user.project.iterdir()} == {
        "mine": "saved", "new": "saved"
    }  # fmt: skip


def test_a_command_is_one_step_however_often_it_was_synced(user, box):
    script = "echo 1 >a; echo began; until [ -e go ]; do sleep 0.01; done; echo 2 >>a; touch b"
    command = user.start("run", "--", "sh", "-c", script)
    eventually((user.project / "a").exists)
    put(user.project / "go")
    assert command.wait() == 0
    box.undo()
    assert os.listdir(user.project) == ["go"]


def test_a_job_and_the_user_see_each_others_changes_with_no_command_between(user, box):
    box.detach(
        "until [ -e d/e/ping ]; do sleep 0.01; done; cp d/e/ping pong; rm d/e/ping; sleep 60"
    )
    put(user.project / "d/e/ping", "hello")
    eventually(lambda: not (user.project / "d/e/ping").exists())
    assert (user.project / "pong").read_text() == "hello"


def test_a_jobs_log_can_be_followed_on_the_host(user, box):
    box.detach("exec >log; echo one; until [ -e go ]; do sleep 0.01; done; echo two; sleep 60")
    eventually(lambda: (user.project / "log").exists() and (user.project / "log").read_text())
    with (user.project / "log").open() as log:
        assert log.read() == "one\n"
        put(user.project / "go")
        assert eventually(log.read) == "two\n"


def test_a_file_that_is_open_for_writing_is_not_replaced_under_its_writer(user):
    with put(user.project / "a", "mine\n").open("a"):
        assert b"a has to wait" in user.sh("echo theirs >a").stderr
        assert (user.project / "a").read_text() == "mine\n"
        assert list(user.json("status")["pending"]) == ["a"]
    user.out("true")
    assert (user.project / "a").read_text() == "theirs\n"


def test_edits_to_different_lines_are_merged_and_undo_keeps_the_users(user, box):
    file = put(user.project / "a", "1\n2\n3\n4\n5\n")
    with file.open("r+") as mine:
        user.sh("sed -i s/1/one/ a")
        mine.write("1\n2\n3\n4\nfive\n")
    assert user.out("cat a") + "\n" == file.read_text() == "one\n2\n3\n4\nfive\n"
    box.undo()
    assert file.read_text() == "1\n2\n3\n4\nfive\n"


@pytest.mark.parametrize("ignored", [False, True])
def test_a_file_that_both_changed_is_held_and_the_users_replaces_it(user, repo, box, ignored):
    file = put(repo / "a", "1\n2\n3\n4\n5\n")
    put(repo / ".gitignore", "a" * ignored)
    mine = "1\n2\n3\n4\nfive\n" if ignored else "mine\n2\n3\n4\n5\n"
    with file.open("r+") as opened:
        user.sh("sed -i s/1/one/ a")
        opened.write(mine)
    done = user.sh("cat a")
    assert (done.stdout.decode(), b"you changed it too" in done.stderr) == (mine, True)
    assert "+one" in box.review()["held"][0]["patch"]


def test_make_is_never_fooled(user):
    put(user.project / "Makefile", "out: in\n\tcp in out; echo built\n")
    source = put(user.project / "in", "1")
    assert [user.out("make -s"), user.outside("make -s"), user.out("make -s")] == ["built", "", ""]
    source.touch()
    assert [user.out("make -s"), user.outside("make -s")] == ["built", ""]
    user.outside("echo 2 >in; make -s")
    assert user.out("make -s; echo 3 >in") == ""
    assert user.outside("make -s") == "built"


def test_equal_bytes_are_never_rewritten_and_attributes_carry_over(user):
    file = put(user.project / "a", "same")
    os.setxattr(file, "user.note", b"mine")
    inode = file.stat().st_ino
    user.out("cp a b; mv b a; chmod +x a")
    assert (file.stat().st_ino, file.stat().st_mode & 0o777) == (inode, 0o755)
    user.out("echo other >a")
    assert os.getxattr(file, "user.note") == b"mine"


def test_a_large_file_that_a_command_overwrites_comes_back(user, box):
    user.configure("history.max_file_mb = 1")
    (file := user.project / "large").write_bytes(data := os.urandom(3 << 20))
    put(user.project / "vendor/autoload.php")
    put(user.project / "vendor/x/test.key", "mine")
    user.out("head -c 2M /dev/zero >large; echo x >vendor/x/test.key")
    user.realm("down")
    box.undo()
    assert (file.read_bytes(), (user.project / "vendor/x/test.key").read_text()) == (data, "mine")


def test_a_sparse_file_takes_no_more_room_in_the_copy(user):
    user.outside("truncate -s 1G a; echo x >>a; truncate -s 2G a")
    assert (
        user.out("stat -c %s a; tail -c +1073741825 a | head -1; du -m a") == "2147483648\nx\n1\ta"
    )


def test_an_edit_never_reaches_a_files_other_names(user):
    store = put(user.home / "store", "shared\n")
    os.link(store, user.project / "a")
    user.out("echo more >>a")
    assert (store.read_text(), (user.project / "a").read_text()) == ("shared\n", "shared\nmore\n")


def test_caches_and_sockets_stay_on_their_own_side(user):
    put(user.project / "pkg/__pycache__/a.pyc")
    bind = "import socket; socket.socket(socket.AF_UNIX).bind('run/inside')"
    done = user.sh(f'ls pkg; rm -r pkg; mkdir run __pycache__; python3 -c "{bind}"')
    assert (done.stdout, b"realm allow --share run" in done.stderr) == (b"", True)
    with socket.socket(socket.AF_UNIX) as listener, pytest.MonkeyPatch.context() as patched:
        patched.chdir(user.project)
        listener.bind("run/outside")
    assert (user.outside("find . | sort").split(), user.out("ls run")) == (
        [".", "./run", "./run/outside"], "inside"
    )  # fmt: skip


def test_a_jobs_deletion_of_most_of_the_project_is_held_and_a_commands_is_not(user, box):
    for number in range(10):
        put(user.project / f"src/{number}", "code")
    box.detach(f"rm -r src; {Nap()}")
    eventually(lambda: box.status()["held"])
    assert (len(os.listdir(user.project / "src")), user.out("ls")) == (10, "")
    box.reject()
    assert user.out("ls src | wc -l; rm -r src") == "10"
    assert os.listdir(user.project) == []
