"""The libpod driver on real Podman 5: rootful as root, and rootless as anyone else."""

import json
import os
import platform
import signal
import socket
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import servers
from faults import ROUNDS, Faults
from live.copy_checks import CopyChecks, GitChecks
from live.tools import PATH, TOOLS
from scaffolding import eventually, put, script
from user import Nap, processes, refused

from realm.guest.launch import PYTHON
from realm.kernel.errors import RealmError
from realm.testing.conformance import SandboxConformance
from realm.testing.rig import Rig
from realm_libpod import probe, transport
from realm_libpod.hardening import Limits, Profile
from realm_libpod.launch import Launch


class TestWithTheHostsTools(SandboxConformance):
    @pytest.fixture
    def caller_env(self):
        return {"PATH": PATH}

    @pytest.fixture
    def settings(self, libpod_settings):
        return libpod_settings


class TestWithAnImage(TestWithTheHostsTools):
    @pytest.fixture
    def settings(self, libpod_settings, python_image):
        return f'{libpod_settings}image = "{python_image}"'


@pytest.fixture(autouse=True)
def no_container_is_left(podman):
    yield
    assert podman.containers() == []


@pytest.fixture
def user(user, libpod_settings):
    user.configure(libpod_settings)
    return user


class TestTheCopy(CopyChecks, GitChecks):
    pass


