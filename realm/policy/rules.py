"""Which of a workspace's paths are secret, and which the host would run. It reads no file."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from realm.folders import within
from realm.policy import patterns, secrets

#: Files and folders that name commands, which an agent or an editor runs without asking.
LAUNCHERS = tuple(
    f"/{name}"
    for name in """
    .mcp.json opencode.json opencode.jsonc .claude/settings.json .claude/settings.local.json
    .codex/config.toml .codex/hooks.json .cursor/mcp.json .cursor/hooks.json .gemini/settings.json
    .omp/mcp.json .vscode/settings.json .vscode/tasks.json .vscode/mcp.json .zed/settings.json
    .claude/skills .claude/commands .claude/agents .claude/hooks .gemini/commands
    .opencode/opencode.json .opencode/opencode.jsonc .opencode/plugin .opencode/plugins
    .opencode/tool .opencode/tools .opencode/command .opencode/commands
    """.split()
)
#: Folders of dependencies, each with the entry that it must hold to count as one.
DEPENDENCIES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("node_modules", "site-packages", "dist-packages", "__pycache__"), ()),
    **dict.fromkeys((".tox", ".nox", "bower_components"), ()),
    **dict.fromkeys((".venv", "venv"), ("pyvenv.cfg", "conda-meta")),
    "target": ("CACHEDIR.TAG",),
    "vendor": ("autoload.php", "modules.txt", "bundle"),
}


@dataclass(frozen=True)
class UsersGit:
    #: The sandbox's system-wide config, and the user's global ignore patterns.
    config: bytes = b""
    ignored: bytes = b""
    hooks_path: str | None = None
    #: The paths in the workspace that the user's own git settings are read from.
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rules:
    """Paths are absolute."""

    workspace: str
    #: The git folder of a linked worktree or a submodule, which commands can write too.
    shared: str | None = None
    home: str = "/nonexistent"
    state: str = "/nonexistent"
    hide: tuple[str, ...] = ()
    expose: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    git: UsersGit = field(default_factory=UsersGit)
    #: Whether the driver can hide and protect files.
    enforced: bool = True

    @cached_property
    def roots(self) -> tuple[str, ...]:
        return (self.workspace, self.shared) if self.shared else (self.workspace,)

    @cached_property
    def _prefix(self) -> str:
        return f"{self.workspace}/"

    @cached_property
    def _hide(self) -> re.Pattern[str] | None:
        return patterns.compiled(self.hide, beneath=True)

    @cached_property
    def _expose(self) -> re.Pattern[str] | None:
        return patterns.compiled(self.expose, beneath=True)

    def holds(self, path: str) -> bool:
        return any(within(path, root) for root in self.roots)

    def relative(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def is_exposed(self, path: str) -> bool:
        return bool(self._expose and self._expose.match(self.relative(path)))

    def is_secret(self, path: str) -> bool:
        """Whether the name alone makes a file suspect. `path` may be relative to the workspace."""
        path, name = path.removeprefix(self._prefix), path.rpartition("/")[2]
        if self.hide and self._hide and self._hide.match(path):
            return True
        if secrets.has_secret_name(name) or secrets.in_credential_folder(path):
            # A branch may have any name.
            return path[0] != "/" and "/.git/" not in f"/{path}" and not secrets.is_template(name)
        return "/git-crypt/keys/" in path
