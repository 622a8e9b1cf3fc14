"""A fake Anda engine server, written from the routes and types of anda_engine_server 0.14."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cbor2


def function(name):
    definition = {"name": name, "description": f"{name}\x1b[2J things", "parameters": {}}
    return {"definition": definition, "supported_resource_tags": []}


CARD = {
    "id": "aaaaa-aa",
    "info": {},
    "tools": [function("add"), function("erase")],
    "agents": [function("assistant")],
}


def perform(method, argument):
    if method == "tool_call":
        return {"output": sum(argument["args"]), "usage": {}}
    if argument["prompt"] == "fail":
        return {"content": "", "failed_reason": "out of ideas"}
    return {"content": f"you said:\n{argument['prompt']}"}


class Handler(BaseHTTPRequestHandler):
    def reply(self, body):
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        found = CARD if self.path == "/.well-known/agents/default" else self.server.information
        self.reply(found if isinstance(found, bytes) else json.dumps(found).encode())

    def do_POST(self):
        request = cbor2.loads(self.rfile.read(int(self.headers["Content-Length"])))
        (argument,) = cbor2.loads(request["params"])
        try:
            reply = {"Ok": cbor2.dumps(perform(request["method"], argument))}
        except TypeError:
            reply = {"Err": f"failed to call tool for {self.headers['Authorization']}"}
        self.reply(cbor2.dumps(reply))

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.status = [], 200
        server.information = {
            "engines": [{"handle": "test"}],
            "default_engine": "aaaaa-aa",
            "caller": "2vxsx-fae",
            "start_time_ms": 1,
            "extra_info": {},
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
