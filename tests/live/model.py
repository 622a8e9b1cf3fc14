"""A scripted stand-in for a model's API. It makes the tool calls that it is given, in order."""

import http.server
import json

import servers


class Model:
    def __init__(self):
        self.script = []
        #: What came back from each call, and the tools that were on offer.
        self.results = []
        self.tools = []

    def play(self, *calls):
        """Each call is a tool's name and its input, or a function to run in between."""
        self.script, self.results = list(calls), []

    def _next_block(self, request):
        if not request.get("tools"):
            return {"type": "text", "text": "ok"}
        self.tools = [tool["name"] for tool in request["tools"]]
        contents = (one["content"] for one in request["messages"])
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        self.results = [
            (bool(block.get("is_error")), _text(block["content"]))
            for block in blocks
            if block["type"] == "tool_result"
        ]
        while self.script and callable(self.script[0]):
            self.script.pop(0)()
        if not self.script:
            return {"type": "text", "text": "done"}
        name, given = self.script.pop(0)
        return {
            "type": "tool_use",
            "id": f"toolu_{len(self.results)}",
            "name": name,
            "input": given,
        }

    def _events(self, request):
        block = self._next_block(request)
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(self.results)}", "type": "message", "role": "assistant"}
        yield "message_start", {"message": message | {"model": "m", "content": [], "usage": usage}}
        if block["type"] == "text":
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield "content_block_start", {"index": 0, "content_block": start}
        yield "content_block_delta", {"index": 0, "delta": delta}
        yield "content_block_stop", {"index": 0}
        reason = "end_turn" if block["type"] == "text" else "tool_use"
        yield "message_delta", {"delta": {"stop_reason": reason}, "usage": usage}
        yield "message_stop", {}

    def serving(self):
        model = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.end_headers()
                for kind, data in model._events(request):
                    event = f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"
                    self.wfile.write(event.encode())

            def log_message(self, *_):
                """Silent."""

        return servers.serving(Handler)


def _text(content):
    return content if isinstance(content, str) else "".join(one.get("text", "") for one in content)
