"""Codex: Realm's MCP server takes the place of its shell tool."""

from collections.abc import Iterator
from pathlib import Path

from realm_hosts.documents import Edit, Edits
from realm_hosts.host import APPROVE_TOOLS, CALL_SECONDS, TOOLS, Host, Obstacle, Question, Target
from realm_hosts.keys import value_at

SYSTEM = Path("/etc/codex")
_APPROVAL = "default_tools_approval_mode"


def _file(target: Target) -> Path:
    return Path(target.env.get("CODEX_HOME") or f"{target.home}/.codex", "config.toml")


def _files(target: Target) -> dict[Path, Edits]:
    # Unless it is required, a first turn may begin without the server, and so with no shell at all.
    patience = {"required": True, "startup_timeout_sec": 60, "tool_timeout_sec": CALL_SECONDS}
    approval = {_APPROVAL: "approve"} if APPROVE_TOOLS in target.agreed else {}
    edits = [
        Edit("set", ("mcp_servers", "realm"), target.server(pinned=False) | patience | approval),
        Edit("set", ("features", "shell_tool"), False),
    ]
    return {_file(target): lambda _: edits}


def _questions(target: Target) -> Iterator[Question]:
    yield Question(
        APPROVE_TOOLS,
        "Codex will ask before each command, and `codex exec`, which cannot ask, will run none. "
        f'With {_APPROVAL} = "approve" for Realm\'s server, its tools run unasked everywhere.',
        value_at(target.settings(_file(target)), "mcp_servers", "realm", _APPROVAL) == "approve",
    )


def _obstacles(target: Target) -> Iterator[Obstacle]:
    own = _file(target)
    managed = [SYSTEM / "managed_config.toml", SYSTEM / "requirements.toml"]
    profiles = sorted(own.parent.glob("*.config.toml"))
    for file in (own, Path(target.workspace, ".codex/config.toml"), *managed, *profiles):
        values = target.settings(file)
        if value_at(values, "features", "shell_tool"):
            reason = f"{file} sets features.shell_tool, which gives Codex the host's shell back"
            yield Obstacle(reason, "remove that setting", is_partial=file in profiles)
        if value_at(values, "mcp_servers", "realm", "enabled") is False:
            reason = f"{file} switches Realm's server off, so Codex could run no command"
            yield Obstacle(reason, "remove `enabled = false` there", is_partial=file in profiles)


HOST = Host(
    _files,
    f"{TOOLS}; its own shell tool is switched off, in all projects",
    "apply_patch and its other built-in tools, which have only Codex's own sandbox; and its shell, "
    "if it starts with --ignore-user-config or --enable shell_tool, or a project enables it",
    _obstacles,
    _questions,
    is_global=True,
)
