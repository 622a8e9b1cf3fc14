"""Real agent hosts. `scripts/offline` runs these with no network but loopback."""

import json
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from live.model import Anthropic, Google, OpenAi
from live.tools import TOOLS, require
from scaffolding import put
from user import PROGRAM, User, refused

QUIET = {
    "DISABLE_TELEMETRY": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DO_NOT_TRACK": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
}


@pytest.fixture
def host(user):
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        pytest.skip("this has a network: run it through scripts/offline")
    programs = require(TOOLS / "agents/node_modules/.bin", "AGENTS_MISSING")
    user.env["PATH"] += f":{programs}"

    def run(*argv, env=(), user=user, **options):
        done = subprocess.run(
            argv, cwd=user.project, env=user.env | QUIET | dict(env), text=True, timeout=300,
            capture_output=True, **({"stdin": subprocess.DEVNULL} | options),
        )  # fmt: skip
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def model():
    model = Anthropic()
    with model.serving() as model.port:
        yield model


@pytest.fixture
def claude(user, host, model):
    """Plays tool calls through Claude Code, and gives whether each failed and what it said."""
    env = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{model.port}", "ANTHROPIC_API_KEY": "dummy"}

    def play(*calls, options=("--allowedTools", "Bash,Read,Write,Grep,mcp__realm"), through=()):
        model.play(*calls)
        host(*through, "claude", "-p", "go", "--permission-mode", "default", *options, env=env)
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


def with_managed_settings(user, name, text):
    """The start of a command that sees this file in /etc/claude-code. No other program does."""
    put(user.folder / "etc/claude-code" / name, text)
    mount = f'mount -t overlay etc -o lowerdir={user.folder}/etc:/etc /etc && exec "$@"'
    return "unshare", "-rm", "sh", "-c", mount, "sh"


def verdict(host, *through):
    report = host(*through, "sh", "-c", f"{PROGRAM} doctor --json; true")
    return next(one["status"] for one in json.loads(report)["checks"] if one["id"] == "installs")


@pytest.mark.parametrize(
    ("name", "settings", "is_confined"),
    [
        ("managed-settings.d/a.json", {"allowManagedHooksOnly": True}, False),
        ("managed-settings.json", {"strictPluginOnlyCustomization": ["hooks"]}, False),
        ("managed-settings.json", {"strictPluginOnlyCustomization": ["skills"]}, True),
        ("managed-settings.json", {"env": {"CLAUDE_CODE_SAFE_MODE": "1"}}, False),
        (None, {"model": 5}, False),
        (None, {"hooks": {"PreToolUse": [{"hooks": [{"type": "unknown"}]}]}}, False),
        (None, {"permissions": {"allow": ["Bash(("]}}, True),
    ],
)
def test_the_doctor_says_where_claude_code_really_runs_a_command(
    user, host, claude, name, settings, is_confined
):
    user.realm("install", "claude")
    through = with_managed_settings(user, name, json.dumps(settings)) if name else ()
    if not name:
        local = json.loads((file := user.project / ".claude/settings.local.json").read_text())
        local["hooks"]["PreToolUse"] += settings.get("hooks", {}).get("PreToolUse", [])
        file.write_text(json.dumps(settings | local))
    ((_, said),) = claude(bash("echo inside=$REALM_SANDBOX"), through=through)
    expected = ("inside=1", "pass") if is_confined else ("inside=", "fail")
    assert (said, verdict(host, *through)) == expected


@pytest.mark.parametrize("name", [".claude/settings.local.json", ".mcp.json"])
def test_claude_code_ignores_a_file_with_a_comment(user, claude, model, name):
    user.realm("install", "claude")
    put(file := user.project / name, f"// mine\n{file.read_text()}")
    ((_, said),) = claude(bash("echo inside=$REALM_SANDBOX"))
    assert "mcp__realm" not in model.heard if name == ".mcp.json" else said == "inside="
    refused(user.realm("install", "claude"), "POLICY_DENIED", 1)


def test_claude_codes_own_sandbox_is_named_and_the_fix_works(user, host, claude):
    require(shutil.which("socat"), "AGENTS_MISSING")
    user.realm("install", "claude")
    put(user.home / ".claude/settings.json", '{"sandbox": {"enabled": true}}')
    ((failed, said),) = claude(bash("printenv REALM_SANDBOX"))
    assert (failed, verdict(host)) == (True, "fail")
    user.realm(*re.search("`realm (.*?)`", said)[1].split())
    assert (claude(bash("printenv REALM_SANDBOX")), verdict(host)) == ([(False, "1")], "pass")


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


def claude_code(home, url):
    variables = [f"ANTHROPIC_BASE_URL={url}", "ANTHROPIC_API_KEY=dummy"]
    options = ["--permission-mode", "default", "--allowedTools", "Bash,Read,mcp__realm"]
    return ["env", *variables, "claude", "-p", "go", *options]


