"""The agentos runtime on the real package, inside bubblewrap."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from live.copy_checks import CopyChecks
from live.earlier_driver import user_of_the_earlier_driver
from scaffolding import eventually, put, script
from user import processes, refused

from realm.testing.conformance import CommandConformance


@pytest.fixture
def settings(agentos_package):
    return f'runtime = "agentos"\n{agentos_package}'


class TestAgentOs(CommandConformance):
    pass


@pytest.fixture
def user(user, settings):
    user.configure(settings)
    return user


class TestTheCopy(CopyChecks):
    pass


def test_it_works_in_a_driver_that_knows_nothing_of_copies(tmp_path, agentos_package):
    with user_of_the_earlier_driver(tmp_path) as user:
        chosen = 'runtime = "agentos"\ndriver = "fresh"\n'
        user.configure(f"{chosen}{agentos_package}[drivers.fresh]\nallow_root = true")
        put(user.project / ".env", "KEY=canary\n")
        assert user.out("ls /opt; cat .env; echo >made").split() == ["agentos", "KEY="]
        assert (user.project / "made").exists()


def sidecars(user):
    """The sidecars beneath this user's runner."""
    runners = processes(f"runner/main.mjs\0/run/realm/home/.realm-agentos.sock\0{user.project}")
    files = (file for pid in runners for file in Path(f"/proc/{pid}/task").glob("*/children"))
    return [int(pid) for file in files for pid in file.read_text().split()]


def test_commands_run_in_the_machine_on_the_workspaces_files(user):
    script(user.project / "build", "echo built >out")
    assert user.out("ls /opt") == "agentos"
    assert user.realm("run", "--", "./build").returncode == 0
    code = "console.log(require('fs').readFileSync('out', 'utf8').trim()); process.exit(3)"
    done = user.realm("run", "--", "node", "-e", code)
    assert (done.returncode, done.stdout) == (3, b"built\n")
    assert user.realm("doctor").returncode == 0


def test_python_fails_and_does_not_pretend(user):
    assert user.sh("python3 test.py").returncode == 127
    assert user.realm("run", "--", "python3", "-V").returncode == 127


def test_large_input_arrives_whole_and_too_much_is_refused(user):
    assert user.realm("run", "--", "wc", "-c", input=bytes(8_000_000)).stdout == b"8000000\n"
    counting = user.start("run", "--", "wc", "-c", stdin=subprocess.PIPE)
    stdout, stderr = counting.communicate(bytes(40_000_000), timeout=60)
    assert (counting.returncode, stdout, b"LIMIT_EXCEEDED" in stderr) == (125, b"", True)


def test_input_that_stays_open_does_not_hold_a_command_and_is_streamed(user):
    reader = user.start("run", "--", "sh", "-c", "echo up; read x; echo $x", stdin=subprocess.PIPE)
    assert reader.stdout.readline() == b"up\n"
    reader.stdin.write(b"late\n")
    reader.stdin.flush()
    assert (reader.stdout.readline(), reader.wait()) == (b"late\n", 0)


def test_a_timeout_and_a_closed_pipe_end_the_command(user):
    assert user.realm("run", "--timeout", "1", "--", "sleep", "99").returncode == 124
    assert user.host('"$@" run -- yes | head -1; echo ${PIPESTATUS[0]}').stdout == "y\n141\n"
    assert user.out("echo fine") == "fine"


def test_a_killed_sidecar_is_reported_and_restarted(user):
    session = user.json("up")["session"]
    waiting = user.start("run", "--", "sh", "-c", "echo up; sleep 99")
    waiting.stdout.readline()
    (first,) = sidecars(user)
    os.kill(first, signal.SIGKILL)
    assert (waiting.wait(), b"COMMAND_LOST" in waiting.stderr.read()) == (125, True)
    eventually(lambda: set(sidecars(user)) - {first} and user.json("status")["state"] == "active")
    assert (user.out("echo fine"), user.json("status")["session"]) == ("fine", session)


def test_five_failures_are_a_crash_loop_until_retry(user):
    user.realm("up")
    killed = set()
    with user.connect() as box:
        while (status := box.status())["state"] != "error":
            for pid in set(sidecars(user)) - killed if status["state"] == "active" else ():
                os.kill(pid, signal.SIGKILL)
                killed.add(pid)
            time.sleep(0.1)
    assert (status["code"], len(killed)) == ("AGENTOS_CRASH_LOOP", 5)
    assert "realm retry" in refused(user.sh("true"), "REALM_NOT_ACTIVE")
    assert user.json("retry")["state"] == "active"


def test_without_the_package_the_error_names_the_command(user):
    user.configure('runtime = "agentos"')
    assert "realm agentos install" in refused(user.sh("true"), "AGENTOS_MISSING")
    assert user.realm("doctor").returncode == 1


def test_commands_that_start_at_once_each_run_once(user):
    user.realm("up")
    with user.connect() as box, ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: box.run(["tee", "-a", f"f{n}"], input=f"{n}"), range(8))
        assert [(one.exit_code, one.text, one.stderr) for one in results] == [
            (0, str(n), b"") for n in range(8)
        ]
    assert [(user.project / f"f{n}").read_text() for n in range(8)] == list("01234567")


@pytest.mark.parametrize("size", [300, 300_000])
def test_node_programs_and_scripts_read_their_input(user, size):
    code = "console.log(require('fs').readFileSync(0).length)"
    put(user.project / "count", f"#!/usr/bin/env node\n{code}\n", 0o755)
    for argv in (["node", "-e", code], ["./count"]):
        assert user.realm("run", "--", *argv, input=bytes(size)).stdout == b"%d\n" % size
