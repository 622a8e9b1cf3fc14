"""The daemon's operations on an Anda server, limited to the names that the settings allow."""

import json
import os
from typing import Any

from realm.kernel import errors
from realm.ports import Call, Model, Operation, RealmError
from realm_anda import credentials
from realm_anda.bridge import AndaBridge
from realm_anda.refusals import refusal
from realm_anda.server import mismatch


class ToolCall(Model):
    tool: str
    args: Any = None


class Question(Model):
    agent: str
    prompt: str


def _bridge(call: Call) -> AndaBridge:
    if not isinstance(call.bridge, AndaBridge):
        raise RealmError(
            errors.SCHEMA_INVALID,
            "this workspace's session has no Anda bridge",
            'set bridge = "anda", and url under [drivers.anda]',
        )
    return call.bridge


def _require_allowed(name: str, allowed: list[str], key: str) -> None:
    if name not in allowed:
        raise RealmError(
            errors.POLICY_DENIED,
            f"{name!r} is not among the {key} that the settings allow",
            f"add it to {key} under [drivers.anda], then run `realm down`",
        )


def _plain(value: object) -> Any:
    """Anda's outputs are JSON values, though CBOR could carry more."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except TypeError, ValueError:
        raise mismatch("output is not a JSON value") from None


async def _tools(call: Call, _: Model) -> dict[str, Any]:
    bridge = _bridge(call)
    card, settings = await bridge.server.card(), bridge.settings
    kinds = {"tools": (card.tools, settings.tools), "agents": (card.agents, settings.agents)}
    return {
        kind: [
            one.definition.model_dump() | {"allowed": one.definition.name in allowed}
            for one in offered
        ]
        for kind, (offered, allowed) in kinds.items()
    }


async def _call(call: Call, params: ToolCall) -> dict[str, Any]:
    bridge = _bridge(call)
    _require_allowed(params.tool, bridge.settings.tools, "tools")
    try:
        json.dumps(params.args, allow_nan=False, ensure_ascii=False).encode()
    except TypeError, ValueError:
        fix = "use only what JSON can hold"
        raise RealmError(errors.SCHEMA_INVALID, "args is not a JSON value", fix) from None
    sent = credentials.read(bridge.settings)
    reply = await bridge.server.call("tool_call", {"name": params.tool, "args": params.args}, sent)
    if "output" not in reply:
        raise mismatch("output is missing")
    if reply.get("is_error"):
        raise refusal(reply["output"], sent)
    return {"output": _plain(reply["output"])}


async def _ask(call: Call, params: Question) -> dict[str, Any]:
    bridge = _bridge(call)
    _require_allowed(params.agent, bridge.settings.agents, "agents")
    sent = credentials.read(bridge.settings)
    question = {"name": params.agent, "prompt": os.fsencode(params.prompt).decode(errors="replace")}
    reply = await bridge.server.call("agent_run", question, sent)
    if reply.get("failed_reason"):
        raise refusal(reply["failed_reason"], sent)
    if not isinstance(reply.get("content"), str):
        raise mismatch("content is missing or has the wrong form")
    return {"content": reply["content"]}


tools = Operation(
    Model,
    _tools,
    description="List the tools and agents of the Anda engine, and which are allowed.",
    step="none",
    read_only=True,
)
call = Operation(
    ToolCall, _call, description="Call an allowed tool of the Anda engine with JSON arguments."
)
ask = Operation(Question, _ask, description="Give a prompt to an allowed agent of the Anda engine.")
