"""The entry-point group of each port."""

from collections.abc import Callable
from typing import Any, cast

from realm import ports
from realm.kernel.registry import Group

SANDBOXES: Group[type[ports.SandboxDriver]] = Group(
    "realm.sandboxes", "sandbox driver", ports.SandboxDriver
)
RUNTIMES: Group[type[ports.Runtime]] = Group("realm.runtimes", "runtime", ports.Runtime)
BRIDGES: Group[type[ports.Bridge]] = Group("realm.bridges", "bridge", ports.Bridge)
CHECKS: Group[ports.Check] = Group(
    "realm.checks", "doctor check", cast(type, Callable), instances=True
)
OPERATIONS: Group[ports.Operation[Any]] = Group(
    "realm.operations", "operation", ports.Operation, instances=True
)
TOOLS: Group[ports.Tool] = Group("realm.tools", "tool", ports.Tool, instances=True)
