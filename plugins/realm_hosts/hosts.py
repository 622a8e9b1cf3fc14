"""What each host's settings need, and what that leaves unconfined."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from realm.kernel.errors import POLICY_DENIED, RealmError
from realm_hosts import claude_code
from realm_hosts.documents import Edit, Edits
from realm_hosts.hook import program, quoted

_LOCATIONS = ("REALM_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME")
# When the whole agent runs in the sandbox, its tools are confined already, and Realm is not there.
_INSIDE = "test -d /run/realm/etc"
_HOOK_SECONDS = 3600
_LOCAL, _MANAGED = ".claude/settings.local.json", "/etc/claude-code/managed-settings.json"


@dataclass(frozen=True)
class Setting:
    workspace: str
    home: str
    env: Mapping[str, str]
    allow_wrapper: bool = False

    def server(self, *, pinned: bool) -> dict[str, Any]:
        """Hosts start a server with few of the user's variables, and some in another folder."""
        env = {name: self.env[name] for name in _LOCATIONS if self.env.get(name)}
        arguments = ["-C", self.workspace, "mcp"] if pinned else ["mcp"]
        return {"command": program(), "args": arguments} | ({"env": env} if env else {})


@dataclass(frozen=True)
class Host:
    files: Callable[[Setting], dict[Path, Edits]]
    confined: str
    unconfined: str
    #: Raises if a setting of the host's would keep the install from counting.
    check: Callable[[Setting], None] = lambda _: None


def _claude_code(setting: Setting) -> dict[Path, Edits]:
    hook = f"{quoted(program())} hook claude-code"
    after = {"type": "command", "command": f"{_INSIDE} || {hook} || exit 1"}
    # `exit 2` blocks the call even if Realm is gone, and `onFailure` if it hangs.
    before = {"type": "command", "command": f"{_INSIDE} || {hook} || exit 2"}
    before_all = before | {"timeout": _HOOK_SECONDS, "onFailure": "block"}
    tools = claude_code.SHELLS + claude_code.READERS + claude_code.WRITERS + claude_code.REFUSED
    line = (
        f"{_INSIDE} && echo realm active || {hook} status || echo realm disconnected: not installed"
    )
    edits = [
        Edit("add", ("hooks", "PreToolUse"), {"matcher": "|".join(tools), "hooks": [before_all]}),
        Edit(
            "add",
            ("hooks", "PostToolUse"),
            {"matcher": "|".join(claude_code.WRITERS), "hooks": [after]},
        ),
        Edit("add", ("hooks", "Stop"), {"hooks": [after]}),
    ]
    if not any(b'"statusLine"' in data for data in _claudes_files(setting).values()):
        edits.append(Edit("default", ("statusLine",), {"type": "command", "command": line}))
    if setting.allow_wrapper:
        rules = (f"Bash({claude_code.wrapper()}:*)", "Bash(exit)")
        edits += [Edit("add", ("permissions", "allow"), rule) for rule in rules]
    server = {"type": "stdio", **setting.server(pinned=True)}
    return {
        Path(setting.workspace, _LOCAL): lambda _: edits,
        Path(setting.workspace, ".mcp.json"): lambda _: [
            Edit("set", ("mcpServers", "realm"), server)
        ],
    }


def _claudes_files(setting: Setting, *more: str) -> dict[Path, bytes]:
    own = setting.env.get("CLAUDE_CONFIG_DIR") or f"{setting.home}/.claude"
    names = (f"{own}/settings.json", ".claude/settings.json", *more)
    files = (Path(setting.workspace, name) for name in names)
    return {file: file.read_bytes() for file in files if file.is_file()}


def _require_hooks(setting: Setting) -> None:
    for file, data in _claudes_files(setting, _LOCAL, _MANAGED).items():
        if found := re.search(rb'"(disableAllHooks|allowManagedHooksOnly)"\s*:\s*true', data):
            reason = f"{file} sets {found[1].decode()}, so nothing would be confined"
            raise RealmError(POLICY_DENIED, reason, "remove that, or use `realm run -- claude`")


