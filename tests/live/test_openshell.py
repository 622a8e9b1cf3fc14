"""The real OpenShell CLI, against a stand-in gateway that uses real Podman."""

import json
import os
import signal
from types import SimpleNamespace

import pytest
from live.copy_checks import CopyChecks, GitChecks
from live.tools import PATH, SHELL_TOOLS
from scaffolding import eventually, put
from user import Nap, refused

from realm.ports import RealmError
from realm.testing.conformance import SandboxConformance
from realm.testing.rig import Rig
from realm_openshell import checks, machine, marks


@pytest.fixture
def settings(gateway, shell_image):
    return 'driver = "openshell"\n' + gateway.settings(shell_image)


class TestOpenShell(SandboxConformance):
    @pytest.fixture
    def caller_env(self, gateway):
        return {"PATH": PATH} | gateway.env


@pytest.fixture
def user(gateway, user, settings, podman):
    user.configure(settings)
    user.env |= gateway.env
    yield user
    user.realm("down")
    assert podman.containers() == []


@pytest.fixture(scope="session")
def git_image(podman):
    return podman.image("git", [*SHELL_TOOLS, "git"])


class TestTheCopy(CopyChecks, GitChecks):
    @pytest.fixture
    def settings(self, gateway, git_image):
        return 'driver = "openshell"\n' + gateway.settings(git_image)


def test_the_policy_lets_git_read_the_users_objects_and_its_settings(user, gateway):
    user.outside("git init -q")
    put(user.project / "node_modules/a/index.js")
    user.realm("up")
    (create,) = gateway.creates
    files = create.spec.policy.filesystem
    assert {"/run/realm/git/objects", "/run/realm/etc"} <= set(files.read_only)
    assert f"{user.project}/node_modules" in files.read_write


def test_a_new_dependency_folder_restarts_the_sandbox_but_never_under_a_job(user):
    first = user.json("up")["session"]
    user.realm("run", "--detach", "--", "sleep", (nap := Nap()).seconds)
    eventually(lambda: nap.pids)
    put(user.project / "node_modules/a/index.js", "installed")
    assert "realm down" in refused(user.sh("true"), "RESTART_NEEDED")
    (job,) = user.json("ps")["jobs"]
    assert nap.pids
    user.realm("kill", str(job["id"]))
    assert user.out("cat node_modules/a/index.js") == "installed"
    assert user.json("status")["session"] != first


def test_the_gateway_gets_a_strict_policy_and_no_variable_or_provider(user, gateway):
    done = user.realm(
        "run", "-e", "TOKEN", "--", "sh", "-c", "echo $TOKEN", env={"TOKEN": "hunter2"}
    )
    assert done.stdout == b"hunter2\n"
    (create,) = gateway.creates
    policy = create.spec.policy
    assert (policy.version, policy.landlock.compatibility) == (1, "hard_requirement")
    assert int(policy.process.run_as_user) > 0
    assert str(user.project) in policy.filesystem.read_write
    assert not (policy.network_policies or create.spec.providers or create.spec.environment)
    assert "hunter2" not in str([create, *gateway.execs])
    (file,) = user.state.glob("runtime/openshell-*/*/policy.json")
    assert (file.stat().st_mode & 0o777, json.loads(file.read_text())["version"]) == (0o600, 1)
    assert user.realm("doctor").returncode == 0


def test_a_timeout_ends_the_tree(user):
    nap = Nap()
    user.realm("up")
    done = user.realm("run", "--timeout", "3", "--", "sh", "-c", f"setsid {nap} & echo up; {nap}")
    assert (done.returncode, done.stdout, nap.pids) == (124, b"up\n", [])


def test_each_exec_is_in_a_landlock_domain_of_its_own(user):
    user.realm("run", "--detach", "--", "sh", "-c", f"echo $$ >pid; exec {Nap()}")
    eventually(lambda: user.out("cat pid 2>/dev/null; true"))
    user.denied("cat /proc/$(cat pid)/environ")
    user.denied("ls /")


