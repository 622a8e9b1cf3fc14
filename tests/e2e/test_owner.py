"""A workspace opens and closes whole, gives back all that it took, and fails alone."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from scaffolding import eventually, install_plugin, layered_python, put
from user import Nap, User, launcher, memory_mb, refused

import realm

pytestmark = pytest.mark.slow


def test_no_checkpoint_stores_a_secret_while_another_client_stops_the_session(user, box):
    put(user.project / ".env", "TOKEN=canary")
    enough = threading.Event()

    def stop_and_start():
        with user.connect() as other:
            try:
                for _ in range(15):
                    other.up()
                    other.down()
            finally:
                enough.set()

    with ThreadPoolExecutor(1) as pool:
        stopping, count = pool.submit(stop_and_start), 0
        while not enough.is_set():
            put(user.project / ".env", f"TOKEN=canary{(count := count + 1)}")
            put(user.project / "a", str(count))
            made = box.checkpoint()["id"]
            assert ".env" not in [row["path"] for row in box.diff(made)["paths"]]
        stopping.result()
    assert count > 5
    assert box.log()["left_out"] == {".env": "hidden"}


@pytest.mark.parametrize(
    "proxy",
    ["http://127.0.0..1:8080", b"http://me:caf\xe9@127.0.0.1:1", "http://[::1", "http://a:port"],
)
def test_a_bad_proxy_variable_is_that_callers_error_alone(user, box, proxy):
    box.allow("far.test")
    box.detach(["sleep", (nap := Nap()).seconds])
    message = refused(user.sh("touch ran", env={"HTTPS_PROXY": proxy}), "SCHEMA_INVALID")
    assert ("HTTPS_PROXY" in message, "caf" in message) == (True, False)
    assert (user.out("ls; echo fine"), len(nap.pids)) == ("fine", 1)


BREAKER = """
    from realm.ports import Model, operation

    @operation(mutation=None)
    async def breaker(call, params: Model):
        async def fail():
            raise ZeroDivisionError
        call._call.workspace.tasks.start_soon(fail)
        return {}
"""


def test_an_exception_in_one_workspace_ends_no_other(tmp_path):
    python, packages = layered_python(tmp_path / "venv")
    install_plugin(packages, "breaker", BREAKER, {"realm.operations": {"break": "breaker"}})
    user, naps = User(tmp_path, launcher(python)), [Nap(), Nap()]
    (other := user.home / "other").mkdir()
    try:
        for folder, nap in zip((user.project, other), naps, strict=True):
            user.realm("run", "--detach", "--", "sleep", nap.seconds, cwd=folder)
        daemon = user.json("status")["daemon_pid"]
        with user.connect() as box, suppress(realm.RealmError):
            box.call("break")
        eventually(lambda: not naps[0].pids)
        assert user.out("echo again") == "again"
        assert (len(naps[1].pids), user.json("status")["daemon_pid"]) == (1, daemon)
    finally:
        log = user.leave()
    assert "ZeroDivisionError" in log


@pytest.mark.own_daemon
def test_workspaces_that_come_and_go_leave_no_descriptor(user):
    def use(number):
        (folder := user.home / f"w{number}").mkdir()
        with user.connect(folder) as box:
            assert box.run(["touch", "a"]).exit_code == 0
            if number % 2:
                box.down()
            daemon = box.status()["daemon_pid"]
        shutil.rmtree(folder)
        return daemon

    held = f"/proc/{use(1)}/fd"
    before = len(os.listdir(held))
    for number in range(2, 14):
        use(number)
    eventually(lambda: len(os.listdir(held)) <= before)


@pytest.mark.own_daemon
def test_commands_with_huge_arguments_do_not_pile_up_in_the_daemon(box):
    def run(times):
        for _ in range(times):
            assert box.run(["true", *["x" * 100_000] * 10]).exit_code == 0
        return memory_mb(box.status()["daemon_pid"])

    before = run(40)
    assert run(120) < before + 50


@pytest.mark.own_daemon
def test_a_workspace_gets_a_share_of_the_watches_and_recovers(user):
    for name, count in (("large", 150), ("small", 10)):
        for number in range(count):
            (user.home / f"{name}/{number}").mkdir(parents=True)
    said = user.nested(
        "echo 100 >/proc/sys/user/max_inotify_watches",
        """
        slow() { "$@" run -- true; "$@" status | grep -c max_user_watches; }
        slow "$@" -C ~/large; slow "$@" -C ~/small
        "$@" -C ~/large run -- touch 149/a; "$@" -C ~/large diff | grep -o 'added.*'
        echo 1000 >/proc/sys/user/max_inotify_watches
        for try in $(seq 100); do [ $(slow "$@" -C ~/large) = 0 ] && break; sleep 0.2; done
        slow "$@" -C ~/large
        "$@" -C ~/large run -- touch 148/b; "$@" -C ~/large diff | grep -o 'added.*'
        """,
    )
    assert said.split() == ["1", "0", "added", "149/a", "0", "added", "148/b"]
