"""All that the released Realm stored opens whole in this one."""

import json
import os
import shutil

import pytest
from history.project import snapshot
from scaffolding import put

pytestmark = [pytest.mark.own_daemon, pytest.mark.slow]


def test_history_grants_home_audit_log_and_installs_carry_over(user, repo, before_the_upgrade):
    put(repo / "config/.env", "TOKEN=canary")
    settings = put(user.home / ".codex/config.toml", "# mine\n")
    with before_the_upgrade:
        user.out("echo two >README; echo login >~/token")
        user.realm("checkpoint", "-m", "good")
        user.out("mv config moved; echo three >README")
        user.realm("allow", "api.example.com")
        assert user.realm("install", "codex").returncode == 0
        log, records = user.json("log")["checkpoints"], user.json("audit", "verify")["records"]
    assert not list(user.state.glob("workspaces/*/workspace.json"))
    assert [one["path"] for one in user.json("workspaces")["workspaces"]] == [str(repo)]

    assert user.json("log")["checkpoints"] == [{**one, "git": []} for one in log]
    moved = repo.rename(user.home / "moved")
    assert user.out("cat ~/token moved/.env README", cwd=moved) == "login\nTOKEN=\nthree"
    assert user.json("status", cwd=moved)["allowed"] == ["api.example.com"]
    assert user.json("audit", "verify", cwd=moved)["records"] > records
    user.realm("restore", "--yes", "good", "README", cwd=moved)
    assert (moved / "README").read_text() == "two\n"
    assert user.realm("uninstall", "codex", cwd=moved).returncode == 0
    assert settings.read_text() == "# mine\n"
    assert user.json("doctor", cwd=moved)["ok"]


def test_earlier_installs_are_found_from_anywhere_renewed_and_undone(user, before_the_upgrade):
    put(user.project / ".mcp.json", '{"mcpServers": {}}')
    gemini = put(user.home / ".gemini/settings.json", '{"theme": "mine"}')
    before = snapshot(user.home)
    with before_the_upgrade:
        for host in ("claude-code", "gemini", "opencode"):
            assert user.realm("install", host).returncode == 0
    (found,) = (one for one in user.json("doctor", cwd="/")["checks"] if one["id"] == "installs")
    assert (found["status"], found["detail"].count("an earlier Realm")) == ("warn", 3), found
    assert "run_shell_command" in gemini.read_text()
    user.realm("install", "gemini")
    assert "run_shell_command" not in gemini.read_text()
    assert user.realm("uninstall", "--all", cwd="/").returncode == 0
    assert (snapshot(user.home), os.listdir(user.state / "installs")) == (before, [])


def test_a_folder_made_since_does_not_inherit_the_old_state(user, repo, before_the_upgrade):
    with before_the_upgrade:
        user.realm("allow", "api.example.com")
        user.out("echo two >README")
    shutil.rmtree(repo)
    # An empty parent could be the mount point of a disk that is not plugged in.
    put(repo.with_name("another"))
    assert [one["gone"] for one in user.json("workspaces", cwd="/")["workspaces"]] == [True]
    repo.mkdir()
    assert b"adopt" in user.sh("true").stderr
    assert user.json("status")["allowed"] == []
    user.realm("adopt")
    assert user.json("status")["allowed"] == ["api.example.com"]


def test_the_session_record_of_a_crash_is_reaped(user, before_the_upgrade):
    with before_the_upgrade:
        session = user.json("up")["session"]
        record = (file := user.state / f"sessions/{session}.json").read_bytes()
    file.write_bytes(record)
    assert json.loads(record)["format"] == 1
    assert (user.json("reap")["records_deleted"], os.listdir(file.parent)) == (1, [])
