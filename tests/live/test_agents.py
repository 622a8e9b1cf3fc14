"""Real agent hosts. `scripts/offline` runs these with no network but loopback."""

import http.server
import json
import re
import socket
import subprocess

import pytest
import servers
from live.model import Model
from live.tools import TOOLS, require
from scaffolding import put
from user import PROGRAM

QUIET = {
    "DISABLE_TELEMETRY": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DO_NOT_TRACK": "1",
}


@pytest.fixture
def host(user):
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        pytest.skip("this has a network: run it through scripts/offline")
    programs = require(TOOLS / "agents/node_modules/.bin", "AGENTS_MISSING")
    user.env["PATH"] += f":{programs}"

    def run(*argv, env=(), **options):
        done = subprocess.run(
            argv, cwd=user.project, env=user.env | QUIET | dict(env), text=True, timeout=120,
            capture_output=True, **({"stdin": subprocess.DEVNULL} | options),
        )  # fmt: skip
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def model():
    model = Model()
    with model.serving() as model.port:
        yield model


@pytest.fixture
def claude(user, host, model):
    """Plays tool calls through Claude Code, and gives whether each failed and what it said."""
    env = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{model.port}", "ANTHROPIC_API_KEY": "dummy"}

    def play(*calls, options=("--allowedTools", "Bash,Read,Write,Grep,mcp__realm")):
        model.play(*calls)
        host("claude", "-p", "go", "--permission-mode", "default", *options, env=env)
        return model.results

    return play


def bash(command):
    return "Bash", {"command": command}


def test_claude_codes_calls_are_confined_and_can_be_undone(user, claude, model):
    put(user.project / ".env", "KEY=canary")
    put(user.project / ".aws/config", "KEY=canary")
    user.outside("git init -q; git remote add o https://KEY:canary@example.com/r")
    put(user.project / "src/main.py", "KEY = None")
    user.realm("install", "claude-code")
    inside, moved, read, grep, tool, *_ = claude(
        bash('cd src; echo "inside $REALM_SANDBOX"; exit 3'),
        bash("pwd"),
        ("Read", {"file_path": str(user.project / ".env")}),
        ("Grep", {"pattern": "KEY", "glob": "*", "output_mode": "content"}),
        ("mcp__realm__exec", {"command": "echo $((6 * 7))"}),
        ("Write", {"file_path": str(user.project / "new"), "content": "x"}),
        bash("rm main.py"),
    )
    assert inside == (True, "Exit code 3\ninside 1")
    assert moved == (False, f"{user.project}/src")
    assert read[0] and "CREDENTIAL_PATH_DENIED" in read[1]
    assert "KEY = None" in grep[1] and "canary" not in json.dumps(model.results)
    assert "42" in tool[1]
    user.realm("undo", "--yes")
    assert (user.project / "src/main.py").exists() and (user.project / "new").exists()
    user.realm("undo", "--yes")
    assert not (user.project / "new").exists()


def test_the_users_own_permission_rules_still_decide(user, claude):
    rules = {"permissions": {"allow": ["Bash(printenv:*)"], "deny": ["Bash(rm:*)"]}}
    put(user.project / ".claude/settings.local.json", json.dumps(rules))
    user.realm("install", "claude-code", "--allow-wrapper")
    results = claude(bash("printenv REALM_SANDBOX"), bash("rm -f x"), bash("touch x"), options=())
    assert [failed for failed, _ in results] == [False, True, True]
    assert (results[0][1], "denied" in results[1][1]) == ("1", True)


def test_a_broken_daemon_blocks_the_call(user, claude):
    user.realm("install", "claude-code")
    (user.state / "daemon.lock").mkdir()
    ((failed, said),) = claude(bash(f"touch {user.home}/on-the-host"))
    assert (failed, "STATE_UNUSABLE" in said) == (True, True)
    assert not (user.home / "on-the-host").exists()


def test_the_whole_of_claude_code_runs_inside_and_keeps_its_state(user, host, model):
    put(user.project / ".env", "KEY=canary")
    user.realm("install", "claude-code")
    user.configure('[network.hosts]\n"model.test" = "127.0.0.1"')
    assert b"realm allow claude" in user.realm("run", "--", "claude", "--version").stderr
    user.realm("allow", f"model.test:{model.port}", f"localhost:{model.port}")
    model.play(
        bash("cat .env; echo made >made"), ("Read", {"file_path": str(user.project / ".env")})
    )
    variables = [f"ANTHROPIC_BASE_URL=http://model.test:{model.port}", "ANTHROPIC_API_KEY=dummy"]
    passed = [word for one in [*variables, *QUIET] for word in ("-e", one)]
    host(PROGRAM, "run", *passed, "--", "claude", "-p", "go", "--allowedTools", "Bash,Read")
    assert (user.project / "made").exists() and "canary" not in json.dumps(model.results)
    user.realm("down")
    assert user.out("ls -A ~ | grep -x .claude.json") and not (user.home / ".claude.json").exists()


@pytest.mark.parametrize("agent", ["codex", "gemini", "opencode"])
def test_the_other_agents_start_inside(host, agent):
    assert re.search(r"\d+\.\d+\.\d+", host(PROGRAM, "run", "--", agent, "--version"))


def test_the_inspector_calls_a_tool(host):
    call = [
        "--method",
        "tools/call",
        "--tool-name",
        "exec",
        "--tool-arg",
        "command=echo $((6 * 7))",
    ]
    said = host("mcp-inspector-cli", "--cli", PROGRAM, "mcp", *call)
    assert json.loads(said)["structuredContent"]["stdout"] == "42\n"


def test_opencode_connects_and_denies_its_own_shell(user, host):
    user.realm("install", "opencode")
    assert "connected" in host("opencode", "mcp", "list")
    assert '"bash": "deny"' in host("opencode", "debug", "config")


def test_gemini_connects(user, host):
    user.realm("install", "gemini")
    assert "- Connected" in host(
        "gemini", "mcp", "list", env={"GEMINI_CLI_TRUST_WORKSPACE": "true"}
    )


@pytest.mark.parametrize(
    ("agent", "shell"), [("codex", "exec_command"), ("gemini", "run_shell_command")]
)
def test_the_model_is_offered_realms_tools_and_no_longer_the_hosts_shell(user, host, agent, shell):
    offered = []

    class Refuses(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            offered.append(json.dumps(request.get("tools")))
            self.send_error(400)

    with servers.serving(Refuses) as port:
        url = f"http://127.0.0.1:{port}"
        put(
            user.home / ".gemini/settings.json",
            '{"security": {"auth": {"selectedType": "gemini-api-key"}}}',
        )
        put(
            user.home / ".codex/config.toml",
            'model = "m"\nmodel_provider = "p"\n'
            f'[model_providers.p]\nname = "p"\nbase_url = "{url}"',
        )
        env = {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        line = {"codex": "codex exec --skip-git-repo-check go", "gemini": "gemini -y -m m -p go"}[
            agent
        ]
        seen = []
        for _ in range(2):
            offered.clear()
            host("sh", "-c", f"{line}; true", env=env)
            seen.append((f'"name": "{shell}"' in "".join(offered), "realm" in "".join(offered)))
            user.realm("install", agent)
    assert seen == [(True, False), (False, True)]
