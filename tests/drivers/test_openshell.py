"""The openshell driver's parts that need no gateway, and what only version 0.1 does."""

import os
import signal
import subprocess

import pytest
import trio
from scaffolding import put, script

from realm.kernel.errors import RealmError
from realm.ports import Exit, Mount
from realm_openshell import argv, machine, marks, policy, process, startup, verify
from realm_openshell.cli import Cli

MOUNT = Mount("write", "/w", "/w")
REQUEST = argv.Request("realm-a", "i@sha256:1", {"k": "v"}, "/policy", [MOUNT], 1.5, 512)


def test_a_workload_that_looks_like_options_comes_after_the_dashes():
    workload = ["--env", "A=1", "--provider", "x"]
    for version, flag in [((0, 0, 111), False), ((0, 1, 5), True)]:
        words = argv.execute(version, "realm-a", "/", workload)
        assert words[words.index("--") + 1 :] == workload
        assert ("--no-login-shell" in words) == flag
    assert not {"--env", "--provider"} & set(argv.create(REQUEST))


def test_the_policy_never_names_root():
    with pytest.raises(ValueError, match="root"):
        policy.document([MOUNT], 0, 0, [])


def test_an_empty_inspect_proves_nothing():
    assert len(verify.failed_properties(REQUEST, {}, None)) == 9


def cli(tmp_path, body):
    return Cli(str(script(tmp_path / "openshell", body)), {"PATH": "/usr/bin:/bin"})


async def test_a_paged_list_is_followed_to_its_end(tmp_path):
    body = """case "$*" in
        *--page-token=two) echo '{"sandboxes": [{"name": "b"}], "next_page_token": ""}';;
        *) echo '{"sandboxes": [{"name": "a"}], "next_page_token": "two"}';;
    esac"""
    assert await cli(tmp_path, body).names("k=v") == ["a", "b"]


@pytest.mark.parametrize("own_deadline", [True, False])
async def test_a_deadline_ends_the_child(tmp_path, own_deadline):
    slow = cli(tmp_path, f"echo $$ >{tmp_path}/pid; exec sleep 99")
    if own_deadline:
        with pytest.raises(RealmError, match="OPENSHELL_UNREACHABLE"):
            await slow.run(["sandbox", "list"], seconds=1)
    else:
        with trio.move_on_after(1):
            await slow.run(["sandbox", "list"])
    assert not os.path.exists(f"/proc/{int((tmp_path / 'pid').read_text())}")


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("echo openshell 0.0.99", "OPENSHELL_UNSUPPORTED_VERSION"),
        ("echo openshell 0.2.0", "OPENSHELL_UNSUPPORTED_VERSION"),
        ("exit 1", "OPENSHELL_MISSING"),
    ],
)
async def test_another_version_is_refused(tmp_path, body, code):
    with pytest.raises(RealmError, match=code):
        await cli(tmp_path, body).version()


@pytest.mark.parametrize("shell", ["sh", "bash"])
async def test_a_mark_finds_its_own_process_while_it_lives(shell):
    mark = marks.new()
    line = f"{marks.setter(mark)} && echo && exec sleep 99"
    with subprocess.Popen([shell, "-c", line], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline()
            assert not await marks.send(mark + 1, signal.SIGKILL)
            assert await marks.any_alive(mark)
            assert await marks.send(mark, signal.SIGTERM)
            ended = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            # It is a zombie now, and still has the mark.
            assert (ended.si_status, await marks.any_alive(mark)) == (signal.SIGTERM, False)
        finally:
            child.kill()


@pytest.mark.parametrize(
    ("cli_status", "status", "lingering", "expected"),
    [
        (process.DELIVERED, 1, False, Exit(1)),
        (1, 0, True, Exit(0, lingering=True)),
        (1, 0, False, "exited with status 0, but"),
        (0, 0, True, "exited with status 0, but"),
        (137, 0, True, "exited with status 0, but"),
        (process.DELIVERED, None, False, "before the command had ended"),
        (1, None, True, "before the command had ended"),
    ],
)
def test_the_clis_status_is_never_the_commands(cli_status, status, lingering, expected):
    if isinstance(expected, Exit):
        assert process.outcome(cli_status, status, lingering, (0, 1, 9)) == expected
    else:
        with pytest.raises(RealmError, match=f"{expected}.*COMMAND_LOST"):
            process.outcome(cli_status, status, lingering, (0, 1, 9))


@pytest.mark.parametrize("phase", ["Completed", "Suspending", "Suspended"])
async def test_a_phase_that_only_0_1_has_ends_the_start(tmp_path, phase):
    with trio.fail_after(30), pytest.raises(RealmError, match=f"its phase is {phase}"):
        await startup.make_ready(
            cli(tmp_path, f"""echo '{{"phase": "{phase}"}}'"""), (0, 1), REQUEST
        )


def test_a_podman_without_the_cpu_controller_is_refused_with_the_way_to_get_it():
    machine.require_controllers({"host": {"cgroupControllers": ["cpu", "memory"]}})
    with pytest.raises(RealmError, match=r"cannot limit cpu here.*CAPABILITY_MISSING") as error:
        machine.require_controllers({"host": {"cgroupControllers": ["memory", "pids"]}})
    assert "Delegate=cpu" in error.value.fix


@pytest.mark.parametrize(
    ("labels", "enforce", "confines"), [(True, "1", True), (True, "0", False), (False, "1", False)]
)
def test_selinux_counts_if_podman_labels_and_the_kernel_enforces(
    tmp_path, monkeypatch, labels, enforce, confines
):
    monkeypatch.setattr(machine, "ENFORCE", put(tmp_path / "enforce", enforce))
    assert machine.selinux_confines({"host": {"security": {"selinuxEnabled": labels}}}) == confines
