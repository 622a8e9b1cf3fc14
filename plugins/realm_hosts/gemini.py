"""Gemini CLI: Realm's MCP server takes the place of its shell tool, which a policy denies."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from realm_hosts.documents import Edit, Edits
from realm_hosts.host import (
    APPROVE_TOOLS,
    CALL_SECONDS,
    FILE_TOOLS,
    TOOLS,
    Host,
    Obstacle,
    Question,
    Target,
)
from realm_hosts.keys import value_at

SYSTEM = Path("/etc/gemini-cli")
_SHELL = "run_shell_command"
_TOP_PRIORITY = 999


def _file(target: Target) -> Path:
    return Path(target.env.get("GEMINI_CLI_HOME") or target.home, ".gemini/settings.json")


def _policy(target: Target) -> Path:
    return _file(target).with_name("policies") / "realm.toml"


def _files(target: Target) -> dict[Path, Edits]:
    server = target.server(pinned=False) | {"timeout": CALL_SECONDS * 1000}
    server |= {"trust": True} if APPROVE_TOOLS in target.agreed else {}
    # Once either list has an entry, Gemini uses only what it lists.
    lists = {("mcp", "allowed"): "realm", ("policyPaths",): str(_policy(target))}

    def edits(values: dict[str, Any]) -> list[Edit]:
        listed = [Edit("add", key, ours) for key, ours in lists.items() if value_at(values, *key)]
        return [Edit("set", ("mcpServers", "realm"), server), *listed]

    rule = {
        "toolName": _SHELL,
        "decision": "deny",
        "priority": _TOP_PRIORITY,
        "denyMessage": "Use the exec tool of the realm server.",
    }
    return {_file(target): edits, _policy(target): lambda _: [Edit("add", ("rule",), rule)]}


def _questions(target: Target) -> Iterator[Question]:
    yield Question(
        APPROVE_TOOLS,
        "Gemini will ask before each command, and `gemini -p`, which cannot ask, will run none. "
        'With "trust": true for Realm\'s server, its tools run unasked, in all projects.',
        value_at(target.settings(_file(target)), "mcpServers", "realm", "trust") is True,
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _policy_files(target: Target, paths: list[Any]) -> list[Path]:
    files = []
    for given in map(str, paths):
        path = Path(target.workspace, target.home + given[1:] if given[:2] == "~/" else given)
        files += sorted({*path.glob("*.toml"), *(f for f in target.planned if f.parent == path)})
        files += [path] * (path.suffix == ".toml")
    return files


def _gives_the_shell(rule: Any, least_priority: int) -> bool:
    priority = value_at(rule, "priority")
    return (
        any(fnmatchcase(_SHELL, str(name)) for name in _listed(value_at(rule, "toolName")))
        and not value_at(rule, "mcpName")
        and value_at(rule, "decision") != "deny"
        and isinstance(priority, int)
        and priority >= least_priority
    )


def _obstacles(target: Target) -> Iterator[Obstacle]:
    system = Path(target.env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or SYSTEM / "settings.json")
    project = Path(target.workspace, ".gemini/settings.json")
    files = (system.with_name("system-defaults.json"), _file(target), project, system)
    layers = {file: target.settings(file) for file in files}
    for file, values in layers.items():
        allowed, excluded = (_listed(value_at(values, "mcp", k)) for k in ("allowed", "excluded"))
        if "realm" in excluded or (allowed and "realm" not in allowed):
            reason = f"{file} leaves Realm's server out, so Gemini could run no command"
            yield Obstacle(reason, "list `realm` in mcp.allowed, and not in mcp.excluded")

    switches = _file(target).with_name("mcp-server-enablement.json")
    if value_at(target.settings(switches), "realm", "enabled") is False:
        reason = f"{switches} switches Realm's server off, so Gemini could run no command"
        yield Obstacle(reason, "run `gemini mcp enable realm`")

    def gathered(key: str) -> list[Any]:
        return [one for values in layers.values() for one in _listed(values.get(key))]

    ours = _policy(target)
    users = _policy_files(target, gathered("policyPaths") or [ours.parent])
    listing = [file for file, values in layers.items() if values.get("policyPaths")]
    if listing and os.path.realpath(ours) not in map(os.path.realpath, users):
        reason = f"{listing[0]} sets policyPaths, so Gemini would skip Realm's rule for its shell"
        yield Obstacle(reason, f"add {ours} to that list")
    admins = _policy_files(target, [SYSTEM / "policies", *gathered("adminPolicyPaths")])
    for file in (*users, *admins):
        least = 0 if file in admins else _TOP_PRIORITY
        if any(_gives_the_shell(one, least) for one in _listed(target.settings(file).get("rule"))):
            reason = f"a rule in {file} outranks Realm's, and gives Gemini the host's shell"
            yield Obstacle(reason, f"remove its rule for {_SHELL}")


HOST = Host(
    _files,
    f"{TOOLS}, in folders that it trusts; its own shell tool is denied, in all projects",
    f"{FILE_TOOLS}; and its shell, if it starts with --policy or --admin-policy, or a project's "
    "settings name other policies",
    _obstacles,
    _questions,
    is_global=True,
)
