"""Times MCP beside an empty tool on the same SDK, and the hook beside Python's start."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from timing import medians, report
from user import PROGRAM, User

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


class Mcp:
    """A client that costs next to nothing, so that the figures are the servers'."""

    def __init__(self, user, *argv):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": -1}
        self.server = subprocess.Popen(argv, cwd=user.project, env=user.env, **pipes)
        client = {"capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        self.ask("initialize", protocolVersion="2025-06-18", **client)
        self.send({"method": "notifications/initialized"})

    def send(self, message):
        self.server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.server.stdin.flush()

    def ask(self, method, **params):
        self.send({"id": 1, "method": method, "params": params})
        return json.loads(self.server.stdout.readline())["result"]

    def call(self, name, **arguments):
        assert not self.ask("tools/call", name=name, arguments=arguments).get("isError")

    def close(self):
        self.server.communicate()


def spawn(user, *argv, data=b""):
    done = subprocess.run(argv, input=data, cwd=user.project, env=user.env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def event(user, tool, **given):
    fields = {"hook_event_name": "PreToolUse", "cwd": str(user.project), "tool_name": tool}
    return json.dumps(fields | {"tool_input": given}).encode()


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


def main():
    with tempfile.TemporaryDirectory() as folder:
        user = User(Path(folder))
        try:
            measure(user)
        finally:
            user.leave()


if __name__ == "__main__":
    main()
