"""`realm install`, and the hook, called as Claude Code calls it."""

import json
import os
import subprocess
import tomllib

import pytest
from history.project import snapshot
from scaffolding import put
from user import PROGRAM, refused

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
    return tomllib.loads(text) if file.suffix == ".toml" else json.loads(text)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("host", FILES)
def test_install_is_idempotent_and_uninstall_gives_the_same_bytes_back(user, host, exists):
    file = user.home / FILES[host]
    if exists:
        put(file, mode=0o600).write_bytes((TOML if host == "codex" else JSON).encode())
    before = snapshot(user.home)
    assert b"+" in user.realm("install", host, "--dry-run").stdout
    assert snapshot(user.home) == before
    assert b"not confined: " in user.realm("install", host).stdout
    assert PROGRAM in file.read_text()
    if exists:
        assert "é" in file.read_text() and file.stat().st_mode & 0o777 == 0o600
    assert user.json("install", host)["changed"] == []
    user.realm("uninstall", host)
    assert snapshot(user.home) == before


@pytest.mark.parametrize("host", ["claude-code", "codex", "opencode"])
def test_uninstall_keeps_what_the_user_added_since(user, host):
    file = put(user.home / FILES[host], TOML if host == "codex" else JSON)
    before = parsed(file)
    user.realm("install", host)
    later = (
        "later = 1\n" + file.read_text()
        if host == "codex"
        else json.dumps(parsed(file) | {"later": 1})
    )
    file.write_text(later)
    user.realm("install", host)
    user.realm("uninstall", host)
    assert parsed(file) == before | {"later": 1}


@pytest.mark.parametrize("text", ["{ // mine\n}", "[]", '{"mcpServers": 1}', '{"a": 1, "a": 2}'])
def test_a_file_that_cannot_be_merged_is_refused_and_nothing_is_written(user, text):
    put(user.project / ".mcp.json", text)
    before = snapshot(user.home)
    assert ".mcp.json" in refused(user.realm("install", "claude-code"), "SCHEMA_INVALID", 1)
    assert snapshot(user.home) == before


class Claude:
    def __init__(self, user):
        user.realm("install", "claude-code")
        self.user = user
        self.settings = parsed(user.project / ".claude/settings.local.json")

    def shell(self, line, **options):
        env = self.user.env | {"CLAUDE_PROJECT_DIR": str(self.user.project)}
        return subprocess.run(
            ["bash", "-c", line],
            env=env,
            cwd=self.user.project,
            capture_output=True,
            text=True,
            **options,
        )

    def event(self, kind, tool=None, cwd=None, **given):
        event = {"hook_event_name": kind, "cwd": str(cwd or self.user.project), "session_id": "s"}
        event |= {"tool_name": tool, "tool_input": given}
        return self.shell(
            self.settings["hooks"][kind][0]["hooks"][0]["command"], input=json.dumps(event)
        )

    def bash(self, command, **options):
        output = json.loads(self.event("PreToolUse", "Bash", command=command, **options).stdout)
        assert "permissionDecision" not in output["hookSpecificOutput"]
        return self.shell(output["hookSpecificOutput"]["updatedInput"]["command"], input="")


@pytest.fixture
def claude(user):
    return Claude(user)


def test_a_bash_call_runs_inside_once_with_its_quoting_folder_and_status(user, claude):
    (folder := user.project / "a 'b'").mkdir()
    command = (
        "cat <<'E'\n$x `y` \\\nE\necho $REALM_SANDBOX $# \"$PWD\" é; echo >>../once; exit 7 # '"
    )
    done = claude.bash(command, cwd=folder)
    assert (done.returncode, done.stdout) == (7, f"$x `y` \\\n1 0 {folder} é\n")
    assert (user.project / "once").read_text() == "\n"
    assert "permissions" not in claude.settings


@pytest.mark.parametrize("command", ["", "'", "fi; done; }", "\\", "true &", "| x", ")"])
def test_no_command_gets_out_of_the_wrapper(user, claude, command):
    done = claude.bash(f"echo inside=$REALM_SANDBOX\n{command}\ntouch {user.home}/escaped")
    assert done.stdout.startswith("inside=1\n")
    assert not (user.home / "escaped").exists()


def test_cd_lasts_between_calls_but_not_out_of_the_workspace(user, claude):
    claude.bash("mkdir sub; cd sub")
    claude.bash("cd ..", run_in_background=True)
    assert claude.bash("pwd; cd /tmp").stdout == f"{user.project}/sub\n"
    assert claude.bash("pwd").stdout == f"{user.project}\n"


