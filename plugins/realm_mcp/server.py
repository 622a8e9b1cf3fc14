"""Serves the tools over stdio. Nothing here waits for the sandbox until a tool is called."""

import itertools
import json
import re
from collections.abc import Mapping
from typing import Any

import mcp.types as types
import trio
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import ValidationError

from realm import AsyncBox, RealmError, __version__
from realm.client import inventory
from realm.client.connection import Caller
from realm.kernel.errors import SCHEMA_INVALID, from_os_error
from realm_mcp.pipes import standard_streams
from realm_mcp.tools import INSTRUCTIONS, TOOLS, Tool, of_operation

_PROGRESS_SECONDS = 2


class Tools:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._box = AsyncBox(caller)

    async def _all(self) -> dict[str, Tool]:
        try:
            added = await trio.to_thread.run_sync(inventory.operations, self._caller)
        except RealmError:
            # Bad settings, which every call reports.
            added = {}
        named = {
            re.sub(r"[^\w-]", "_", name): of_operation(name, one) for name, one in added.items()
        }
        return TOOLS | {name: tool for name, tool in named.items() if name not in TOOLS}

    async def list(self, _context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[_described(*one) for one in (await self._all()).items()]
        )

    async def call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if not (tool := TOOLS.get(params.name) or (await self._all()).get(params.name)):
            raise MCPError(types.INVALID_PARAMS, f"there is no tool {params.name!r}")
        async with trio.open_nursery() as tasks:
            tasks.start_soon(_report_progress, context)
            result = await self._perform(tool, params.arguments or {})
            tasks.cancel_scope.cancel()
        return result

    async def _perform(self, tool: Tool, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            return _result(await tool.perform(self._box, _arguments(tool, arguments)))
        except (RealmError, OSError) as error:
            coded = from_os_error(error, "call the tool") if isinstance(error, OSError) else error
            return _result({"error": coded.as_dict()}, failed=True)


async def _report_progress(context: ServerRequestContext[Any]) -> None:
    """Hosts give up on a call that stays silent, some after a minute."""
    for number in itertools.count(1):
        await trio.sleep(_PROGRESS_SECONDS)
        seconds = number * _PROGRESS_SECONDS
        await context.session.report_progress(seconds, message=f"running for {seconds} s")


def _arguments(tool: Tool, given: dict[str, Any]) -> Any:
    try:
        return tool.arguments.model_validate(given)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        reason = f"{'.'.join(map(str, first['loc'])) or 'arguments'}: {first['msg']}"
        raise RealmError(SCHEMA_INVALID, reason, "see the tool's input schema") from None


def _described(name: str, tool: Tool) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=tool.effect == "reads",
        destructive_hint=tool.effect == "destroys",
        open_world_hint=tool.open_world,
    )
    schema = tool.arguments.model_json_schema()
    return types.Tool(
        name=name, description=tool.description, input_schema=schema, annotations=hints
    )


def _result(data: Mapping[str, Any], *, failed: bool = False) -> types.CallToolResult:
    text = json.dumps(data, ensure_ascii=False, default=_as_text)
    # A file name that is not UTF-8 has no form in the protocol.
    text = text.encode(errors="replace").decode()
    content = types.TextContent(type="text", text=text)
    return types.CallToolResult(
        content=[content], structured_content=json.loads(text), is_error=failed
    )


def _as_text(value: bytes) -> str:
    return value.decode(errors="replace")


async def serve(caller: Caller) -> None:
    tools = Tools(caller)
    server: Server[Any] = Server(
        "realm",
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=tools.list,
        on_call_tool=tools.call,
    )
    async with stdio_server(*standard_streams()) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
