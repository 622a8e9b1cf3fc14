"""Claude Code: the hooks and the MCP server that go into a project, and what defeats them."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from realm_hosts import claude_code, jsonc
from realm_hosts.claude_settings import INSIDE, LOCAL, ClaudeSettings
from realm_hosts.documents import Edit, Edits
from realm_hosts.hook import quoted
from realm_hosts.host import CALL_SECONDS, Host, Obstacle, Question, Target
from realm_hosts.keys import value_at

ALLOW_WRAPPER, NO_OWN_SANDBOX = "allow-wrapper", "disable-host-sandbox"
_WRAPPER = " hook claude-code run"
_WHOLE_AGENT = "or run the whole agent inside: `realm run -- claude`"
_ANSWER_SECONDS = 10


def _settings(target: Target) -> ClaudeSettings:
    local = target.settings(Path(target.workspace, LOCAL))
    return ClaudeSettings(target.workspace, target.home, target.env, local)


def _hook(event: str, tools: tuple[str, ...], command: str, **more: object) -> Edit:
    matcher = {"matcher": "|".join(tools)} if tools else {}
    hooks = [{"type": "command", "command": f"{INSIDE} || {command}", **more}]
    return Edit("add", ("hooks", event), matcher | {"hooks": hooks}, mark=INSIDE)


def _files(target: Target) -> dict[Path, Edits]:
    variables = "".join(f"{name}={quoted(value)} " for name, value in target.locations.items())
    hook = f"{variables}{quoted(target.program)} hook claude-code"
    # `exit 2` blocks the call even if Realm is gone, and `onFailure` if it hangs.
    patience = {"timeout": CALL_SECONDS, "onFailure": "block"}
    edits = [
        _hook("PreToolUse", claude_code.CHECKED, f"{hook} || exit 2", **patience),
        _hook("PostToolUse", claude_code.WRITERS, f"{hook} || exit 1"),
        _hook("Stop", (), f"{hook} || exit 1"),
    ]
    found = ClaudeSettings(target.workspace, target.home, target.env, local={})
    if not found.find("statusLine")[1]:
        gone = "echo realm disconnected: not installed"
        line = f"{INSIDE} && echo realm active || {hook} status || {gone}"
        edits.append(Edit("default", ("statusLine",), {"type": "command", "command": line}, INSIDE))
    if ALLOW_WRAPPER in target.agreed:
        rule = f"Bash({claude_code.wrapper(target.program)}:*)"
        edits.append(Edit("add", ("permissions", "allow"), rule, mark=_WRAPPER))
        edits.append(Edit("add", ("permissions", "allow"), "Bash(exit)"))
    if NO_OWN_SANDBOX in target.agreed:
        edits.append(Edit("set", ("sandbox", "enabled"), False))
    server = Edit("set", ("mcpServers", "realm"), {"type": "stdio", **target.server(pinned=True)})
    return {
        Path(target.workspace, LOCAL): lambda _: edits,
        Path(target.workspace, ".mcp.json"): lambda _: [server],
    }


def _questions(target: Target) -> Iterator[Question]:
    found = _settings(target)
    local = found.files[found.local]
    yield Question(
        ALLOW_WRAPPER,
        "Claude Code will ask before each Bash call, since each now starts with Realm's wrapper. "
        "With the wrapper allowed, your own rules decide for the command itself, as they do now.",
        _WRAPPER in str(value_at(local, "permissions", "allow")),
    )
    is_off_here = value_at(local, "sandbox", "enabled") is False
    if is_off_here or found.own_sandbox() not in (None, *found.managed):
        yield Question(
            NO_OWN_SANDBOX,
            f"{found.own_sandbox()} switches Claude Code's own sandbox on, and from there no Bash "
            f"call can reach Realm's. Realm has to set sandbox.enabled to false in {LOCAL}.",
            is_off_here,
            is_required=True,
        )


def _obstacles(target: Target) -> Iterator[Obstacle]:
    found = _settings(target)
    for file in (found.local, f"{target.workspace}/.mcp.json"):
        if not jsonc.is_plain((target.contents(Path(file)) or b"").decode("utf-8-sig")):
            reason = f"Claude Code ignores all of {file}, since it has a comment or a last comma"
            yield Obstacle(reason, "make it plain JSON")
    for reason in found.hooks_off():
        reason += ", so Claude Code would skip Realm's hook and run commands on the host"
        yield Obstacle(reason, f"remove that setting, {_WHOLE_AGENT}")
    if switch := found.own_sandbox():
        reason = f"{switch} switches Claude Code's own sandbox on, so every Bash call would fail"
        ask = "ask its administrator to set sandbox.enabled to false"
        yield Obstacle(reason, ask if switch in found.managed else claude_code.SANDBOX_FIX)


def _objections(target: Target, search_path: str) -> Iterator[Obstacle]:
    """One bad value makes Claude Code drop a whole file, hooks and all. Only it can tell."""
    file = Path(target.workspace, LOCAL)
    unasked = f"so Realm could not ask it whether it accepts {file}"
    fix = "run `claude doctor` in the project, and correct any invalid settings that it lists"
    if not (claude := shutil.which("claude", path=search_path)):
        yield Obstacle(f"`claude` is not on PATH, {unasked}", fix, is_partial=True)
        return
    # On a copy, with no login and no traffic, so that asking changes nothing.
    with tempfile.TemporaryDirectory(prefix="realm-", ignore_cleanup_errors=True) as home:
        (copy := Path(home, "project", LOCAL)).parent.mkdir(parents=True)
        copy.write_bytes(target.contents(file) or b"{}")
        env = {"HOME": home, "PATH": search_path, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        try:
            said = subprocess.check_output(
                [claude, "doctor"],
                cwd=copy.parents[1],
                env=env,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_ANSWER_SECONDS,
            )
        except OSError, subprocess.SubprocessError:
            yield Obstacle(f"`claude doctor` gave no answer, {unasked}", fix, is_partial=True)
            return
    for line in said.decode(errors="replace").splitlines():
        _, named, complaint = line.partition(f"project/{LOCAL}")
        # With these words it passes over one entry, and keeps the rest.
        if named and not any(words in complaint for words in ("was skipped", "was ignored")):
            reason = f"Claude Code would ignore all of {file}, with Realm's hook:{complaint}"
            yield Obstacle(reason, "correct that setting")


HOST = Host(
    _files,
    "in this project, Bash and Monitor calls; its tools for files follow the policy",
    "WebFetch, WebSearch and its other tools that reach a service; other MCP servers and hooks; "
    "files that you mention with @; commands that you or your skills run with !; and everything, "
    "if it starts with --bare, --safe-mode, or --settings or --setting-sources that drop the hook, "
    "or if your organization's server switches hooks off",
    _obstacles,
    _questions,
    _objections,
)