def _codex(setting: Setting) -> dict[Path, Edits]:
    # Unless it is required, a first turn may begin without the server, and so with no shell at all.
    patience = {"required": True, "startup_timeout_sec": 60, "tool_timeout_sec": 3600}
    server = setting.server(pinned=False) | patience
    return {
        Path(setting.env.get("CODEX_HOME") or f"{setting.home}/.codex", "config.toml"): lambda _: [
            Edit("set", ("mcp_servers", "realm"), server),
            Edit("set", ("features", "shell_tool"), False),
        ]
    }


def _gemini(setting: Setting) -> dict[Path, Edits]:
    def edits(values: dict[str, Any]) -> list[Edit]:
        listed = (
            [Edit("add", ("mcp", "allowed"), "realm")]
            if _table(values, "mcp").get("allowed")
            else []
        )
        return [
            Edit("set", ("mcpServers", "realm"), setting.server(pinned=False)),
            Edit("add", ("tools", "exclude"), "run_shell_command"),
            *listed,
        ]

    return {
        Path(setting.env.get("GEMINI_CLI_HOME") or setting.home, ".gemini/settings.json"): edits
    }


def _table(values: dict[str, Any], key: str) -> dict[str, Any]:
    return found if isinstance(found := values.get(key), dict) else {}


def _denying_bash(values: dict[str, Any], *above: str) -> Edit:
    if isinstance(for_all := values.get("permission"), str):
        return Edit("set", (*above, "permission"), {"*": for_all, "bash": "deny"})
    return Edit("set", (*above, "permission", "bash"), "deny")


def _opencode(setting: Setting) -> dict[Path, Edits]:
    given = setting.server(pinned=True)
    server = {"type": "local", "command": [given["command"], *given["args"]]}
    server |= {"environment": given["env"]} if "env" in given else {}
    name = (
        "opencode.jsonc"
        if os.path.exists(f"{setting.workspace}/opencode.jsonc")
        else "opencode.json"
    )

    def edits(values: dict[str, Any]) -> list[Edit]:
        # An agent's own permissions override the general ones.
        agents = {one: _table(_table(values, "agent"), one) for one in _table(values, "agent")}
        own = [
            _denying_bash(table, "agent", one)
            for one, table in agents.items()
            if "permission" in table
        ]
        return [Edit("set", ("mcp", "realm"), server), _denying_bash(values), *own]

    return {Path(setting.workspace, name): edits}


def _mcp_only(file: str) -> Callable[[Setting], dict[Path, Edits]]:
    return lambda setting: {
        Path(setting.workspace, file): lambda _: [
            Edit("set", ("mcpServers", "realm"), setting.server(pinned=True))
        ]
    }


_TOOLS = "what it does through Realm's MCP tools"
_FILE_TOOLS = "its own file tools, which can read secrets and write anywhere that it permits"
HOSTS = {
    "claude-code": Host(
        _claude_code,
        "in this project, Bash and Monitor calls; Read, Grep, Glob, Write and Edit follow the "
        "policy",
        "WebFetch and WebSearch, other MCP servers and hooks, files that you mention with @, and "
        "commands that you or your skills run with !",
        _require_hooks,
    ),
    "codex": Host(
        _codex,
        f"{_TOOLS}; its own shell tool is switched off, in all projects",
        "apply_patch and its other built-in tools, which have only Codex's own sandbox",
    ),
    "gemini": Host(
        _gemini, f"{_TOOLS}; its own shell tool is switched off, in all projects", _FILE_TOOLS
    ),
    "opencode": Host(
        _opencode,
        f"{_TOOLS}; its own bash tool is denied here, unless a global agent of yours allows it",
        _FILE_TOOLS,
    ),
    "cursor": Host(
        _mcp_only(".cursor/mcp.json"), _TOOLS, f"its own terminal tool, and {_FILE_TOOLS}"
    ),
    "omp": Host(_mcp_only(".omp/mcp.json"), _TOOLS, f"its own bash tool, and {_FILE_TOOLS}"),
}
