"""The hook, called as Claude Code calls it."""

import json
import os
import subprocess

import pytest
from scaffolding import put
from user import PROGRAM

from realm_hosts.hook import LOCATIONS


class Claude:
    def __init__(self, user):
        user.realm("install", "claude-code")
        self.user = user
        self.settings = json.loads((user.project / ".claude/settings.local.json").read_text())

    def shell(self, line, **options):
        # As from a desktop launcher, which knows nothing of where Realm's state is.
        env = {name: value for name, value in self.user.env.items() if name not in LOCATIONS}
        env["CLAUDE_PROJECT_DIR"] = str(self.user.project)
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
        (entry,) = self.settings["hooks"][kind]
        assert not tool or tool in entry["matcher"].split("|")
        return self.shell(entry["hooks"][0]["command"], input=json.dumps(event))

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
    assert "exit 7" in user.json("log")["checkpoints"][0]["command"]
    assert not (user.home / ".local").exists()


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
    claude.settings = json.loads(
        json.dumps(claude.settings).replace(user.env["REALM_HOME"], os.devnull)
    )
    assert claude.event("PreToolUse", "Bash", command="true").returncode == 2
    assert claude.event("Stop").returncode == 1


def test_the_status_line_says_whether_the_session_is_up(user, claude):
    line = claude.settings["statusLine"]["command"]
    assert claude.shell(line).stdout == "realm disconnected: not started\n"
    user.realm("up")
    assert claude.shell(line).stdout == "realm active\n"
    assert "on the host" in claude.shell(f"export CLAUDE_CODE_SIMPLE=1; {line}").stdout
    put(user.home / ".claude/settings.json", '{"disableAllHooks": true}')
    assert claude.shell(line).stdout.startswith("realm disconnected: commands run on the host")
    (user.home / ".claude/settings.json").unlink()
    put(user.project / ".claude/settings.local.json", "{}")
    assert "not installed" in claude.shell(line).stdout


def test_a_grep_leaves_out_gits_credentials_and_not_a_secrets_namesakes(user, repo, claude):
    user.outside("git remote add origin https://me:canary@example.com/r")
    put(repo / ".docker/config.json", "canary")
    grep = json.loads(claude.event("PreToolUse", "Grep", pattern="A").stdout)
    assert grep["hookSpecificOutput"]["updatedInput"]["glob"] == "!**/.docker/config.json !.git"


def test_tools_that_send_a_file_or_open_a_socket_follow_the_policy(user, claude):
    put(user.project / "site/.env", "A=secret")
    put(user.home / "private", "x")
    for tool, given, code in [
        ("Monitor", {"ws": {"url": "ws://localhost:1"}}, "POLICY_DENIED"),
        ("Artifact", {"file_path": "site/.env"}, "CREDENTIAL_PATH_DENIED"),
        ("Artifact", {"file_paths": ["a.png", "~/private"]}, "PATH_ESCAPE"),
        ("Artifact", {"out_dir": ".claude/hooks"}, "POLICY_DENIED"),
        ("Projects", {"local_path": "site"}, "CREDENTIAL_PATH_DENIED"),
        ("Workflow", {"scriptPath": "~/private"}, "PATH_ESCAPE"),
    ]:
        done = claude.event("PreToolUse", tool, **given)
        assert (done.returncode, code in done.stderr) == (2, True), given
    assert claude.event("PreToolUse", "Artifact", file_path="site/index.html").returncode == 0


def test_claude_codes_memory_stays_open_where_the_user_alone_has_put_it(user, claude):
    def may_write(path):
        return claude.event("PreToolUse", "Write", file_path=path, content="").returncode == 0

    assert may_write("~/.claude/agent-memory/reviewer/MEMORY.md")
    put(user.project / ".claude/settings.json", '{"autoMemoryDirectory": "~/notes"}')
    assert not may_write("~/notes/MEMORY.md")
    put(user.home / ".claude/settings.json", '{"autoMemoryDirectory": "~/notes"}')
    assert may_write("~/notes/MEMORY.md")
    put(user.home / ".claude/settings.json", '{"autoMemoryDirectory": "~/"}')
    assert not may_write("~/.bashrc")
