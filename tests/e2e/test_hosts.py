"""`realm install`, `uninstall` and what the doctor says of them. tests/hosts has the details."""

import json

import pexpect
import pytest
from history.project import snapshot
from scaffolding import put
from user import PROGRAM, Nap, refused


def test_an_install_beside_a_job_takes_effect_and_stays_out_of_commits(user, repo, box):
    box.detach(str(Nap()))
    assert b"+/.mcp.json" in user.realm("install", "claude", "--dry-run").stdout
    assert not (repo / ".mcp.json").exists()
    assert b"not confined: " in user.realm("install", "claude").stdout
    assert user.out("git add -A; git status --short; ls .mcp.json") == ".mcp.json"
    assert (user.outside("git status --short"), box.status()["held"]) == ("", 0)
    assert PROGRAM in (repo / ".claude/settings.local.json").read_text()


def test_it_asks_before_it_changes_a_setting_of_the_hosts_or_a_tracked_file(user, repo):
    user.outside("echo {} >.mcp.json; git add -A; git commit -qm shared")
    put(user.home / ".claude/settings.json", '{"sandbox": {"enabled": true}}')
    before = snapshot(user.home)
    said = refused(user.realm("install", "claude"), "CONFIRMATION_NEEDED", 1)
    assert "sandbox.enabled" in said and "--disable-host-sandbox" in said
    with pexpect.spawn(PROGRAM, ["install", "claude"], cwd=repo, env=user.env) as terminal:
        for question, answer in (("wrapper", "n"), ("sandbox.enabled", "y"), ("git tracks", "n")):
            terminal.expect(f"{question}.*\\]: ")
            terminal.sendline(answer)
        terminal.expect(pexpect.EOF)
    assert snapshot(user.home) == before
    assert b"git tracks" in user.realm("install", "claude", "--disable-host-sandbox").stderr
    local = json.loads((repo / ".claude/settings.local.json").read_text())
    assert (local["sandbox"], "permissions" in local) == ({"enabled": False}, False)
    assert user.json("install", "claude")["changed"] == []


def test_a_folder_that_cannot_be_a_workspace_gets_no_hook(user):
    refused(user.realm("install", "claude", cwd=user.home), "WORKSPACE_REFUSED", 1)
    assert not (user.home / ".claude").exists()


@pytest.mark.own_daemon
def test_doctor_lists_each_install_and_uninstall_all_takes_back_all_that_it_can(user):
    before = snapshot(user.home)
    assert b"--approve-tools" in user.realm("install", "codex").stdout
    user.realm("install", "gemini", "--yes", env={"GEMINI_CLI_HOME": str(user.home / "other")})
    user.realm("install", "opencode")
    file = user.project / "opencode.json"
    written = file.read_text()
    file.write_text("{ broken")
    done = user.realm("doctor")
    first, second, third = (
        one
        for one in done.stdout.decode().splitlines()
        if " in all projects: " in one or "opencode in " in one
    )
    assert (done.returncode, first.split()[:3]) == (1, ["fail", "installs", "codex"])
    assert second.endswith("its commands run in the sandbox") and "not JSON" in third
    assert str(file) in refused(user.realm("uninstall", "--all", cwd="/"), "SCHEMA_INVALID", 1)
    assert [one.name for one in user.home.iterdir()] == ["code"]
    file.write_text(written)
    assert user.json("uninstall", "--all", cwd="/")["changed"] == [str(file)]
    assert snapshot(user.home) == before
