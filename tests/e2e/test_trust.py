"""The `realm.toml` that the user trusted is in force until they trust another."""

import pexpect
import pytest
from scaffolding import put
from user import refused

from realm import RealmError

STRICT = """shell = false
[files]
read_only = ["docs"]
hide = ["prod.yml"]
"""


def tried(user):
    """What a command sees after another has written to a read-only file."""
    if (done := user.sh("echo x >docs/a")).returncode:
        return done
    return user.sh("cat docs/a prod.yml; echo ran")


@pytest.fixture
def project_file(user):
    put(user.project / "docs/a", "kept ")
    put(user.project / "prod.yml", "secret ")
    return put(user.project / "realm.toml", STRICT)


def test_its_limits_stay_too(user):
    put(user.project / "realm.toml", "limits.processes = 300")
    user.realm("trust", "--yes")
    put(user.project / "realm.toml", "limits.processes = 9000")
    values = {one["key"]: one["value"] for one in user.json("config")["settings"]}
    assert values["limits.processes"] == 300


@pytest.mark.parametrize(
    "change",
    [
        "echo '# a comment' >>realm.toml",
        ": >realm.toml",
        "echo '<<<<<<< HEAD' >>realm.toml",
        "rm realm.toml",
        "rm realm.toml; mkdir realm.toml",
    ],
)
def test_the_trusted_version_stays_in_force(user, box, project_file, change):
    user.realm("trust", "--yes")
    user.outside(change)
    done = tried(user)
    assert (done.stdout, b"stays in force" in done.stderr) == (b"kept ran\n", True)
    with pytest.raises(RealmError, match="SHELL_NOT_ALLOWED"):
        box.run("true")


@pytest.mark.parametrize("change", [": >realm.toml", "rm realm.toml"])
def test_trust_shows_what_goes_and_then_lets_it_go(user, project_file, change):
    user.realm("trust", "--yes")
    user.outside(change)
    assert b'- files.read_only = ["docs"]' in user.realm("trust", "--yes").stdout
    done = tried(user)
    assert (done.stdout, done.stderr) == (b"x\nsecret ran\n", b"")


@pytest.mark.own_daemon
def test_what_the_released_realm_trusted_stays_in_force(user, project_file, before_the_upgrade):
    with before_the_upgrade:
        user.realm("trust")
        put(project_file, "# pulled")
        assert user.out("echo -n 'lost ' >docs/a; echo ran") == "ran"
    assert tried(user).stdout.decode().strip() == "lost ran"
    refused(user.realm("-C", "docs", "run", "--", "true"), "WORKSPACE_REFUSED")


@pytest.mark.parametrize("damage", ["", "null"])
def test_a_damaged_copy_stops_commands_until_the_file_is_trusted_again(user, project_file, damage):
    user.realm("trust", "--yes")
    put(user.workspace_state / "trusted.toml", damage)
    assert "realm trust" in refused(tried(user), "STATE_DAMAGED")
    assert b"realm trust" in user.realm("doctor").stdout
    user.realm("trust", "--yes")
    assert tried(user).stdout.decode().strip() == "kept ran"


def test_with_no_terminal_nothing_is_trusted_without_yes(user, project_file):
    assert "--yes" in refused(user.realm("trust", input=b"y\n"), "CONFIRMATION_NEEDED", 1)
    assert b"is not trusted" in user.sh("true").stderr


@pytest.mark.parametrize(("answer", "trusted"), [("y", True), ("n", False)])
def test_on_a_terminal_it_asks(user, project_file, answer, trusted):
    program, *arguments = user.program
    with pexpect.spawn(program, [*arguments, "trust"], cwd=user.project, env=user.env) as child:
        child.expect("Go ahead")
        child.sendline(answer)
        child.expect(pexpect.EOF)
    assert user.json("trust", "--dry-run")["trusted"] == trusted