def codex(home, url):
    put(
        home / ".codex/config.toml",
        'model = "m"\nmodel_provider = "p"\n[analytics]\nenabled = false\n'
        f'[model_providers.p]\nname = "p"\nbase_url = "{url}"\n',
    )
    return ["codex", "exec", "--skip-git-repo-check", "-s", "workspace-write", "go"]


def gemini(home, url):
    put(
        home / ".gemini/settings.json",
        '{ // mine\n"security": {"auth": {"selectedType": "gemini-api-key"}},\n'
        '"privacy": {"usageStatisticsEnabled": false}}',
    )
    variables = ["GEMINI_API_KEY=dummy", "GEMINI_CLI_TRUST_WORKSPACE=true"]
    return ["env", f"GOOGLE_GEMINI_BASE_URL={url}", *variables, "gemini", "-m", "m", "-p", "go"]


def opencode(home, url):
    provider = {"anthropic": {"options": {"baseURL": url, "apiKey": "dummy"}}}
    settings = {"model": "anthropic/claude-sonnet-4-5", "provider": provider}
    put(home / ".config/opencode/opencode.json", json.dumps(settings))
    return ["opencode", "run", "go"]


#: How to start each, its model, how it names Realm's tools, and its own shell tool.
HOSTS = {
    "claude": (claude_code, Anthropic, "mcp__realm__", "Bash"),
    "codex": (codex, OpenAi, "mcp__realm.", "exec_command"),
    "gemini": (gemini, Google, "mcp_realm_", "run_shell_command"),
    "opencode": (opencode, Anthropic, "realm_", "bash"),
}


@pytest.mark.timeout(400)
def test_each_host_works_inside_past_a_minute_without_secrets_and_can_undo(user, host):
    """Side by side, so that the long command is waited for only once."""

    def work(name, user, model, argv):
        prefix = HOSTS[name][2]
        put(user.project / ".env", "KEY=canary")
        put(user.project / "file", "mine")
        assert user.realm("install", name, "--yes").returncode == 0
        seen, shell, reader = [], f"{prefix}exec", (f"{prefix}read", {"path": ".env"})
        if name == "claude":
            shell, reader = "Bash", ("Read", {"file_path": str(user.project / ".env")})
        model.play(
            (shell, {"command": "printenv REALM_SANDBOX | sed s/^/inside=/; cat .env"}),
            reader,
            (shell, {"command": "sh -c 'sleep 75; echo $((6 * 7))nd | tee file'"}),
            lambda: seen.append((user.project / "file").read_text()),
            (f"{prefix}undo", {}),
        )
        assert "deprecated" not in host(*argv, user=user), name
        inside, read, long, _ = (said for _, said in model.results)
        assert "inside=1" in inside and "KEY=" in inside, (name, inside)
        assert "CREDENTIAL_PATH_DENIED" in read and "canary" not in model.heard, (name, read)
        assert "42nd" in long, (name, long)
        assert [*seen, (user.project / "file").read_text()] == ["42nd\n", "mine"], name
        assert user.realm("uninstall", "--all").returncode == 0
        assert sorted(one.name for one in user.project.iterdir()) == [".env", "file"], name

    with ExitStack() as stack, ThreadPoolExecutor(len(HOSTS)) as pool:
        runs = []
        for name, (prepare, kind, *_) in HOSTS.items():
            own, model = User(user.folder / name), kind()
            own.env["PATH"] = user.env["PATH"]
            stack.callback(own.leave)
            argv = prepare(own.home, f"http://127.0.0.1:{stack.enter_context(model.serving())}")
            runs.append(pool.submit(work, name, own, model, argv))
    assert [error for run in runs if (error := run.exception())] == []


@pytest.mark.parametrize(
    ("name", "file", "text"),
    [
        ("codex", ".codex/config.toml", "features.shell_tool = true"),
        ("gemini", ".gemini/settings.json", '{"policyPaths": ["mine"]}'),
        (
            "opencode",
            "~/.config/opencode/config.json",
            '{"permission": {"bash": "ask", "*": "ask"}}',
        ),
    ],
)
def test_the_doctor_says_whether_a_host_really_offers_its_own_shell(user, host, name, file, text):
    prepare, kind, _, shell = HOSTS[name]
    with (model := kind()).serving() as port:
        argv = prepare(user.home, f"http://127.0.0.1:{port}")
        if name == "codex":
            with (user.home / ".codex/config.toml").open("a") as settings:
                settings.write(f'[projects."{user.project}"]\ntrust_level = "trusted"\n')
        # Without this, Gemini offers no tool that it would have to ask about.
        argv += ["--yolo"] * (name == "gemini")
        user.realm("install", name, "--yes")
        host(*argv)
        assert ("realm" in str(model.tools), shell in model.tools) == (True, False)
        assert verdict(host) == "pass"
        put(user.project / file.replace("~", str(user.home)), text)
        host(*argv)
        assert (shell in model.tools, verdict(host)) == (True, "fail")
