"""Times MCP beside an empty tool on the same SDK, and the hook beside Python's start."""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from interfaces import Mcp, event, spawn
from timing import medians, newcomer, report
from user import PROGRAM

EMPTY_SERVER = """
import trio, mcp.types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
async def call(context, params):
    return types.CallToolResult(content=[])
async def main():
    server = Server("empty", on_call_tool=call)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())
trio.run(main)
"""


def measure(user):
    ours, empty = Mcp(user, PROGRAM, "mcp"), Mcp(user, sys.executable, "-c", EMPTY_SERVER)
    ours.call("write", path="small", content="x" * 2000)
    run, nothing, read = medians(
        500,
        run=lambda: ours.call("exec", argv=["true"]),
        nothing=lambda: empty.call("x"),
        read=lambda: ours.call("read", path="small"),
    )
    report("MCP exec of true", f"{run:.2f} ms", "< 4", run < 4)
    figure = f"{run:.2f} ms - {nothing:.2f} ms = {run - nothing:.2f} ms"
    report("the same, less an empty tool", figure, "<= 2", run - nothing <= 2)
    report("MCP read of a small file", f"{read:.2f} ms")
    ours.close()
    empty.close()

    hook = (PROGRAM, "hook", "claude-code")
    bash, look = event(user, "Bash", command="true"), event(user, "Read", file_path="small")
    line = json.loads(spawn(user, *hook, data=bash))["hookSpecificOutput"]["updatedInput"][
        "command"
    ]
    python, *times = medians(
        60,
        python=lambda: spawn(user, sys.executable, "-c", "pass"),
        bash=lambda: spawn(user, *hook, data=bash),
        look=lambda: spawn(user, *hook, data=look),
        run=lambda: spawn(user, "sh", "-c", line),
    )
    for what, time in zip(
        ("the hook for Bash", "the hook for Read", "the rewritten call"), times, strict=True
    ):
        figure = f"{time:.1f} ms / {python:.1f} ms = {time / python:.2f}"
        report(f"{what} / python -c pass", figure, "<= 3", time / python <= 3)


if __name__ == "__main__":
    with newcomer() as user:
        measure(user)
