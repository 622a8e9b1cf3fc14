"""opencode: Realm's MCP server takes the place of its bash tool, which a permission denies."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import reduce
from pathlib import Path
from typing import Any

from realm_hosts.documents import Document, Edit, Edits
from realm_hosts.host import CALL_SECONDS, FILE_TOOLS, TOOLS, Host, Obstacle, Target
from realm_hosts.keys import value_at

SYSTEM = Path("/etc/opencode")
_NAMES = ("opencode.json", "opencode.jsonc")
_FRONT_MATTER = re.compile(r"---\r?\n(.*?)^---", re.DOTALL | re.MULTILINE)
# Without a parser for YAML: a key that may cover bash, with any value but a refusal.
_GIVES_BASH = re.compile(
    r"""(?:\bbash|["']\*["'])["']?:(?![ \t]*["']?(?:deny|false)\b)"""
    r"""|^permission:[ \t]*["']?(?:allow|ask)""",
    re.MULTILINE,
)


def _global_folder(target: Target) -> Path:
    return Path(target.env.get("XDG_CONFIG_HOME") or f"{target.home}/.config", "opencode")


def _folders(target: Target) -> list[Path]:
    """Those whose settings outrank the project's own file."""
    named = filter(None, [target.env.get("OPENCODE_CONFIG_DIR")])
    return [Path(target.workspace, ".opencode"), Path(target.home, ".opencode"), *map(Path, named)]


def _global_files(target: Target) -> list[Path]:
    named = filter(None, [target.env.get("OPENCODE_CONFIG")])
    return [*(_global_folder(target) / one for one in ("config.json", *_NAMES)), *map(Path, named)]


def _agents(values: dict[str, Any]) -> dict[tuple[str, str], dict[str, Any]]:
    """Those with rules of their own, which outrank the general ones."""
    return {
        (kind, name): agent
        for kind in ("agent", "mode")
        if isinstance(values.get(kind), dict)
        for name, agent in values[kind].items()
        if isinstance(agent, dict) and ("permission" in agent or "tools" in agent)
    }


def _denying_bash(values: dict[str, Any], *above: str) -> Edit:
    if isinstance(for_all := value_at(values, *above, "permission"), str):
        return Edit("set", (*above, "permission"), {"*": for_all, "bash": "deny"})
    return Edit("set", (*above, "permission", "bash"), "deny")


def _files(target: Target) -> dict[Path, Edits]:
    given = target.server(pinned=True)
    server: dict[str, Any] = {"type": "local", "command": [given["command"], *given["args"]]}
    server |= {"environment": given["env"]} if "env" in given else {}
    server |= {"timeout": CALL_SECONDS * 1000}

    def edits(values: dict[str, Any]) -> list[Edit]:
        layers = [*map(target.settings, _global_files(target)), values]
        agents = dict.fromkeys(key for layer in layers for key in _agents(layer))
        return [
            # Or opencode adds it, and an uninstall would take that for the user's work.
            Edit("default", ("$schema",), "https://opencode.ai/config.json"),
            Edit("set", ("mcp", "realm"), server),
            *(_denying_bash(values, *key) for key in ((), *agents)),
        ]

    plain, commented = (Path(target.workspace, name) for name in _NAMES)
    return {commented if os.path.exists(commented) else plain: edits}


def _merged(under: Any, over: Any) -> Any:
    """A key keeps the place that it first had."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}


def _layers(target: Target) -> dict[str, dict[str, Any]]:
    """A later one wins."""

    def files(*folders: Path) -> dict[str, dict[str, Any]]:
        return {str(f / name): target.settings(f / name) for f in folders for name in _NAMES}

    def variable(name: str) -> dict[str, Any]:
        return Document(Path(f"${name}"), os.fsencode(target.env.get(name, ""))).values

    return {
        **{str(file): target.settings(file) for file in _global_files(target)},
        **files(Path(target.workspace), *_folders(target)),
        "OPENCODE_CONFIG_CONTENT": variable("OPENCODE_CONFIG_CONTENT"),
        **files(SYSTEM),
        "OPENCODE_PERMISSION": {"permission": variable("OPENCODE_PERMISSION")},
    }


def _rules(values: Any) -> dict[str, Any]:
    rules = value_at(values, "permission")
    return rules if isinstance(rules, dict) else {"*": rules} if rules else {}


def _open_rule(layers: dict[str, dict[str, Any]], *agent: str) -> str | None:
    """Names the rule that lets bash run, if one does. Of those that match, the last decides."""
    tables = {place: value_at(values, *agent) for place, values in layers.items()}
    switches = [{"bash": "allow"} for one in tables.values() if value_at(one, "tools", "bash")]
    rules: dict[str, Any] = reduce(_merged, [*switches, *map(_rules, tables.values())], {})
    for key, action in reversed(rules.items()):
        if fnmatchcase("bash", key):
            actions = action if isinstance(action, dict) else {"*": action}
            if set(map(str, actions.values())) != {"deny"}:
                places = [place for place, table in tables.items() if key in _rules(table)]
                return f'{".".join([*agent, "permission"])}."{key}" in {" and ".join(places)}'
            if "*" in actions:
                break
    return None


def _obstacles(target: Target) -> Iterator[Obstacle]:
    if target.env.get("OPENCODE_DISABLE_PROJECT_CONFIG", "").lower() in ("1", "true"):
        reason = "OPENCODE_DISABLE_PROJECT_CONFIG is set, so opencode would keep the host's shell"
        yield Obstacle(reason, "unset it")
    layers = _layers(target)
    merged = reduce(_merged, layers.values())
    if value_at(merged, "mcp", "realm", "enabled") is False:
        reason = "its settings switch Realm's server off, so opencode could run no command"
        yield Obstacle(reason, "remove mcp.realm.enabled")
    usual = merged.get("default_agent", "build")
    for agent in ((), *_agents(merged)):
        if rule := _open_rule(layers, *agent):
            reason = f"{rule} outranks Realm's rule, and gives opencode the host's shell"
            fix = 'there, make "bash": "deny" the last rule'
            yield Obstacle(reason, fix, is_partial=bool(agent) and agent[1] != usual)
    for folder in (_global_folder(target), *_folders(target)):
        for kind in ("agent", "agents", "mode", "modes"):
            for file in sorted((folder / kind).rglob("*.md")):
                head = _FRONT_MATTER.match((target.contents(file) or b"").decode(errors="replace"))
                if head and _GIVES_BASH.search(head[1]):
                    reason = f"the agent in {file} may use the host's shell"
                    fix = "there, set `bash: deny` under `permission`, and remove any rule for `*`"
                    yield Obstacle(reason, fix, is_partial=file.stem != usual)


HOST = Host(
    _files,
    f"{TOOLS}; its own bash tool is denied in this project",
    f"{FILE_TOOLS}; its plugins; and commands that you run with !",
    _obstacles,
)
