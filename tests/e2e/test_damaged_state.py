"""A state file that a power cut emptied, or that holds nonsense, never uncovers anything."""

import re

import pytest
from scaffolding import put
from user import refused

pytestmark = pytest.mark.slow

DAMAGE = ["", "null", '{"format": 1}', "[1]"]


def failed_checks(user):
    checks = user.json("doctor")["checks"]
    return {one["id"]: one["detail"] for one in checks if one["status"] == "fail"}


@pytest.mark.parametrize("text", DAMAGE)
def test_a_damaged_list_of_secrets_stops_commands_until_it_is_deleted(user, text):
    put(user.project / ".env", "TOKEN=canary")
    user.out("true")
    user.realm("down")
    (file := user.workspace_state / "guard.json").write_text(text)
    assert str(file) in refused(user.sh("touch ran"), "STATE_DAMAGED")
    assert not (user.project / "ran").exists()
    assert str(file) in failed_checks(user)["state-files"]
    file.unlink()
    assert (user.out("cat .env; echo ran"), failed_checks(user)) == ("TOKEN=\nran", {})


@pytest.mark.parametrize("text", DAMAGE[:3])
def test_a_damaged_record_of_the_folder_is_written_again(user, text):
    user.sh("touch a")
    user.realm("down")
    (user.workspace_state / "workspace.json").write_text(text)
    assert user.json("log")["checkpoints"][0]["command"] == "sh -c 'touch a'"
    moved = user.project.rename(user.home / "moved")
    assert user.json("log", cwd=moved)["checkpoints"][0]["command"] == "sh -c 'touch a'"


def test_a_damaged_history_is_named_and_its_fix_works(user):
    user.out("touch a")
    user.realm("down")
    (user.workspace_state / "history/history.db").write_text("null" * 100)
    message = refused(user.sh("touch ran"), "HISTORY_DAMAGED")
    assert "state-files" in failed_checks(user)
    user.outside(f"mv {re.search(r'/[^ ]*/history', message)[0]} {user.folder}/old")
    user.out("touch b")
    user.realm("undo", "--yes")
    assert [path.name for path in user.project.iterdir()] == ["a"]


@pytest.mark.own_daemon
@pytest.mark.parametrize("text", DAMAGE[:3])
def test_a_damaged_receipt_is_named_and_its_fix_works(user, text):
    settings = put(user.home / ".codex/config.toml", 'model = "mine"\n')
    user.realm("install", "codex")
    (file,) = user.state.glob("installs/*.json")
    file.write_text(text)
    assert str(file) in refused(user.realm("uninstall", "codex"), "STATE_DAMAGED", 1)
    assert str(file) in failed_checks(user)["installs"]
    file.unlink()
    assert user.realm("uninstall", "codex").returncode == 0
    assert ("mine" in settings.read_text(), "realm" in settings.read_text()) == (True, False)
