"""The `mcp` subcommand. The protocol's library is slow to load, so `--help` does without it."""

lazy import trio

from realm.cli import options
lazy from realm_mcp.server import serve


@options.command()
def mcp() -> None:
    """Serve this workspace to an agent over MCP, on stdin and stdout."""
    caller = options.caller()
    # They go into each tool's result instead.
    caller.on_notice, caller.on_progress = lambda _: None, lambda *_: None
    try:
        trio.run(serve, caller)
    except ExceptionGroup as failures:
        # The host hung up while a reply was on its way.
        if failures.split(trio.BrokenResourceError)[1]:
            raise
