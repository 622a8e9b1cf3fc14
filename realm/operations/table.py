"""The one table of operations that every interface calls. Each is named as its handler is."""

from dataclasses import replace
from functools import cache
from typing import Any

from realm.kernel import plugins
from realm.operations import (
    collecting,
    commands,
    explaining,
    files,
    grants,
    held,
    history,
    jobs,
    outside_tools,
    restoring,
    session,
    workspaces,
)
from realm.operations.call import PluginCall
from realm.ports import Operation

_GROUPS = (
    *(collecting, commands, explaining, files, grants, held, history),
    *(jobs, outside_tools, restoring, session, workspaces),
)
BUILT_IN: dict[str, Operation[Any]] = {
    name: value
    for group in _GROUPS
    for name, value in vars(group).items()
    if isinstance(value, Operation)
}


def find(name: str) -> Operation[Any]:
    return BUILT_IN.get(name) or _from_a_plugin(name)


@cache
def _from_a_plugin(name: str) -> Operation[Any]:
    declared = plugins.OPERATIONS.load(name)

    async def perform(call: Any, params: Any) -> Any:
        return await declared.perform(PluginCall(call), params)

    # A plugin has no way to open a step itself.
    return replace(declared, perform=perform, step="none" if declared.step == "none" else "whole")