def test_file_tools_follow_the_policy(user, claude):
    put(user.project / "a b/.env", "A=secret")
    put(user.home / "private", "x")
    (user.project / "link").symlink_to("a b/.env")
    refusals = [
        ("Read", "a b/.env", "CREDENTIAL_PATH_DENIED"),
        ("Read", " link/../link ", "CREDENTIAL_PATH_DENIED"),
        ("Read", "~/private", "PATH_ESCAPE"),
        ("Edit", "/usr/bin/x", "PATH_ESCAPE"),
        ("Edit", ".claude/settings.json", "POLICY_DENIED"),
    ]
    for tool, path, code in refusals:
        done = claude.event("PreToolUse", tool, file_path=path)
        assert (done.returncode, code in done.stderr) == (2, True), path
    for path in ("new", "/usr/bin/env", "~/.claude/plans/p.md"):
        done = claude.event("PreToolUse", "Read", file_path=path)
        assert (done.returncode, done.stdout) == (0, "")
    assert claude.event("PreToolUse", "Glob", pattern=f"{user.home}/*").returncode == 2
    grep = json.loads(claude.event("PreToolUse", "Grep", pattern="A", glob="*").stdout)
    assert grep["hookSpecificOutput"]["updatedInput"] == {"pattern": "A", "glob": "* !.env"}


def test_an_edit_is_a_step_of_its_own_and_a_turn_ends_with_a_checkpoint(user, claude):
    file = put(user.project / "f", "old")
    assert claude.event("PreToolUse", "Write", file_path=str(file), content="new").returncode == 0
    file.write_text("new")
    put(user.project / "mine", "saved at the prompt")
    claude.event("PostToolUse", "Write", file_path=str(file))
    claude.event("Stop")
    assert [one["command"] for one in user.json("log")["checkpoints"]] == [None, "Write f", None]
    user.realm("undo", "--yes")
    assert (file.read_text(), (user.project / "mine").exists()) == ("old", True)


@pytest.mark.own_daemon
def test_it_fails_closed(user, claude):
    line = claude.settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    for text in (
        "",
        "[]",
        "{}",
        '{"hook_event_name": "PreToolUse", "cwd": "/", "tool_name": "Bash"}',
    ):
        assert claude.shell(line, input=text).returncode == 2
    assert claude.shell(line.replace(PROGRAM, "/uninstalled/realm"), input="{}").returncode == 2
    user.env["REALM_HOME"], home = os.devnull, user.env["REALM_HOME"]
    assert claude.event("PreToolUse", "Bash", command="true").returncode == 2
    assert claude.event("Stop").returncode == 1
    user.env["REALM_HOME"] = home


def test_the_status_line_says_whether_the_session_is_up(user, claude):
    line = claude.settings["statusLine"]["command"]
    assert claude.shell(line).stdout == "realm disconnected: not started\n"
    user.realm("up")
    assert claude.shell(line).stdout == "realm active\n"


def test_a_grep_leaves_out_gits_credentials_and_not_a_secrets_namesakes(user, repo, claude):
    user.outside("git remote add origin https://me:canary@example.com/r")
    put(repo / ".docker/config.json", "canary")
    grep = json.loads(claude.event("PreToolUse", "Grep", pattern="A").stdout)
    assert grep["hookSpecificOutput"]["updatedInput"]["glob"] == "!**/.docker/config.json !.git"


def test_settings_that_would_defeat_an_install_are_mended_or_refused(user):
    agents = {"build": {"permission": {"bash": "allow", "*": "allow"}}}
    file = put(user.project / "opencode.json", json.dumps({"permission": "allow", "agent": agents}))
    user.realm("install", "opencode")
    for table in (parsed(file), parsed(file)["agent"]["build"]):
        assert list(table["permission"].items()) == [("*", "allow"), ("bash", "deny")]
    file = put(user.home / ".gemini/settings.json", '{"mcp": {"allowed": ["other"]}}')
    user.realm("install", "gemini")
    assert parsed(file)["mcp"]["allowed"] == ["other", "realm"]
    put(user.home / ".claude/settings.json", '{"disableAllHooks": true}')
    refused(user.realm("install", "claude-code"), "POLICY_DENIED", 1)


def test_no_setting_of_codexs_ends_up_in_another_table(user):
    file = put(user.home / ".codex/config.toml", 'mcp_servers.a.command = "x"\nmodel = "m"\n')
    done = user.realm("install", "codex")
    assert parsed(file)["model"] == "m"
    assert "realm" in parsed(file)["mcp_servers"] or b"by hand: mcp_servers.realm" in done.stderr
