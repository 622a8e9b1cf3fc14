import os
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from scaffolding import eventually
from user import Nap

import realm
from realm.syscalls import pidfd_open


def test_run_gives_the_status_and_both_streams(user, box):
    (user.project / "sub").mkdir()
    done = box.run(
        ["sh", "-c", 'cat; basename "$PWD"; echo $A >&2; exit 3'],
        input=b"\xff" * 300_000,
        cwd=Path("sub"),
        env={"A": "é"},
    )
    assert done == realm.Result(3, b"\xff" * 300_000 + b"sub\n", "é\n".encode())


def test_input_that_is_never_read_does_not_block(box):
    assert box.run(["true"], input=bytes(5_000_000)).exit_code == 0


def test_captured_output_is_capped_and_streamed_output_is_not(box):
    capped = box.run(["seq", "100000"], max_output=100)
    assert capped.truncated
    assert capped.text.startswith("1\n2\n")
    assert capped.text.endswith("99999\n100000\n")
    parts = []
    assert not box.run(["seq", "100000"], max_output=100, on_stdout=parts.append).truncated
    assert len(b"".join(parts).split()) == 100000


def test_an_exception_in_the_caller_ends_the_command_and_not_the_box(box):
    def give_up(_):
        raise KeyboardInterrupt

    nap = Nap()
    with pytest.raises(KeyboardInterrupt):
        box.run(["sh", "-c", f"{nap} & sleep 0.1; echo; wait"], on_stdout=give_up)
    eventually(lambda: not nap.pids)
    assert box.run(["echo", "fine"]).text == "fine\n"


@pytest.mark.parametrize(
    ("argv", "options", "code"),
    [
        ([], {}, "SCHEMA_INVALID"),
        ([""], {}, "SCHEMA_INVALID"),
        (b"ls -l", {}, "SCHEMA_INVALID"),
        (["echo", 1], {}, "SCHEMA_INVALID"),
        (["echo", "a\0b"], {}, "SCHEMA_INVALID"),
        (["echo", "\ud800"], {}, "SCHEMA_INVALID"),
        (["true"], {"env": {"A=B": "c"}}, "SCHEMA_INVALID"),
        (["true"], {"env": {"A": object()}}, "SCHEMA_INVALID"),
        (["true"], {"timeout": -1}, "SCHEMA_INVALID"),
        (["true"], {"cwd": ".."}, "PATH_ESCAPE"),
        (["true"], {"cwd": "absent"}, "SCHEMA_INVALID"),
        (["true"], {"input": 5}, "SCHEMA_INVALID"),
        (["true"], {"max_output": -1}, "SCHEMA_INVALID"),
        (["echo", "x" * 20_000_000], {}, "LIMIT_EXCEEDED"),
    ],
    ids=range(14),
)
def test_a_bad_request_is_a_coded_error(box, argv, options, code):
    with pytest.raises(realm.RealmError) as error:
        box.run(argv, **options)
    assert (error.value.code, bool(error.value.fix)) == (code, True)


def test_a_caller_may_decline_the_start(user):
    with user.connect(start=False) as box:
        with pytest.raises(realm.RealmError, match="REALM_UNBOUND"):
            box.run(["true"])
        box.up()
        assert box.run(["true"]).exit_code == 0


@pytest.mark.own_daemon
def test_a_box_outlives_its_daemon(box):
    daemon = box.up()["daemon_pid"]
    pidfd = pidfd_open(daemon)
    os.kill(daemon, signal.SIGKILL)
    select.select([pidfd], [], [])
    os.close(pidfd)
    assert box.run(["echo", "fine"]).text == "fine\n"


def test_many_commands_run_at_once_in_many_workspaces(user):
    # Each waits until all eight of its workspace have arrived.
    script = "touch $0; until [ $(ls | wc -l) = 8 ]; do sleep 0.05; done; echo $0 ${PWD##*/}"
    for name in "abcd":
        (user.home / name).mkdir()
    boxes = {name: user.connect(user.home / name) for name in "abcd"}
    work = [(str(number), name) for number in range(8) for name in boxes]
    with ThreadPoolExecutor(len(work)) as pool:
        results = pool.map(lambda one: boxes[one[1]].run(["sh", "-c", script, one[0]]), work)
        assert [tuple(result.text.split()) for result in results] == work
    for box in boxes.values():
        box.close()


@pytest.mark.own_daemon
def test_commands_and_sessions_leak_no_descriptor(box):
    daemon = box.up()["daemon_pid"]

    def after_some_work():
        for _ in range(20):
            box.run(["cat"], input="x")
            box.run(["absent-program"])
        box.run(["sleep", "9"], timeout=0.05)
        box.run(["sh", "-c", "sleep 9 &"])
        box.detach(["sleep", "9"])
        box.down()
        box.call("ps")
        return len(os.listdir(f"/proc/{daemon}/fd")), len(os.listdir("/proc/self/fd"))

    assert after_some_work() == after_some_work()
