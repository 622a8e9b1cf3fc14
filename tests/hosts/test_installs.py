"""An install changes only what it must, and an uninstall takes just that back."""

import json
import subprocess
import tomllib
from contextlib import suppress

import pytest
from history.project import snapshot
from scaffolding import put
from user import PROGRAM

from realm import RealmError
from realm_hosts import jsonc

FILES = {
    "claude-code": "code/project/.claude/settings.local.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
    "opencode": "code/project/opencode.json",
    "cursor": "code/project/.cursor/mcp.json",
    "omp": "code/project/.omp/mcp.json",
}
JSON = (
    '\ufeff{\r\n\t"é": 1.5,\r\n\t"permission": {"bash": "ask"},\r\n\t"hooks": {"Stop": [{}]}\r\n}'
)
TOML = "# mine\nmodel = 'é'\n\n[features]\nshell_tool = true  # why\n"


def parsed(file):
    text = file.read_text(encoding="utf-8-sig")
    return tomllib.loads(text) if file.suffix == ".toml" else jsonc.loads(text)


def git(folder, *arguments):
    argv = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
    return subprocess.check_output(argv, cwd=folder, env={"PATH": "/usr/bin:/bin"}, text=True)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("host", FILES)
def test_install_is_idempotent_and_uninstall_gives_the_same_bytes_back(machine, home, host, exists):
    file = home / FILES[host]
    if exists:
        put(file, mode=0o600).write_bytes((TOML if host == "codex" else JSON).encode())
    before = snapshot(home)
    machine.install(host)
    assert PROGRAM in file.read_text()
    if exists:
        assert "é" in file.read_text() and file.stat().st_mode & 0o777 == 0o600
    assert all(edit.before == edit.after for edit in machine.install(host).edits)
    machine.uninstall(host)
    assert snapshot(home) == before


@pytest.mark.parametrize("host", ["claude-code", "codex", "opencode"])
def test_uninstall_keeps_what_the_user_added_since(machine, home, host):
    file = put(home / FILES[host], TOML if host == "codex" else JSON)
    before = parsed(file)
    machine.install(host)
    later = json.dumps(parsed(file) | {"later": 1})
    file.write_text("later = 1\n" + file.read_text() if host == "codex" else later)
    machine.install(host)
    machine.uninstall(host)
    assert parsed(file) == before | {"later": 1}


@pytest.mark.parametrize("again", [False, True])
def test_what_a_host_adds_to_realms_server_outlasts_an_install_and_goes_with_it(
    machine, home, again
):
    machine.install("codex")
    file = home / FILES["codex"]
    file.write_text(
        file.read_text() + '\n[mcp_servers.realm.tools.log]\napproval_mode = "prompt"\n'
    )
    if again:
        machine.install("codex")
    assert "log" in parsed(file)["mcp_servers"]["realm"]["tools"]
    machine.uninstall("codex")
    assert not file.exists()


@pytest.mark.parametrize("host", ["gemini", "opencode"])
def test_comments_outlast_an_install_and_an_uninstall(machine, home, host):
    mine = '{\n  // why\n  "model": "m", /* a */\n  "mcp": {\n    // none yet\n  },\n}\n'
    file = put(home / (FILES[host] + "c" * (host == "opencode")), mine)
    machine.install(host)
    assert PROGRAM in str(parsed(file)) and "// none yet" in file.read_text()
    file.write_text("// later\n" + file.read_text())
    machine.uninstall(host)
    assert file.read_text() == "// later\n" + mine


@pytest.mark.parametrize("text", ["{ broken", "[]", '{"mcpServers": 1}', '{"a": 1, "a": 2}'])
def test_a_file_that_cannot_be_merged_is_refused_and_nothing_is_written(machine, workspace, text):
    put(workspace / ".mcp.json", text)
    before = snapshot(machine.folder)
    with pytest.raises(RealmError, match=r"\.mcp\.json.*SCHEMA_INVALID") as refusal:
        machine.install("claude-code")
    assert (snapshot(machine.folder), "by hand" in refusal.value.fix) == (before, True)


def test_no_setting_of_codexs_ends_up_in_another_table(machine, home):
    file = put(home / FILES["codex"], 'mcp_servers.a.command = "x"\nmodel = "m"\n')
    with suppress(RealmError):
        machine.install("codex")
    assert parsed(file)["model"] == "m"


def test_settings_that_would_defeat_an_install_are_mended(machine, home):
    agents = {"build": {"permission": {"bash": "allow", "*": "allow"}}}
    file = put(home / FILES["opencode"], json.dumps({"permission": "allow", "agent": agents}))
    put(home / ".config/opencode/opencode.json", '{"agent": {"a": {"tools": {"bash": true}}}}')
    assert machine.install("opencode").gaps == []
    for table in (parsed(file), parsed(file)["agent"]["build"]):
        assert list(table["permission"].items()) == [("*", "allow"), ("bash", "deny")]
    assert parsed(file)["agent"]["a"] == {"permission": {"bash": "deny"}}
    file = put(home / FILES["gemini"], '{"mcp": {"allowed": ["other"]}, "policyPaths": ["p"]}')
    machine.install("gemini")
    assert parsed(file)["mcp"]["allowed"] == ["other", "realm"]
    assert parsed(file)["policyPaths"] == ["p", f"{home}/.gemini/policies/realm.toml"]


def test_a_project_that_has_moved_gets_one_hook_and_can_be_rid_of_it(machine, home, workspace):
    put(home / FILES["claude-code"], '{"model": "mine"}')
    machine.install("claude-code", env={"REALM_HOME": "/earlier"})
    moved = workspace.rename(home / "moved")
    assert "gone" in machine.doctor(workspace=str(moved)).detail
    machine.install("claude-code", workspace=str(moved), agreed={"allow-wrapper"})
    assert "earlier" not in (moved / ".claude/settings.local.json").read_text()
    moved = moved.rename(home / "again")
    machine.uninstall("claude-code", workspace=str(moved))
    # Nothing shows that this rule is Realm's.
    left = {"model": "mine", "permissions": {"allow": ["Bash(exit)"]}}
    assert parsed(moved / ".claude/settings.local.json") == left
    assert parsed(moved / ".mcp.json") == {}


def test_each_work_tree_keeps_its_files_out_of_commits_until_its_uninstall(machine, workspace):
    git(workspace, "init", "-q")
    git(workspace, "commit", "-q", "--allow-empty", "-m", "first")
    git(workspace, "worktree", "add", "-q", "../linked")
    exclude = put(workspace / ".git/info/exclude", "mine")
    (part := workspace / "a [part]").mkdir()
    places = [str(one) for one in (workspace, part, workspace.with_name("linked"))]
    for place in places:
        assert machine.install("claude-code", workspace=place).committable == []
    for place in places:
        assert git(place, "status", "--short") == ""
        machine.uninstall("claude-code", workspace=place)
    assert exclude.read_text() == "mine"
