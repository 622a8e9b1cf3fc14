import pytest
from scaffolding import put
from user import refused

from realm import RealmError

ENV = {"TOKEN": "given"}


def test_a_projects_file_counts_only_in_the_bytes_that_were_trusted(user):
    assert user.realm("init").returncode == 0
    assert user.sh("true").stderr == b""
    assert b"realm.toml is held" in user.sh("echo >>realm.toml").stderr
    refused(user.realm("init"), "SCHEMA_INVALID", 1)
    put(user.project / "realm.toml", 'pass_env = ["TOKEN"]')
    done = user.sh("echo $TOKEN", env=ENV)
    assert (done.stdout, b"has changed since you trusted it" in done.stderr) == (b"\n", True)
    assert b'+ pass_env = ["TOKEN"]' in user.realm("trust", "--yes").stdout
    assert user.out("echo $TOKEN", env=ENV) == "given"
    origins = {one["key"]: one["origin"] for one in user.json("config")["settings"]}
    assert (origins["pass_env"], origins["shell"]) == (f"{user.project}/realm.toml", "default")


@pytest.mark.parametrize("make", ["echo 'driver = 1 [' >", "mkfifo", "mkdir", "ln -s /dev/zero"])
def test_one_that_is_not_trusted_is_not_applied_and_stops_nothing(user, make):
    user.outside(f"{make} realm.toml")
    done = user.sh("true")
    assert (done.returncode, b"realm.toml is not trusted" in done.stderr) == (0, True)
    refused(user.realm("trust"), "SCHEMA_INVALID", 1)


def test_further_paths_come_at_once_and_go_with_a_restart(user):
    put(user.home / "lib/a", "shared")
    put(user.project / "docs/a", "kept")
    (user.home / "data").mkdir()
    user.realm("up")
    user.configure('[files]\nread_only = ["~/lib", "docs"]')
    user.attempt(f"echo x >{user.home}/lib/a; echo x >docs/a")
    assert user.out(f"cat {user.home}/lib/a docs/a") == "sharedkept"
    user.configure('[files]\nwritable = ["../../data"]')
    refused(user.sh("true"), "RESTART_NEEDED")
    user.realm("down")
    user.out(f"touch {user.home}/data/made; ! test -e {user.home}/lib")
    assert (user.home / "data/made").exists()


@pytest.mark.parametrize("path", ["~", "/", "../../../realm/state", "link", "~/absent"])
def test_a_path_that_would_undo_the_sandbox_is_refused(user, path):
    (user.home / "private").mkdir()
    (user.project / "link").symlink_to(user.home / "private")
    user.configure(f'[files]\nread_only = ["{path}"]')
    assert "files.read_only" in refused(user.sh("true"), "SCHEMA_INVALID")


def test_a_line_of_shell_can_be_switched_off(user, box):
    assert box.run("echo {a,b} | wc -w").text == "2\n"
    user.configure("shell = false")
    with pytest.raises(RealmError, match="SHELL_NOT_ALLOWED"):
        box.run("true")
    assert box.run(["true"]).exit_code == 0
