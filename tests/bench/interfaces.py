"""Talks to Realm as an agent's host does: over MCP, and through the hook."""

import json
import subprocess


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


def event(user, tool, kind="PreToolUse", **given):
    fields = {"hook_event_name": kind, "cwd": str(user.project), "tool_name": tool}
    return json.dumps(fields | {"tool_input": given}).encode()
