import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from scaffolding import install_plugin, layered_python
from user import PROGRAM, User, launcher, refused


@pytest.mark.own_daemon
def test_status_follows_up_and_down_and_starts_nothing(user):
    idle = user.json("status")
    assert (idle["state"], idle["driver"], idle["daemon_pid"]) == ("unbound", "bwrap", None)
    for command in (["ps"], ["down"], ["down", "--all"], ["doctor"], ["config"], ["drivers"]):
        assert user.realm(*command).returncode == 0
    assert not user.state.exists()

    active = user.json("up")
    assert active.pop("notices") == []
    assert {user.json(again)["session"] for again in ("up", "retry", "status")} == {
        active["session"]
    }
    assert (active["state"], active["workspace"]) == ("active", str(user.project))
    assert active.keys() == idle.keys() >= {"reason", "code", "session", "since"}
    assert user.realm("down").stdout == b"stopped 1 session\n"
    assert user.json("status")["state"] == "unbound"
    assert user.realm("down", "--all").stdout == b"stopped the daemon\n"
    assert user.json("status")["daemon_pid"] is None


@pytest.mark.own_daemon
def test_files_follow_the_xdg_folders(user):
    user.env |= {"REALM_HOME": "", "XDG_STATE_HOME": str(user.folder / "xdg")}
    user.out("true")
    assert (user.folder / "xdg/realm/daemon.log").exists()
    assert user.json("config")["files"][0] == str(user.home / ".config/realm/config.toml")
    assert os.listdir(user.home) == ["code"]


def test_config_shows_where_each_value_comes_from(user):
    user.configure('mode = "advisory"')
    rows = {row["key"]: (row["value"], row["origin"]) for row in user.json("config")["settings"]}
    assert rows["mode"] == ("advisory", str(user.config_file))
    assert rows["driver"] == ("bwrap", "default")


@pytest.mark.parametrize(
    "args", [["run"], ["run", "--"], ["run", "--timeout", "0", "true"], ["stauts"], ["kill", "x"]]
)
def test_misuse_exits_2(user, args):
    assert user.realm(*args).returncode == 2


def test_an_error_under_json_is_json_on_stderr(user):
    done = user.realm("--json", "up", cwd=user.home)
    error = json.loads(done.stderr)["error"]
    assert (done.returncode, done.stdout, error["code"]) == (1, b"", "WORKSPACE_REFUSED")


@pytest.mark.own_daemon
def test_doctor_passes_here_and_mends_an_open_state_folder(user):
    user.state.mkdir(parents=True)
    user.state.chmod(0o755)
    user.configure("mode = 1")
    failed = [c["id"] for c in user.json("doctor")["checks"] if c["status"] == "fail"]
    assert failed == ["settings", "state-folder"]
    user.configure("")
    assert user.realm("doctor").returncode == 1
    assert user.realm("doctor", "--fix").returncode == 0
    checks = {check["id"]: check["status"] for check in user.json("doctor")["checks"]}
    for name in ("bubblewrap", "user-namespaces", "state-folder", "settings", "plugins"):
        assert checks[name] == "pass"


def test_bash_completes_a_subcommand(user):
    script = """
        eval "$(realm completion bash)"
        COMP_WORDS=(realm doc) COMP_CWORD=1; _realm_completion realm; echo "${COMPREPLY[@]}"
    """
    env = {"PATH": f"{os.path.dirname(PROGRAM)}:{user.env['PATH']}"}
    assert user.host(script, env=env).stdout == "doctor\n"


PLUGIN = """
    import click, trio
    from realm.cli import options
    from realm.ports import Finding, Model, Operation
    from realm.testing import FakeBridge, FakeDriver

    class Greet(Model):
        name: str

    async def perform(call, params):
        return {"text": f"hello {params.name} in {call.workspace.name}"}

    operation = Operation(Greet, perform)

    @options.command()
    @click.argument("name")
    def greet(name):
        "Say hello."
        result = options.box().call("greet", name=name)
        options.show(result, [result["text"]])

    arrived = []

    async def meet(examination):
        arrived.append(1)
        while len(arrived) < 2:
            await trio.sleep(0.01)
        return Finding("warn", "met the other check", "nothing")
"""


@pytest.fixture
def author(tmp_path):
    interpreter, packages = layered_python(tmp_path / "venv")
    points = {
        "realm.sandboxes": {"fake": "FakeDriver"},
        "realm.bridges": {"link": "FakeBridge"},
        "realm.operations": {"greet": "operation"},
        "realm.commands": {"greet": "greet"},
        "realm.checks": {"meet-a": "meet", "meet-b": "meet"},
    }
    install_plugin(packages, "sound", PLUGIN, points)
    broken = {group: {"bad": "x"} for group in points}
    install_plugin(packages, "broken", "raise RuntimeError('no good')", broken)
    user = User(tmp_path, launcher(interpreter))
    yield user
    user.leave()


def test_plugins_add_a_driver_a_bridge_an_operation_and_a_command(author):
    author.configure('driver = "fake"\nbridge = "link"')
    assert author.realm("greet", "you").stdout == b"hello you in project\n"
    status = author.json("status")
    assert (status["state"], status["driver"], status["peer"]) == ("active", "fake", {"last": "up"})
    assert b"Say hello." in author.realm("--help").stdout


@pytest.mark.own_daemon
def test_help_follows_plugins_that_come_change_and_go(tmp_path):
    interpreter, packages = layered_python(tmp_path / "venv")
    user = User(tmp_path, launcher(interpreter))
    (user.state / "runtime").mkdir(parents=True)

    def shown():
        first, again = (user.realm("--help").stdout.decode() for _ in range(2))
        assert first == again
        return first

    assert "greet" not in shown()
    install_plugin(packages, "sound", PLUGIN, {"realm.commands": {"greet": "greet"}})
    assert "Say hello." in shown()
    (source := packages / "sound.py").write_text(source.read_text().replace("hello.", "hi."))
    assert "Say hi." in shown()
    shutil.rmtree(packages / "sound-1.0.dist-info")
    assert "greet" not in shown()


def test_a_broken_plugin_fails_doctor_and_breaks_nothing_else(author):
    assert author.out("echo fine") == "fine"
    checks = {check["id"]: check for check in author.json("doctor")["checks"]}
    assert [checks[name]["status"] for name in ("bad", "plugins", "meet-a", "bubblewrap")] == [
        "fail",
        "fail",
        "warn",
        "pass",
    ]
    assert "no good" in checks["plugins"]["detail"]
    assert b"does not load" in author.realm("drivers").stdout
    refused(author.realm("bad", "--any"), "PLUGIN_BROKEN", status=1)
    author.configure('driver = "bad"')
    refused(author.sh("true"), "PLUGIN_BROKEN")


def test_drivers_that_are_not_in_use_are_skipped_by_doctor_and_never_loaded(user):
    checks = {check["id"]: check["status"] for check in user.json("doctor")["checks"]}
    others = ("podman", "podman-service", "openshell", "agentos", "anda-bridge")
    assert [checks[name] for name in others] == ["skip"] * 5
    code = (
        "import sys, realm.daemon.server; from realm.settings import loading, selection; "
        "selection.select(loading.load({})); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-I", "-c", code], text=True).split()
    assert {name for name in loaded if re.fullmatch("realm_[a-z]+|httpx", name)} == {"realm_bwrap"}