def test_what_a_command_leaves_running_is_a_job_that_ends_with_the_gateway_down(user, gateway):
    assert user.sh(f"{(nap := Nap())} & exit 3").returncode == 3
    (job,) = user.json("ps")["jobs"]
    assert (job["state"], len(nap.pids)) == ("background", 1)
    with gateway.refusing():
        user.realm("kill", str(job["id"]))
        assert nap.pids == []


def test_a_command_that_drops_its_mark_is_ended_with_the_sandbox(user):
    first = user.json("up")["session"]
    user.realm("run", "--detach", "--", "bash", "-c", f"ulimit -x 9 && exec {(nap := Nap())}")
    eventually(lambda: nap.pids)
    (job,) = user.json("ps")["jobs"]
    user.realm("kill", str(job["id"]))
    eventually(lambda: not nap.pids and user.json("status")["state"] != "active")
    assert user.json("up")["session"] != first


def test_a_failure_of_the_cli_is_not_the_commands_status(user, gateway):
    user.realm("up")
    gateway.fail_delivery = True
    assert "exited with status 0, but" in refused(user.sh("true"), "COMMAND_LOST")
    # That is how 0.1 ends an exec whose output a background process keeps open.
    assert user.sh(f"{Nap()} & exit 3").returncode == 3


def test_arguments_have_no_limit_of_the_gateways_and_input_has_the_one_that_is_named(user):
    assert user.realm("run", "--", "printf", "%s", os.fsdecode(b"\xff\x81")).stdout == b"\xff\x81"
    assert user.out("wc -c", input=bytes(1_000_000)) == "1000000"
    assert "limited to 1 MB" in refused(user.sh("wc -c", input=bytes(2_000_000)), "COMMAND_LOST")


def test_any_digest_of_the_image_is_a_valid_pin_and_another_image_is_refused(
    user, gateway, podman, shell_image, tmp_path
):
    # Saving compresses the layers, which gives the same image a second manifest.
    podman.image("twice", ["sh", "bash", "sleep"])
    podman("save", "--quiet", "--format=oci-archive", f"--output={tmp_path}/image", "twice:1")
    podman("load", "--quiet", f"--input={tmp_path}/image")
    (image,) = json.loads(podman("image", "inspect", "twice:1"))
    assert len(image["RepoDigests"]) == 2
    for pin in image["RepoDigests"]:
        user.configure('driver = "openshell"\n' + gateway.settings(pin))
        assert user.out("echo ran") == "ran"
        user.realm("down")
    gateway.image = shell_image
    assert "lacked: pinned image" in refused(user.sh("true"), "OPENSHELL_START_FAILED")


@pytest.mark.parametrize("phase", ["Stopping", "Stopped", "Deleting", "Unspecified"])
def test_a_phase_that_cannot_become_ready_ends_the_start_and_is_named(user, gateway, phase):
    gateway.phases = ["Unknown", "Starting", phase]
    assert f"its phase is {phase}" in refused(user.sh("true"), "OPENSHELL_START_FAILED")
    assert gateway.sandboxes == {}


@pytest.fixture
def rig(tmp_path, settings, gateway):
    return Rig(tmp_path, settings, {"PATH": PATH} | gateway.env)


async def start_fails(rig):
    await rig.driver.probe()
    with pytest.raises(RealmError, match="OPENSHELL_START_FAILED") as error:
        await rig.driver.create(rig.session, rig.spec)
    assert await rig.driver.list() == []
    return f"{error.value.reason}; {error.value.fix}"


async def test_a_workspace_that_cannot_be_written_is_blamed_on_selinux_only_where_it_is_on(
    rig, monkeypatch
):
    examination = SimpleNamespace(selected=lambda _: rig.driver)
    rig.workspace.chmod(0o500)
    monkeypatch.setattr(machine, "selinux_confines", lambda _: False)
    assert "keep-id" in await start_fails(rig)
    assert (await checks.openshell(examination)).status == "pass"
    monkeypatch.setattr(machine, "selinux_confines", lambda _: True)
    assert "label = false" in await start_fails(rig)
    finding = await checks.openshell(examination)
    assert (finding.status, "SELinux" in finding.detail) == ("warn", True)