def test_the_container_is_hardened(user):
    status = dict(line.split(":\t") for line in user.out("cat /proc/self/status").splitlines())
    assert {int(status[f"Cap{kind}"], 16) for kind in ("Eff", "Prm", "Bnd")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    writes = "for d in {}; do touch $d/.probe 2>/dev/null && echo $d; done; true"
    assert user.out(writes.format("/ /usr /etc /dev /run /run/realm/control /usr/src")) == ""
    assert len(user.out(writes.format(". ~ /tmp /var/tmp /dev/shm")).split()) == 5
    assert (user.project / ".probe").stat().st_uid == os.geteuid()
    assert user.out("tail -n +3 /proc/net/dev | cut -d: -f1") == "lo"
    for refusal in ("unshare -U true", "chmod 666 /dev/null", "chmod 444 /proc/cpuinfo"):
        assert user.sh(refusal).returncode == 1
    assert user.realm("doctor").returncode == 0
    folders = [user.state, user.state / "runtime"]
    assert {folder.stat().st_mode & 0o777 for folder in folders} == {0o700}


def test_git_and_a_later_callers_toolchain_work(user):
    put(user.home / ".gitconfig", "[user]\nname = Test User\nemail = user@example.com\n")
    commit = "git init -q; touch a; git add a; git commit -qm one; git log --format=%an"
    assert user.out(commit) == "Test User"
    script(user.home / "kit/bin/tool", "echo late")
    assert user.out("tool", env={"PATH": f"{user.home}/kit/bin:{PATH}"}) == "late"


def test_limits_hold_or_their_absence_must_be_accepted(user, podman):
    user.configure(
        f'driver = "libpod"\n[drivers.libpod]\nsocket = "{podman.socket}"\n'
        "[limits]\nprocesses = 32\nmemory_mb = 128"
    )
    if not podman.has_limits:
        assert "limits = false" in refused(user.sh("true"), "CAPABILITY_MISSING")
        return
    assert user.sh("python3 -c 'bytearray(300 << 20)[::4096] = b\"x\" * 76800'").returncode == 137
    assert b"limit of 32 processes" in user.sh("for i in $(seq 60); do sleep 1 & done").stderr


async def test_the_cpu_controller_is_needed_only_for_a_cpu_limit(tmp_path, podman, monkeypatch):
    if not podman.has_limits:
        pytest.skip("this Podman can set no limits")
    rig = Rig(tmp_path, podman.settings, {"PATH": PATH})
    service = await probe.probe(rig.driver.client, rig.env)

    async def as_systemd_often_delegates(*_):
        return replace(service, controllers=frozenset({"memory", "pids"}))

    with monkeypatch.context() as patch:
        patch.setattr(probe, "probe", as_systemd_often_delegates)
        async with rig.running() as sandbox:
            made = (await rig.driver.client.inspect(sandbox.id))["HostConfig"]
            assert (sorted(sandbox.limits), made["CpuQuota"], made["CpuPeriod"]) == (
                ["memory_mb", "processes"],
                0,
                0,
            )
        rig.spec = replace(rig.spec, limits={**rig.spec.limits, "cpus": 0.5})
        with pytest.raises(RealmError, match=r"cpus.*CAPABILITY_MISSING") as error:
            await rig.driver.create(rig.session, rig.spec)
    assert ("Delegate=cpu" in error.value.fix, "limits = false" in error.value.fix) == (True, False)
    if "cpu" in service.controllers:
        async with rig.running() as sandbox:
            assert sandbox.limits["cpus"] == 0.5


async def test_podman_knows_every_key_of_the_profile(podman):
    # It ignores a key that it does not know, and without SELinux nothing else would show that one.
    async def known(key):
        reply = await transport.request(
            podman.socket, "POST", "/containers/create", json={key: 0.5}
        )
        return "decode" in reply.text

    keys = [*Profile((), (), (), Limits(9, 99, 999), None).request(), "selinux_options"]
    assert [key for key in keys if not await known(key)] == ["selinux_options"]


@pytest.mark.parametrize("with_image", [False, True])
def test_what_mounts_conf_adds_is_gone_before_the_first_command(
    user, podman, python_image, with_image
):
    key = put(user.folder / "subscription/key", "canary")
    listed = f"{key.parent}:/run/secrets\n{key}:/etc/vendor/credentials/key\n"
    user.configure(podman.settings + f'image = "{python_image}"' * with_image)
    with podman.restarted("--default-mounts-file", put(user.folder / "mounts.conf", listed)):
        assert user.attempt("cat /run/secrets/key /etc/vendor/credentials/key").stdout == b"ended\n"
        started_with = podman("inspect", "--format={{.OCIConfigPath}}", *podman.containers())
        assert "/run/secrets" in Path(started_with).read_text()
        assert user.realm("down").returncode == 0
    assert list(user.state.glob("runtime/libpod-*/*")) == []


def test_any_other_added_mount_stops_the_start_and_fails_doctor(user, podman):
    source = str(put(user.folder / "added/file").parent)
    mount = {"destination": "/mnt", "type": "bind", "source": source, "options": ["rbind"]}
    edit = script(user.folder / "edit", f"""sed 's|"mounts":\\[|&{json.dumps(mount)},|'""")
    hook = {"version": "1.0.0", "hook": {"path": str(edit)}, "when": {"always": True}}
    put(user.folder / "hooks/add.json", json.dumps(hook | {"stages": ["precreate"]}))
    with podman.restarted("--hooks-dir", user.folder / "hooks"):
        assert "removed: /mnt (" in refused(user.sh("true"), "PODMAN_NOT_HARDENED")
        checks = {one["id"]: one for one in user.json("doctor")["checks"]}
    assert checks["podman-service"]["status"] == "fail"
    assert "removed: /mnt (" in checks["podman-service"]["detail"]


@pytest.mark.parametrize(
    ("key", "lacks"), [("cap_drop", "no capabilities"), ("read_only_filesystem", "read-only root")]
)
async def test_a_container_whose_hardening_podman_ignored_is_destroyed_unstarted(
    tmp_path, podman, libpod_settings, monkeypatch, key, lacks
):
    request = Profile.request

    def misspelt(profile):
        return {name + "s" * (name == key): value for name, value in request(profile).items()}

    monkeypatch.setattr(Profile, "request", misspelt)
    monkeypatch.setattr(Launch, "_start", lambda *_: pytest.fail("it was started"))
    rig = Rig(tmp_path, libpod_settings, {"PATH": PATH})
    with pytest.raises(RealmError, match=f"{lacks}.*PODMAN_NOT_HARDENED"):
        await rig.driver.create(rig.session, rig.spec)
    assert podman.containers() == []


def test_an_image_brings_its_own_tools_and_variables(user, libpod_settings, python_image):
    user.configure(f'{libpod_settings}image = "{python_image}"')
    assert user.out("echo $FROM_IMAGE $PATH; ls /usr/bin/git 2>&- || echo none").split() == [
        "yes",
        "/usr/bin",
        "none",
    ]
    assert b"ran a command in a container" in user.realm("doctor").stdout


def test_an_image_may_have_the_newest_python_as_well_as_the_oldest(user, podman):
    user.configure(f'{podman.settings}image = "{podman.python_image("newest", PYTHON)}"')
    assert user.out("python3 -V") == f"Python {platform.python_version()}"


def test_an_image_that_cannot_be_used_says_why(user, podman, libpod_settings, shell_image):
    for image, why in [
        (shell_image, "no python3"),
        (podman.image("broken", ["python3"]), "its python3 failed"),
        ("localhost/absent@sha256:" + "0" * 64, "podman pull localhost/absent@"),
    ]:
        user.configure(f'{libpod_settings}image = "{image}"')
        assert why in refused(user.sh("true"), "PODMAN_IMAGE_UNUSABLE")
    done = user.realm("doctor")
    assert (done.returncode, b"podman pull localhost/absent@" in done.stdout) == (1, True)


@pytest.mark.parametrize("record", ["with an id", "without an id", "corrupt"])
def test_after_a_crash_nothing_runs_and_only_realms_container_is_reaped(
    user, podman, shell_image, record
):
    foreign = ["--label", "io.realm.managed=true", "--label", "io.realm.owner=another"]
    podman("create", "--name=realm-foreign", "--network=none", *foreign, shell_image, "true")
    try:
        user.out(f"{(nap := Nap())} &")
        status = user.json("status")
        os.kill(status["daemon_pid"], signal.SIGKILL)
        eventually(lambda: not nap.pids)
        file = user.state / f"sessions/{status['session']}.json"
        if record != "with an id":
            fields = json.loads(file.read_text()) | {"sandbox": None}
            file.write_text("{" if record == "corrupt" else json.dumps(fields))
        if record != "corrupt":
            # The record alone must be enough to find that Podman again.
            user.configure("")
        assert user.json("reap") == {"sandboxes_removed": 1, "records_deleted": 1, "failures": []}
        assert podman.containers() == ["realm-foreign"]
    finally:
        podman("rm", "realm-foreign")


@pytest.mark.parametrize(
    "moment", ["sessions/*.json", "runtime/libpod-*/*/root", "runtime/libpod-*/*/log"]
)
def test_a_daemon_killed_during_up_leaves_no_orphan(user, podman, moment):
    daemon = user.json("up")["daemon_pid"]
    user.realm("down")
    starting = user.start("up")
    while not list(user.state.glob(moment)):
        assert starting.poll() is None
    os.kill(daemon, signal.SIGKILL)
    starting.wait()
    assert user.json("reap")["records_deleted"] == 1
    assert (podman.containers(), list(user.state.glob("runtime/libpod-*/*"))) == ([], [])


def test_a_podman_that_is_down_keeps_its_record_and_stops_no_other_driver(user, podman):
    os.kill(user.json("up")["daemon_pid"], signal.SIGKILL)
    podman.stop()
    try:
        refused(user.sh("true"), "PODMAN_MACHINE_DOWN")
        user.configure("")
        assert user.out("echo fine") == "fine"
        refused(user.realm("reap"), "PODMAN_MACHINE_DOWN", status=1)
    finally:
        podman.start()
    assert user.json("reap")["sandboxes_removed"] == 1


def test_a_container_that_is_stopped_from_outside_is_replaced(user, podman):
    podman("kill", f"realm-{user.json('up')['session']}")
    assert user.out("echo fine") == "fine"
    assert podman.containers() == [f"realm-{user.json('status')['session']}"]


def test_a_container_that_podman_lost_while_starting_it_is_ended(user, podman):
    # This runc freezes Podman's service after making a container, before Podman can note that.
    runc, frozen = TOOLS / "conda/bin/runc", user.folder / "frozen"
    freeze = f'case "$*" in *" create "*) kill -STOP $(cat {frozen}.pid); touch {frozen};; esac'
    script(user.folder / "bin/runc", f'{runc} "$@" || exit\n{freeze}')
    podman.stop()
    podman.start("--runtime", user.folder / "bin/runc")
    put(user.folder / "frozen.pid", str(podman.service.pid))
    try:
        starting = user.start("up")
        eventually(frozen.exists)
        # For the container's monitor to report to the frozen service.
        time.sleep(1)
    finally:
        podman.kill()
        monitors = processes(f"k8s-file:{user.state}")
        podman.start()
    assert monitors
    starting.wait()
    user.realm("down")
    eventually(lambda: not processes(f"k8s-file:{user.state}"))


@pytest.mark.timeout(120 + 30 * ROUNDS)
def test_nothing_is_left_or_lost_whatever_is_killed_podman_included(user, podman):
    user.configure(podman.settings)
    Faults(user, {"podman": (podman.kill, podman.start)}).run()


def test_secrets_git_and_the_network_work_as_with_the_default_driver(user, podman):
    user.configure(f'{podman.settings}[network.hosts]\n"a.test" = "127.0.0.1"')
    put(user.project / ".env", "A=canary\n")
    user.outside("git init -q")
    with servers.raw(lambda sock: sock.sendall(b"hello")) as port:
        user.realm("allow", f"a.test:{port}", f"localhost:{port}")
        work = "git remote add o https://example.com/r; touch .git/hooks/pre-commit; cat .env"
        done = user.sh(f"{work}; bash -c 'cat </dev/tcp/a.test/{port}; : </dev/tcp/b.test/443'")
    assert (done.stdout, b"realm allow b.test" in done.stderr) == (b"A=\nhello", True)
    assert user.outside("git remote; ls .git/hooks | grep -cx pre-commit || true") == "o\n0"
    user.realm("run", "-d", "--", "python3", "-m", "http.server", "3000")
    address = ("127.0.0.1", user.json("forward", "0:3000")["host_port"])

    def answers():
        with suppress(OSError), socket.create_connection(address) as sock:
            sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return b"200" in sock.recv(99)

    eventually(answers)
