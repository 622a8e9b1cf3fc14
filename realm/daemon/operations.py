"""The one table of operations that every interface calls, and the way through it."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from pydantic import ValidationError

from realm.daemon import commands, history, job_control, lifecycle
from realm.daemon.call import Call
from realm.kernel import errors, plugins
from realm.kernel.errors import RealmError
from realm.kernel.gate import Mutation
from realm.policy.settings import describe
from realm.ports import Model, Operation


class Row(NamedTuple):
    params: type[Model]
    perform: Callable[[Call, Any], Awaitable[dict[str, Any]]]
    mutation: Mutation | None = None


TABLE = {
    "run": Row(commands.Run, commands.run, "command"),
    "detach": Row(commands.Detach, commands.detach, "command"),
    "ps": Row(job_control.Ps, job_control.ps),
    "logs": Row(job_control.Logs, job_control.logs),
    "kill": Row(job_control.Kill, job_control.kill),
    "signal": Row(job_control.Signal, job_control.signal),
    "resize": Row(job_control.Resize, job_control.resize),
    "status": Row(Model, lifecycle.status),
    "up": Row(Model, lifecycle.up),
    "retry": Row(Model, lifecycle.retry),
    "down": Row(Model, lifecycle.down),
    "down_all": Row(Model, lifecycle.down_all),
    "reap": Row(Model, lifecycle.reap),
    "checkpoint": Row(history.Checkpoint, history.checkpoint),
    "capture_plan": Row(history.Paths, history.capture_plan),
    "seal": Row(history.Seal, history.seal),
    "log": Row(history.Log, history.log),
    "diff": Row(history.Diff, history.diff),
    "undo": Row(history.Undo, history.undo),
    "restore": Row(history.Restore, history.restore),
    "gc": Row(history.Gc, history.gc),
}


async def perform(call: Call, name: str, given: object) -> dict[str, Any]:
    """Validate, gate, checkpoint, act."""
    row: Row | Operation[Any] = TABLE.get(name) or plugins.OPERATIONS.load(name)
    try:
        params = row.params.model_validate(given)
    except ValidationError as error:
        _, problem, fix = describe(error, row.params)
        raise RealmError(errors.SCHEMA_INVALID, f"{name}: {problem}", fix) from None
    warning = None
    if row.mutation:
        call.profile, warning = await call.place.admit(call.caller, row.mutation, call.progress)
    if isinstance(row, Operation) and row.mutation:
        # A plugin's operation is one step. Realm's own commands can outlive their call.
        timeline, settings = call.place.timeline, call.profile.settings.history
        author = await timeline.begin(settings, [name], call.progress)
        try:
            result = await row.perform(call, params)
        finally:
            await timeline.record(settings, author, last=True)
    else:
        result = await row.perform(call, params)
    return result | {"warning": warning} if warning else result
