"""Reads Claude Code's settings as Claude Code does. On the fast path."""

import os
lazy import json
lazy from collections.abc import Iterator, Mapping
lazy from typing import Any

from realm_hosts.keys import value_at

LOCAL = ".claude/settings.local.json"
MANAGED = "/etc/claude-code"
#: In each of Realm's hooks. When the whole agent runs in the sandbox, its tools are confined
#: already, and Realm is not there.
INSIDE = "test -d /run/realm/etc"
# What `--bare` and `--safe-mode` set.
_NO_HOOKS = ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE")
_OFF = ("", "0", "false", "no", "off")


def own_folder(home: str, env: Mapping[str, str]) -> str:
    return env.get("CLAUDE_CONFIG_DIR") or f"{home}/.claude"


def _load(file: str) -> Any:
    """Claude Code passes over a file that is not plain JSON."""
    if not os.path.isfile(file):
        return None
    try:
        with open(file, "rb") as opened:
            return json.loads(opened.read())
    except OSError, ValueError:
        return None


def _managed_files() -> list[str]:
    folder = f"{MANAGED}/managed-settings.d"
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    drop_ins = [f"{folder}/{name}" for name in names if name.endswith(".json") and name[0] != "."]
    return [f"{MANAGED}/managed-settings.json", *drop_ins]


class ClaudeSettings:
    def __init__(
        self, workspace: str, home: str, env: Mapping[str, str], local: Any = None
    ) -> None:
        """`local` takes the place of what the project's local file holds now."""
        self._env = env
        folder = own_folder(home, env)
        self.user, self.local = f"{folder}/settings.json", f"{workspace}/{LOCAL}"
        self.shared = f"{workspace}/.claude/settings.json"
        # The last is Claude Code's copy of what the organization's server has sent.
        self.managed = [*_managed_files(), f"{folder}/remote-settings.json"]
        #: A later file wins.
        self.files = {
            file: _load(file) for file in (self.user, self.shared, self.local, *self.managed)
        }
        if local is not None:
            self.files[self.local] = local

    def find(self, *key: str) -> tuple[str, Any]:
        """The file that decides this setting, and its value."""
        for file, values in reversed(self.files.items()):
            if (value := value_at(values, *key)) is not None:
                return file, value
        return "", None

    def hooks_off(self) -> Iterator[str]:
        """Each reason why Claude Code would skip a project's hooks."""
        file, is_disabled = self.find("disableAllHooks")
        if is_disabled:
            yield f"{file} sets disableAllHooks"
        for file in self.managed:
            for key in ("allowManagedHooksOnly", "strictPluginOnlyCustomization"):
                value = value_at(self.files[file], key)
                if "hooks" in value if isinstance(value, list) else value:
                    yield f"{file} sets {key}"
        variables = {file: value_at(values, "env") for file, values in self.files.items()}
        for place, env in {"the environment": dict(self._env), **variables}.items():
            for name in _NO_HOOKS:
                if str(value_at(env, name) or "").strip().lower() not in _OFF:
                    yield f"{place} sets {name}"

    def has_realms_hook(self) -> bool:
        return any(
            " hook claude-code" in str(value_at(values, "hooks", "PreToolUse"))
            for values in self.files.values()
        )

    def own_sandbox(self) -> str | None:
        """The file that switches Claude Code's own sandbox on."""
        file, is_on = self.find("sandbox", "enabled")
        return file if is_on else None

    def memory_folder(self) -> str | None:
        """Never from a project's files, which may have come with the project."""
        for file in reversed([self.user, *self.managed]):
            if isinstance(folder := value_at(self.files[file], "autoMemoryDirectory"), str):
                return folder
        return None
