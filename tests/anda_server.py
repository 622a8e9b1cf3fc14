"""A fake Anda engine server, written from the routes, types and checks of anda_engine_server 0.14.

A real token is a signed CWT. To Realm it is opaque, so here a valid one is one in `server.tokens`.
"""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cbor2

ENGINE, MANAGER, ANONYMOUS = "aaaaa-aa", "rrkah-fqaaa-aaaaa-aaaaq-cai", "2vxsx-fae"


def function(name):
    definition = {"name": name, "description": f"{name}\x1b[2J things", "parameters": {}}
    return {"definition": definition, "supported_resource_tags": []}


CARD = {
    "id": ENGINE,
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


class Refused(Exception):
    """A status and a line of text."""


class Handler(BaseHTTPRequestHandler):
    def answer(self, route):
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        try:
            self.check_api_key()
            status, body = self.server.status, route()
        except Refused as refusal:
            status, body = refusal.args[0], refusal.args[1].encode()
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body)

    def check_api_key(self):
        key, exempt = self.server.api_key, self.path.startswith(self.server.exempt)
        if key and not exempt and self.headers["x-api-key"] != key:
            raise Refused(401, "missing or invalid x-api-key in headers")

    def caller(self):
        """A server that trusts no key takes a Bearer token for no credential at all."""
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        if self.server.tokens is None or scheme != "Bearer":
            return ANONYMOUS
        if token not in self.server.tokens:
            raise Refused(401, "invalid or expired bearer token")
        return self.server.tokens[token]

    def engine(self):
        if (given := self.path.rpartition("/")[2]) == "default":
            return ENGINE
        if not re.fullmatch("([a-z2-7]{5}-)+[a-z2-7]{1,5}", given):
            raise Refused(400, f'invalid engine id: "{given}"')
        return given

    def discover(self):
        if self.path.startswith("/.well-known/agents/"):
            if (engine := self.engine()) != ENGINE:
                raise Refused(404, f"engine {engine} not found")
            return json.dumps(CARD).encode()
        caller, found = self.caller(), self.server.information
        return (
            found if isinstance(found, bytes) else json.dumps({"caller": caller} | found).encode()
        )

    def call(self, request):
        engine, caller, method = self.engine(), self.caller(), request["method"]
        doing = "failed to call tool" if method == "tool_call" else "failed to run agent"
        if engine != ENGINE:
            return {"Err": f"engine {engine} not found"}
        if method == "information":
            return {"Ok": cbor2.dumps(CARD)}
        if not self.server.public and caller != MANAGER:
            why = "anonymous caller not allowed" if caller == ANONYMOUS else "caller is not allowed"
            return {"Err": f'{doing}: "{why}"'}
        (argument,) = cbor2.loads(request["params"])
        try:
            return {"Ok": cbor2.dumps(perform(method, argument))}
        except TypeError:
            # A careless tool may repeat a credential.
            return {
                "Err": f"{doing} for {self.headers['Authorization']} {self.headers['x-api-key']}"
            }

    def do_GET(self):
        self.answer(self.discover)

    def do_POST(self):
        request = cbor2.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(lambda: cbor2.dumps(self.call(request)))

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.status = [], 200
        #: The key of `ApiKeyMiddleware`, and the prefixes of the paths that it leaves open.
        server.api_key, server.exempt = None, ()
        #: Each valid token's subject. None is a server with no `ed25519_pubkeys`.
        server.tokens = None
        server.public = True
        server.information = {
            "engines": [{"handle": "test"}],
            "default_engine": ENGINE,
            "start_time_ms": 1,
            "extra_info": {},
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
