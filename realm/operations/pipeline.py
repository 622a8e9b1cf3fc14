"""The one table of operations that every interface calls, and the way through it."""

import random
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from pydantic import ValidationError

from realm.audit.redaction import redacted
from realm.kernel import errors, plugins
from realm.kernel.errors import RealmError
from realm.kernel.failures import to_realm_error
from realm.kernel.gate import Mutation
from realm.operations import commands, files, grants, history, jobs, outside_tools, session
from realm.operations.call import Call
from realm.operations.parameters import Paths, Place
from realm.ports import Model, Operation
from realm.settings.problems import describe
from realm.workspace import location


class Row(NamedTuple):
    params: type[Model]
    perform: Callable[[Call, Any], Awaitable[dict[str, Any]]]
    mutation: Mutation | None = None


TABLE = {
    "run": Row(commands.Run, commands.run, "command"),
    "detach": Row(commands.Detach, commands.detach, "command"),
    "ps": Row(jobs.Ps, jobs.ps),
    "logs": Row(jobs.Logs, jobs.logs),
    "kill": Row(jobs.Kill, jobs.kill),
    "signal": Row(jobs.Signal, jobs.signal),
    "resize": Row(jobs.Resize, jobs.resize),
    "status": Row(Model, session.status),
    "events": Row(session.Events, session.events),
    "up": Row(Model, session.up),
    "retry": Row(Model, session.retry),
    "down": Row(Model, session.down),
    "down_all": Row(Model, session.down_all),
    "reap": Row(Model, session.reap),
    "checkpoint": Row(history.Checkpoint, history.checkpoint),
    "capture_plan": Row(Paths, history.capture_plan),
    "seal": Row(history.Seal, history.seal),
    "log": Row(history.Log, history.log),
    "diff": Row(history.Diff, history.diff),
    "undo": Row(history.Undo, history.undo),
    "restore": Row(history.Restore, history.restore),
    "gc": Row(history.Gc, history.gc),
    "read": Row(files.Read, files.read),
    "ls": Row(files.Ls, files.ls),
    "write": Row(files.Write, files.write, "write"),
    "edit": Row(files.Edit, files.edit, "write"),
    "may_run": Row(Model, outside_tools.may_run, "command"),
    "may_read": Row(Place, outside_tools.may_read),
    "may_write": Row(outside_tools.MayWrite, outside_tools.may_write, "write"),
    "wrote": Row(outside_tools.Wrote, outside_tools.wrote),
    "init": Row(Model, grants.init),
    "trust": Row(grants.Trust, grants.trust),
    "allow": Row(grants.Allow, grants.allow),
    "forward": Row(grants.Forward, grants.forward),
    "expose": Row(grants.Expose, grants.expose),
}

# These are polled, and change nothing, so they stay out of the audit log.
_LOOKS = {"status", "events", "ps", "logs", "resize"}
# With the disk full, these are how the user stops what fills it.
_NEVER_REFUSED = {"down", "down_all", "kill", "signal", "reap", "gc"}
_UNSAID = {"streams", "terminal", "tag", "moves", "shell_name"}
_OUTCOMES = ("exit_code", "ending", "job", "size", "sessions_stopped")
_DENIALS = {
    *(
        errors.POLICY_DENIED,
        errors.PATH_ESCAPE,
        errors.CREDENTIAL_PATH_DENIED,
        errors.EGRESS_DENIED,
    ),
    *(errors.SHELL_NOT_ALLOWED, errors.CAPABILITY_MISSING, errors.LIMIT_EXCEEDED),
    *(errors.REALM_UNBOUND, errors.REALM_NOT_ACTIVE, errors.REALM_STOPPING, errors.RESTART_NEEDED),
}


async def perform(call: Call, name: str, given: object) -> dict[str, Any]:
    """Validate, gate, audit, checkpoint, act, audit."""
    row: Row | Operation[Any] = TABLE.get(name) or plugins.OPERATIONS.load(name)
    try:
        params = row.params.model_validate(given)
    except ValidationError as error:
        _, problem, fix = describe(error, row.params)
        raise RealmError(errors.SCHEMA_INVALID, f"{name}: {problem}", fix) from None
    if name in _LOOKS:
        return await row.perform(call, params)
    audit, warning = call.place.audit, None
    outcome: dict[str, Any] = {"code": "CANCELLED"}
    try:
        if row.mutation:
            call.profile, warning = await call.place.admit(call.client, row.mutation, call.progress)
        elif name not in _NEVER_REFUSED and not audit.is_open:
            location.check(call.place.path, call.client.folders)
        write = audit.note if name in _NEVER_REFUSED else audit.require
        number = f"{random.getrandbits(48):012x}"
        if write("admission", id=number, op=name, params=_summary(call, params, row)):
            call.id = number
        result = await _act(call, name, row, params)
        outcome = {key: result[key] for key in _OUTCOMES if type(result.get(key)) in (int, str)}
    except (EOFError, BrokenPipeError):
        raise
    except Exception as failure:
        refusal = to_realm_error(failure, f"carry out {name}", errors.INTERNAL_ERROR)
        outcome = {"code": str(refusal.code)}
        if refusal.code in _DENIALS:
            audit.deny(refusal, id=call.id, op=name)
        raise refusal from None
    finally:
        if call.id:
            audit.note("result", id=call.id, op=name, ok="code" not in outcome, **outcome)
    return result | {"warning": warning} if warning else result


def _summary(call: Call, params: Model, row: Row | Operation[Any]) -> Any:
    fields = {key: value for key, value in vars(params).items() if value and key not in _UNSAID}
    env = fields.get("env") if isinstance(fields.get("env"), dict) else None
    if env:
        fields["env"] = list(env)
    return redacted(fields, call.private_values(env) if row.mutation else ())


async def _act(call: Call, name: str, row: Row | Operation[Any], params: Model) -> dict[str, Any]:
    if isinstance(row, Row) or not row.mutation:
        return await row.perform(call, params)
    # A plugin's operation is one step. Realm's own commands can outlive their call.
    author = await call.place.begin(call.profile, [name], call.progress)
    try:
        result = await row.perform(call, params)
    finally:
        notices = await call.place.finish(call.profile, author)
    return result | {"notices": notices} if notices else result
