"""The table of agent hosts."""

from pathlib import Path

from realm_hosts import claude_install, codex, gemini, opencode
from realm_hosts.documents import Edit, Edits
from realm_hosts.host import FILE_TOOLS, TOOLS, Host, Obstacle, Target


def _mcp_only(file: str, shell: str) -> Host:
    """For a host whose own shell Realm cannot switch off."""

    def files(target: Target) -> dict[Path, Edits]:
        server = Edit("set", ("mcpServers", "realm"), target.server(pinned=True))
        return {Path(target.workspace, file): lambda _: [server]}

    reason = f"its own {shell} tool runs commands on the host"
    fix = "tell it in your rules to use Realm's `exec` tool, and approve no call of its own"
    return Host(files, TOOLS, FILE_TOOLS, lambda _: [Obstacle(reason, fix, is_partial=True)])


HOSTS = {
    "claude-code": claude_install.HOST,
    "codex": codex.HOST,
    "gemini": gemini.HOST,
    "opencode": opencode.HOST,
    "cursor": _mcp_only(".cursor/mcp.json", "terminal"),
    "omp": _mcp_only(".omp/mcp.json", "bash"),
}
