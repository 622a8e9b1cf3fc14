"""Scripted stand-ins for models' APIs. Each makes the tool calls that it is given, in order."""

import http.server
import json

import servers


class Model:
    def __init__(self):
        self.script = []
        #: Whether each call failed and what came back, and the tools that were on offer.
        self.results = []
        self.tools = []
        #: Every request, as it came.
        self.heard = ""

    def play(self, *calls):
        """Each call is a tool's name and its input, or a function to run in between."""
        self.script, self.results = list(calls), []

    def _next_call(self, request):
        # A host also asks for titles and the like.
        if not request.get("tools"):
            return None
        self.tools, self.results = self._read(request)
        while self.script and callable(self.script[0]):
            self.script.pop(0)()
        return self.script.pop(0) if self.script else None

    def serving(self):
        model = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"])).decode()
                model.heard += body
                call = model._next_call(json.loads(body))
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.end_headers()
                for kind, data in model._events(call, len(model.results)):
                    name, typed = (f"event: {kind}\n", {"type": kind}) if kind else ("", {})
                    self.wfile.write(f"{name}data: {json.dumps(typed | data)}\n\n".encode())

            def log_message(self, *_):
                """Silent."""

        return servers.serving(Handler)


class Anthropic(Model):
    """For Claude Code and opencode."""

    def _read(self, request):
        contents = (one["content"] for one in request["messages"])
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        results = [
            (bool(block.get("is_error")), _text(block["content"]))
            for block in blocks
            if block["type"] == "tool_result"
        ]
        return [tool["name"] for tool in request["tools"]], results

    def _events(self, call, number):
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant"}
        yield "message_start", {"message": message | {"model": "m", "content": [], "usage": usage}}
        if call:
            start = {"type": "tool_use", "id": f"toolu_{number}", "name": call[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
        else:
            start, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
        yield "content_block_start", {"index": 0, "content_block": start}
        yield "content_block_delta", {"index": 0, "delta": delta}
        yield "content_block_stop", {"index": 0}
        reason = "tool_use" if call else "end_turn"
        yield "message_delta", {"delta": {"stop_reason": reason}, "usage": usage}
        yield "message_stop", {}


class OpenAi(Model):
    """For Codex. A tool in a namespace is `NAMESPACE.TOOL`, and no result is marked as failed."""

    def _read(self, request):
        tools = [tool.get("name") for tool in request["tools"]]
        outputs = [one for one in request["input"] if one.get("type") == "function_call_output"]
        return tools, [(False, _text(one["output"])) for one in outputs]

    def _events(self, call, number):
        if call:
            namespace, _, name = call[0].rpartition(".")
            item = {"type": "function_call", "call_id": f"call_{number}", "name": name}
            item |= {"arguments": json.dumps(call[1]), "namespace": namespace or None}
        else:
            content = [{"type": "output_text", "text": "done"}]
            item = {"type": "message", "role": "assistant", "content": content}
        response = {"response": {"id": f"response_{number}"}}
        yield "response.created", response
        yield "response.output_item.done", {"item": item}
        yield "response.completed", response


class Google(Model):
    """For Gemini CLI."""

    def _read(self, request):
        tools = [one["name"] for kind in request["tools"] for one in kind["functionDeclarations"]]
        parts = [part for content in request["contents"] for part in content["parts"]]
        answers = [
            one["functionResponse"]["response"] for one in parts if "functionResponse" in one
        ]
        return tools, [("error" in one, one.get("error") or one["output"]) for one in answers]

    def _events(self, call, number):
        part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "done"}
        content = {"role": "model", "parts": [part]}
        yield None, {"candidates": [{"content": content, "finishReason": "STOP"}]}


def _text(content):
    return content if isinstance(content, str) else "".join(one.get("text", "") for one in content)
