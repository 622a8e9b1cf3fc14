"""Crashes and bad surroundings give a coded error, and never a command on the host."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from scaffolding import eventually, put
from user import Nap, processes, refused

from realm import wire
from realm.kernel.store import owner_of
from realm_bwrap.marks import mark

pytestmark = [pytest.mark.own_daemon, pytest.mark.slow]


def sandboxes(user):
    return processes(mark(owner_of(user.state), ""))


def children(pid):
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def never_runs(user, code, **options):
    message = refused(user.sh(f"touch {user.folder}/ran", **options), code)
    assert not (user.folder / "ran").exists()
    return message


def dial(user):
    sock = socket.socket(socket.AF_UNIX)
    folder = os.open(user.state / "runtime", os.O_PATH)
    sock.connect(wire.socket_address(folder, "daemon.sock"))
    os.close(folder)
    return sock


def test_killing_the_daemon_ends_everything_and_the_next_command_works(user):
    nap = Nap()
    user.out(f"setsid {nap} &")
    waiting = user.start("run", "--", "sh", "-c", str(nap))
    eventually(lambda: len(nap.pids) == 2)
    before = user.json("status")
    os.kill(before["daemon_pid"], signal.SIGKILL)
    assert waiting.wait() == 125
    assert b"DAEMON_DIED" in waiting.stderr.read()
    eventually(lambda: not nap.pids and not sandboxes(user))
    assert user.out("echo fine") == "fine"
    session = user.json("status")["session"]
    assert eventually(lambda: os.listdir(user.state / "sessions") == [f"{session}.json"])


@pytest.mark.parametrize("delay_ms", [0, 3, 6, 10, 15, 22, 30, 45, 70])
def test_killing_the_daemon_during_a_start_leaves_nothing(user, delay_ms):
    daemon = user.json("up")["daemon_pid"]
    user.realm("down")
    starting = user.start("run", "--", "sleep", (nap := Nap()).seconds)
    eventually(lambda: os.listdir(user.state / "sessions"))
    time.sleep(delay_ms / 1000)
    os.kill(daemon, signal.SIGKILL)
    assert starting.wait() == 125
    eventually(lambda: not nap.pids and not sandboxes(user))
    assert user.out("echo fine") == "fine"


def test_killing_the_sandbox_is_reported_and_the_next_command_starts_a_new_one(user, box):
    waiting = user.start("run", "--", "sh", "-c", "echo up; sleep 99")
    waiting.stdout.readline()
    os.kill(*sandboxes(user), signal.SIGKILL)
    assert waiting.wait() == 125
    assert b"SANDBOX_DIED" in waiting.stderr.read()
    assert (box.status()["state"], box.status()["code"]) == ("error", "SANDBOX_DIED")
    assert box.run(["echo", "fine"]).text == "fine\n"


def test_reap_removes_this_state_folders_orphans_and_nothing_else(user):
    live = user.json("up")["session"]
    owner = owner_of(user.state)
    names = [mark(owner, f"{owner}orphan"), mark("another", "anotherorphan"), "unmarked"]
    sleepers = [subprocess.Popen([name, "99"], executable=shutil.which("sleep")) for name in names]
    try:
        put(user.state / "sessions/corrupt.json", "{")
        expected = {"sandboxes_removed": 1, "records_deleted": 1, "failures": []}
        assert user.json("reap") == expected
        assert user.json("reap") == expected | {"sandboxes_removed": 0, "records_deleted": 0}
        assert [sleeper.poll() for sleeper in sleepers] == [-9, None, None]
        assert (user.json("status")["session"], user.out("echo fine")) == (live, "fine")
    finally:
        for sleeper in sleepers:
            sleeper.kill()
            sleeper.wait()


def test_reap_after_a_crash_counts_what_the_new_daemon_cleaned_up(user):
    status = user.json("up")
    os.kill(status["daemon_pid"], signal.SIGKILL)
    put(user.state / "sessions/corrupt.json", "\0")
    assert user.json("reap")["records_deleted"] == 2


def test_what_a_crash_left_of_a_write_is_gone_after_the_next_start(user):
    user.out("touch ~/.tmp-mine")
    user.realm("down", "--all")
    (kept,) = (user.state / "workspaces").iterdir()
    drafts = [put(folder / ".tmp1234") for folder in (user.state / "sessions", kept, kept / "etc")]
    assert user.out("cd; ls -d .tmp*") == ".tmp-mine"
    assert not any(draft.exists() for draft in drafts)


def test_many_first_callers_get_one_daemon_and_one_sandbox(user):
    callers = [user.start("run", "--", "sh", "-c", "echo >>/tmp/n") for _ in range(12)]
    assert [caller.wait() for caller in callers] == [0] * 12
    assert (user.out("wc -l </tmp/n"), len(sandboxes(user))) == ("12", 1)


def test_the_daemon_keeps_nothing_of_its_first_caller(user):
    reader, writer = os.pipe()
    user.out("true", pass_fds=[writer], env={"API_TOKEN": "hunter2", "PYTHONPATH": "/hunter2"})
    os.close(writer)
    assert os.read(reader, 1) == b""
    os.close(reader)
    daemon = Path(f"/proc/{user.json('status')['daemon_pid']}")
    assert b"hunter2" not in (daemon / "environ").read_bytes()
    assert os.readlink(daemon / "cwd") == "/"


def test_a_stale_or_deleted_socket_is_replaced(user):
    put(user.state / "runtime/daemon.sock", "not a socket")
    session = user.json("up")["session"]
    (user.state / "runtime/daemon.sock").unlink()
    assert user.json("up")["session"] == session


def test_the_daemon_exits_when_its_state_folder_is_deleted(user):
    daemon = user.json("up")["daemon_pid"]
    (sandbox,) = sandboxes(user)
    shutil.rmtree(user.state)
    assert eventually(lambda: not {daemon, sandbox} & set(processes("realm")))


def test_garbage_on_the_socket_does_not_hurt_the_daemon(user):
    session = user.json("up")["session"]
    with dial(user) as sock:
        sock.sendall(b"GET / HTTP/1.1\r\n".ljust(wire.GREETING_SIZE))
        assert sock.recv(999) == wire.GREETING
        assert sock.recv(999) == b""
    assert user.json("up")["session"] == session


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be a second user")
def test_another_user_is_refused_even_if_the_socket_is_open_to_them(user):
    user.realm("up")
    (user.state / "runtime").chmod(0o755)
    (user.state / "runtime/daemon.sock").chmod(0o777)
    code = (
        "import os, socket; os.setuid(61234); s = socket.socket(socket.AF_UNIX); "
        "s.connect('daemon.sock'); print(s.recv(64))"
    )
    said = subprocess.check_output([sys.executable, "-c", code], cwd=user.state / "runtime")
    assert said == b"b''\n"


def test_another_version_never_talks_to_this_daemon(user):
    code = "import realm; realm.__version__ = '0.0.1'; from realm.cli.entry import main; main()"
    current, older = user.program, [sys.executable, "-I", "-c", code]
    daemon = user.json("up")["daemon_pid"]
    user.program = older
    assert "0.0.1" in never_runs(user, "VERSION_MISMATCH")
    assert user.json("down", "--all")["daemon_stopped"]
    assert daemon not in processes("realm-daemon")

    user.program = current
    daemon = user.json("up")["daemon_pid"]
    user.realm("down")
    with dial(user) as sock:
        sock.sendall(b"realm 99.0".ljust(wire.GREETING_SIZE))
        assert sock.recv(999) == wire.RETIRING
    eventually(lambda: daemon not in processes("realm-daemon"))


def test_without_bubblewrap_nothing_runs(user):
    never_runs(user, "BWRAP_MISSING", env={"PATH": "/nonexistent"})
    assert user.json("status")["code"] == "BWRAP_MISSING"
    checks = user.realm("doctor", "--json", env={"PATH": "/nonexistent"})
    assert checks.returncode == 1
    failed = [one["id"] for one in json.loads(checks.stdout)["checks"] if one["status"] == "fail"]
    assert failed == ["bubblewrap"]
    assert user.out("echo fine") == "fine"


def test_without_user_namespaces_nothing_runs(user):
    said = user.nested(
        "echo 0 >/proc/sys/user/max_user_namespaces",
        '"$@" run -- touch ran; echo run=$?; "$@" doctor; echo doctor=$?',
    )
    assert said.count("USERNS_UNAVAILABLE") == said.count("sysctl user.max_user_namespaces") == 2
    assert ("run=125" in said, "doctor=1" in said) == (True, True)
    assert not (user.project / "ran").exists()


@pytest.mark.parametrize("before", [":", '"$@" up; "$@" down'])
def test_a_full_disk_is_named_and_all_works_once_there_is_room(user, before):
    disk = user.state.parent
    disk.mkdir()
    said = user.nested(
        f"mount -t tmpfs -o size=1m tmpfs {disk}",
        f'{before}; cat /dev/zero >{disk}/fill; "$@" run -- touch ran; echo run=$?; ls;'
        f'rm {disk}/fill; "$@" run -- echo fine',
    )
    assert "(DISK_FULL)" in said
    assert said.endswith("run=125\nfine\n")


def test_bad_settings_stop_commands_but_not_down(user):
    user.realm("up")
    user.configure("drvier = 1")
    assert "did you mean driver?" in never_runs(user, "SCHEMA_INVALID")
    assert user.json("down")["sessions_stopped"] == 1


def test_changed_driver_settings_ask_for_a_restart(user):
    user.realm("up")
    user.configure(f'drivers.bwrap.program = "{shutil.which("bwrap")}"')
    never_runs(user, "RESTART_NEEDED")
    user.realm("down")
    assert user.out("echo fine") == "fine"


def test_an_unusable_state_folder_is_named(user):
    never_runs(user, "STATE_UNUSABLE", env={"REALM_HOME": str(put(user.folder / "file"))})
    never_runs(user, "SCHEMA_INVALID", env={"REALM_HOME": "relative"})


def test_a_deleted_workspace_is_an_error_and_a_recreated_one_is_the_new_folder(user):
    user.out("touch old")
    refusal = user.host('rm -r "$PWD"; "$@" run -- true; echo $?')
    assert ("WORKSPACE_MISSING" in refusal.stderr, refusal.stdout) == (True, "125\n")
    refused(user.realm("-C", user.project, "run", "true", cwd="/"), "WORKSPACE_MISSING")
    put(user.project / "new")
    assert user.out("ls") == "new"


def test_the_session_of_a_deleted_workspace_is_stopped(user):
    user.realm("up")
    user.project.rmdir()
    assert eventually(lambda: not sandboxes(user))


def test_home_and_root_are_refused(user):
    never_runs(user, "WORKSPACE_REFUSED", cwd=user.home)
    never_runs(user, "WORKSPACE_REFUSED", cwd="/")


@pytest.mark.parametrize(
    "name",
    [
        "a b",
        "-x",
        "q'\"$(x)`*\\:,#%s",
        "new\nline\x1b[2J",
        "caf\udce9 ☃",
        "/".join(["d" * 250] * 8),
    ],
    ids=range(6),
)
def test_any_path_works_as_a_workspace_and_as_realm_home(user, name):
    user.env["REALM_HOME"] = str(user.folder / "state" / name)
    user.project = user.folder / "work" / name
    user.project.mkdir(parents=True)
    assert user.sh("touch f; pwd").stdout == bytes(user.project) + b"\n"
    assert (user.project / "f").exists()
    assert user.json("status")["workspace"] == str(user.project)
    assert user.json("undo", "--yes")["counts"]["deleted"] == 1
    for command in ("status", "config", "doctor", "reap", "log"):
        done = user.realm(command)
        assert (done.returncode, b"\x1b" in done.stdout) == (0, False)


def test_the_first_callers_limits_do_not_bind_the_next(user):
    user.host('ulimit -S -f 1; taskset -c 0 "$@" up')
    assert user.out("ulimit -f; nproc") == user.host("ulimit -f; nproc").stdout.strip()


def test_a_command_that_a_dying_sandbox_never_read_runs_once_in_the_next(user):
    user.out("true")
    (bwrap,) = sandboxes(user)
    (guest,) = children(bwrap)
    for pid in (guest, *children(guest)):
        os.kill(pid, signal.SIGSTOP)
    waiting = user.start("run", "--", "sh", "-c", "echo once >>log; cat log")
    eventually(lambda: user.json("ps")["jobs"])
    os.kill(guest, signal.SIGKILL)
    assert (waiting.stdout.read(), waiting.wait()) == (b"once\n", 0)
