"""Which of a workspace's paths are secret, and which the host would run. It reads no file."""

from dataclasses import dataclass, field
from functools import cached_property

from realm.folders import within
from realm.policy import secrets
from realm.policy.patterns import Patterns

#: Files and folders that name commands, which an agent or an editor runs without asking.
LAUNCHERS = tuple(
    f"/{name}"
    for name in """
    .mcp.json opencode.json opencode.jsonc .claude/settings.json .claude/settings.local.json
    .codex/config.toml .codex/hooks.json .cursor/mcp.json .cursor/hooks.json .gemini/settings.json
    .vscode/settings.json .vscode/tasks.json .vscode/mcp.json .zed/settings.json
    .claude/skills .claude/commands .claude/agents .claude/hooks .gemini/commands
    .opencode/opencode.json .opencode/opencode.jsonc .opencode/plugin .opencode/plugins
    .opencode/tool .opencode/tools .opencode/command .opencode/commands
    .opencode/agent .opencode/agents .opencode/mode .opencode/modes .opencode/package.json
    .omp/settings.json .omp/config.yml .omp/extensions .omp/hooks .omp/tools .omp/commands
    .omp/plugins .omp/mcp.json mcp.json lsp.json lsp.yml lsp.yaml .lsp.json .lsp.yml .lsp.yaml
    .hg/hgrc .hg/sharedpath .jj/repo/config.toml .jj/workspace-config.toml
    """.split()
)
HOOKS = frozenset(
    """
    applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update
    proc-receive post-receive post-update reference-transaction push-to-checkout pre-auto-gc
    post-rewrite sendemail-validate fsmonitor-watchman post-index-change p4-changelist
    p4-prepare-changelist p4-post-changelist p4-pre-submit
    """.split()
)

#: For each project, the way from it to the workspace, and its patterns.
Lists = tuple[tuple[str, tuple[str, ...]], ...]


def _compiled(lists: Lists) -> list[tuple[str, Patterns]]:
    """Apart, so that a `!` in one project takes nothing from another's."""
    return [(way and f"{way}/", Patterns(listed)) for way, listed in lists if listed]


@dataclass(frozen=True)
class UsersGit:
    #: The sandbox's system-wide config, and the user's global ignore patterns.
    config: bytes = b""
    ignored: bytes = b""
    #: Every `core.hooksPath` that could apply, expanded. A relative one is for any repository.
    hooks_paths: tuple[str, ...] = ()
    #: What `%(prefix)` may stand for.
    prefixes: tuple[str, ...] = ()
    #: The paths in the workspace that git's settings outside it lead to.
    files: tuple[str, ...] = ()
    #: Whether the user signs commits or tags.
    signs: bool = False
    #: The hooks and the folders of borrowed objects that git needs, wherever they are.
    outer_paths: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rules:
    """Paths are absolute."""

    workspace: str
    #: The git folder of a linked worktree or a submodule, which is copied too.
    git_folder: str | None = None
    #: What commands write directly, from `files.shared`.
    shared: tuple[str, ...] = ()
    #: Realm's own code in the workspace, which commands only read.
    own_code: tuple[str, ...] = ()
    home: str = "/nonexistent"
    state: str = "/nonexistent"
    hide: tuple[str, ...] = ()
    #: The `hide` of each enclosing project.
    outer_hide: Lists = ()
    expose: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    #: The patterns in `files.read_only`, the workspace's own and each enclosing project's.
    read_only_patterns: Lists = ()
    #: The paths that the host would run on behalf of an enclosing project.
    host_runs: tuple[str, ...] = ()
    git: UsersGit = field(default_factory=UsersGit)

    @cached_property
    def roots(self) -> tuple[str, ...]:
        return (self.workspace, self.git_folder) if self.git_folder else (self.workspace,)

    @cached_property
    def _prefix(self) -> str:
        return f"{self.workspace}/"

    @cached_property
    def _hide(self) -> list[tuple[str, Patterns]]:
        return _compiled((("", self.hide), *self.outer_hide))

    @cached_property
    def _read_only(self) -> list[tuple[str, Patterns]]:
        return _compiled(self.read_only_patterns)

    @cached_property
    def _expose(self) -> Patterns:
        return Patterns(self.expose)

    def holds(self, path: str) -> bool:
        return any(within(path, root) for root in self.roots)

    def relative(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def is_exposed(self, path: str, folder: bool = False) -> bool:
        return bool(self.expose and self._expose.match(self.relative(path).lstrip("/"), folder))

    def is_read_only(self, path: str, folder: bool = False) -> bool:
        """Whether a pattern in `files.read_only` matches it, or a folder that it lies in."""
        if (path := self.relative(path))[:1] in ("", "/"):
            return False
        return any(listed.match(way + path, folder) for way, listed in self._read_only)

    def is_named(self, path: str) -> bool:
        """Whether `files.hide` names this file, which is relative to the workspace."""
        for way, hide in self._hide:  # noqa: SIM110 (a generator is slower, and scans come here)
            if hide.match(way + path):
                return True
        return False

    def is_secret(self, path: str) -> bool:
        """Whether the name alone makes a file suspect. `path` may be relative to the workspace."""
        path, name = path.removeprefix(self._prefix), path.rpartition("/")[2]
        if self._hide and self.is_named(path.lstrip("/")):
            return True
        # By the whole path, since the workspace may itself be a folder such as `.aws`.
        if secrets.has_secret_name(name) or secrets.in_credential_folder(self._prefix + path):
            # A branch may have any name.
            return path[0] != "/" and "/.git/" not in f"/{path}" and not secrets.is_template(name)
        return "/git-crypt/keys/" in path
