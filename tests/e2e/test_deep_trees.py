"""Odd names and deep folders cost a bounded amount, and can be taken back."""

import subprocess
import time

import pytest
from scaffolding import put
from user import memory_mb, refused

pytestmark = pytest.mark.slow

SHAPES = [(2500, 250), (3000, 1)]


def nest(levels, length=1):
    """A script that makes the folders and stays in the innermost, to which more can be added."""
    return (
        f"import os\nfor _ in range({levels}): os.mkdir('a' * {length}); os.chdir('a' * {length})\n"
    )


@pytest.fixture(autouse=True)
def removed_afterwards(user):
    """pytest's own clean-up recurses."""
    yield
    tops = [*user.project.glob("a*"), *user.workspace_state.glob("copy/files/a*")]
    user.realm("down")
    subprocess.run(["rm", "-rf", *tops], check=True)


@pytest.fixture
def daemon(user):
    """Its pid. It is capped, so that a fault here cannot take the machine's memory."""
    pid = user.json("up")["daemon_pid"]
    subprocess.run(["prlimit", f"--pid={pid}", f"--data={1 << 30}"], check=True)
    return pid


@pytest.mark.own_daemon
@pytest.mark.parametrize(("levels", "length"), SHAPES)
def test_a_deep_tree_costs_little_and_undo_removes_it(user, daemon, levels, length):
    before = memory_mb(daemon)
    done = user.realm("run", "--", "python3", "-c", nest(levels, length))
    assert (done.returncode, b"nested past 128 levels" in done.stderr) == (0, True)
    assert len(done.stderr) < 2000
    assert user.realm("undo", "--yes").returncode == 0
    assert list(user.project.iterdir()) == []
    assert memory_mb(daemon) - before < 60
    assert user.sh("true").stderr == b""


def test_rm_removes_it_too(user):
    user.realm("run", "--", "python3", "-c", nest(2500))
    user.realm("down")
    assert b"nested past" in user.sh("true").stderr
    assert user.realm("run", "--", "rm", "-rf", "a").returncode == 0
    assert (list(user.project.iterdir()), user.sh("true").stderr) == ([], b"")


def test_a_file_operation_past_the_limit_is_refused(user):
    refused(user.realm("write", "a/" * 200 + "file", input=b"x"), "LIMIT_EXCEEDED", 1)
    assert list(user.project.iterdir()) == []


def test_a_secret_that_a_command_moves_past_the_limit_is_never_shown(user):
    put(user.project / "keys/.env", "secret")
    bottom = "a/" * 200
    user.out(f"mkdir -p {bottom}; mv keys {bottom}")
    assert user.out(f"cat {bottom}keys/.env keys/.env && echo ran") == "ran"
    assert (user.project / "keys/.env").read_text() == "secret"


def test_a_name_with_many_endings_holds_up_no_command(user):
    user.out("true")
    started = time.monotonic()
    assert user.out(f"echo x >{'.' * 24}a{'.swp' * 24}; echo ran") == "ran"
    assert time.monotonic() - started < 5
