"""The way of every operation: validate, open, gate, audit, checkpoint, act, record, audit."""

import random
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import to_realm_error
from realm.operations import table
from realm.operations.call import Call
from realm.policy.redaction import redacted
from realm.ports import Model, Operation
from realm.settings.problems import describe

_UNSAID = {"streams", "terminal", "tag", "moves", "shell_name"}
_OUTCOMES = ("exit_code", "ending", "job", "size", "sessions_stopped")
_DENIALS = {
    *(errors.POLICY_DENIED, errors.PATH_ESCAPE, errors.CREDENTIAL_PATH_DENIED),
    *(errors.EGRESS_DENIED, errors.SHELL_NOT_ALLOWED, errors.CAPABILITY_MISSING),
    *(errors.LIMIT_EXCEEDED, errors.RESTART_NEEDED),
    *(errors.REALM_UNBOUND, errors.REALM_NOT_ACTIVE, errors.REALM_STOPPING),
}


async def perform(call: Call, name: str, given: object) -> Mapping[str, Any]:
    operation = table.find(name)
    try:
        params = operation.params.model_validate(given)
    except ValidationError as error:
        _, problem, fix = describe(error, operation.params)
        raise RealmError(errors.SCHEMA_INVALID, f"{name}: {problem}", fix) from None
    workspaces, owner = call.daemon.workspaces, None
    if operation.mutation or operation.needs in ("workspace", "files"):
        owner = await workspaces.open(call.client)
    else:
        await workspaces.drop_if_replaced(call.activity)
        if operation.needs == "session":
            owner = await workspaces.if_open(call.client.workspace)
    if not owner:
        return await operation.perform(call, params)
    with owner.lend() as call.borrowed:
        result = await _audited(call, name, operation, params)
    await owner.settled()
    return result


async def _audited(
    call: Call, name: str, operation: Operation[Any], params: Model
) -> Mapping[str, Any]:
    workspace = call.workspace
    mutation = operation.mutation if not operation.gated_if or operation.gated_if(params) else None
    audit, warning = workspace.audit, None
    outcome: dict[str, Any] = {"code": "CANCELLED"}
    news, workspace.claim.notice = workspace.claim.notice, None
    try:
        if mutation or operation.needs == "files":
            call.policy = await workspace.policy_for(call.client)
        if mutation:
            warning = await workspace.admit(call.client, call.policy, mutation, call.progress)
        if operation.audit != "none":
            write = audit.require if operation.audit == "required" else audit.note
            number = f"{random.getrandbits(48):012x}"
            if write(
                "admission", id=number, op=name, params=_summary(call, params, bool(mutation))
            ):
                call.id = number
        if operation.needs == "files" and not mutation:
            await workspace.sync.settle(call.policy, call.progress)
        if mutation and operation.step == "whole":
            async with call.step([name]):
                result = await operation.perform(call, params)
        else:
            result = await operation.perform(call, params)
        outcome = {key: result[key] for key in _OUTCOMES if type(result.get(key)) in (int, str)}
    except EOFError, BrokenPipeError:
        raise
    except Exception as failure:
        refusal = to_realm_error(failure, f"carry out {name}", errors.INTERNAL_ERROR)
        outcome = {"code": str(refusal.code)}
        if refusal.code in _DENIALS and operation.audit != "none":
            audit.deny(refusal, id=call.id, op=name)
        if news:
            call.say(news)
        raise refusal from None
    finally:
        if call.id:
            audit.note("result", id=call.id, op=name, ok="code" not in outcome, **outcome)
    if notices := [news, *call.notices] if news else call.notices:
        result = {**result, "notices": [*notices, *result.get("notices", ())]}
    return {**result, "warning": warning} if warning else result


def _summary(call: Call, params: Model, gated: bool) -> Any:
    fields = {key: value for key, value in vars(params).items() if value and key not in _UNSAID}
    env = fields.get("env") if isinstance(fields.get("env"), dict) else None
    if env:
        fields["env"] = list(env)
    return redacted(fields, call.private_values(env) if gated else ())