async def test_a_sandbox_whose_processes_realm_cannot_see_does_not_start(rig, monkeypatch):
    monkeypatch.setattr(marks, "_mark_of", lambda _: None)
    assert "could not end a command" in await start_fails(rig)


@pytest.mark.parametrize(
    ("option", "lacks"),
    [
        ("--memory=0", "memory limit"),
        ("--cpus=1.5", "CPU limit"),
        ("--volume={home}:/home:ro", "no other mount"),
    ],
)
def test_a_container_that_fails_verification_is_destroyed(
    user, gateway, podman, settings, option, lacks
):
    user.configure(settings + "[limits]\ncpus = 1")
    gateway.extra = [option.format(home=user.home)]
    assert lacks in refused(user.sh("true"), "OPENSHELL_START_FAILED")
    assert (gateway.sandboxes, gateway.execs, podman.containers()) == ({}, [], [])


def test_a_sandbox_that_ends_in_error_is_removed(user, gateway):
    gateway.extra = ["--no-such-option"]
    refused(user.sh("true"), "OPENSHELL_START_FAILED")
    assert (gateway.sandboxes, os.listdir(user.state / "sessions")) == ({}, [])


def test_a_stream_that_just_ends_is_not_a_success(user, gateway):
    user.realm("up")
    gateway.cut_streams = True
    refused(user.sh("echo partial; sleep 99"), "COMMAND_LOST")


def test_the_next_daemon_reaps_what_a_crash_left(user, gateway, podman):
    user.realm("run", "--detach", "--", "sleep", (nap := Nap()).seconds)
    eventually(lambda: nap.pids)
    os.kill(user.json("status")["daemon_pid"], signal.SIGKILL)
    assert user.json("reap") == {"sandboxes_removed": 1, "records_deleted": 1, "failures": []}
    assert (gateway.sandboxes, podman.containers()) == ({}, [])
    eventually(lambda: not nap.pids)


def test_with_the_gateway_down_nothing_starts_and_down_still_ends_the_container(user, gateway):
    user.realm("up")
    gateway.stop()
    refused(user.realm("down"), "OPENSHELL_UNREACHABLE", status=1)
    assert user.json("status")["state"] == "stopping"
    refused(user.realm("down", "--all"), "OPENSHELL_UNREACHABLE", status=1)
    assert user.json("status")["daemon_pid"] is None
    refused(user.sh("true"), "OPENSHELL_UNREACHABLE")


def test_a_closed_pipe_and_a_signal_to_the_group_give_their_statuses(user):
    endless = """"$@" run -- sh -c 'while :; do echo y; done' | head -1; echo ${PIPESTATUS[0]}"""
    assert user.host(endless).stdout == "y\n141\n"
    assert user.sh("kill 0").returncode == 143


def test_the_allow_list_is_rendered_at_the_start_and_again_when_it_changes(user, gateway):
    def rendered():
        (sandbox,) = gateway.sandboxes.values()
        rule = sandbox.spec.policy.network_policies["realm"]
        return [(one.host, one.port or one.ports[0]) for one in rule.endpoints]

    user.realm("allow", "*.example.com:22")
    user.realm("up")
    assert rendered() == [("**.example.com", 22)]
    assert user.realm("allow", "example.org").returncode == 0
    assert rendered() == [("**.example.com", 22), ("example.org", 80), ("example.org", 443)]
    # The gateway would refuse the whole policy for a wildcard on one label.
    refused(user.realm("allow", "*.internal:443"), "SCHEMA_INVALID", 1)
    refused(user.realm("forward", "3000"), "CAPABILITY_MISSING", 1)
