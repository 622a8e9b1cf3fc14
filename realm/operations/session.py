"""The operations that start, stop and describe sessions."""

import os
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field

from realm.kernel.errors import RealmError
from realm.kernel.states import Status
from realm.operations.call import Call
from realm.ports import Model
from realm.protocol.timestamps import timestamp
from realm.sandbox import status as shape
from realm.settings import selection
from realm.settings.loading import for_workspace
from realm.workspace import work_trees

_MAX_LISTED = 1000


async def status(call: Call, _: Model) -> dict[str, Any]:
    place = call.place
    now, stack, started = place.session.machine.status, place.session.stack, place.started
    if stack and started:
        driver, runtime = stack.plan.driver, stack.plan.runtime
        report = shape.unbound(place.path, started.settings, call.client.folders) | {
            "terminal": runtime.terminal if runtime else "terminal" in driver.capabilities,
            "session": stack.session,
            "read_only": list(started.spec.protected),
            "peer": dict(call.bridge.snapshot()) if call.bridge else None,
        }
        if sandbox := place.sandbox():
            report |= await _protection(call) | {"limits": dict(sandbox.limits)}
    else:
        report = shape.without_session(place.path, call.client.folders)
    return report | _described(now) | {"jobs": len(place.jobs.running), "daemon_pid": os.getpid()}


def _described(now: Status) -> dict[str, Any]:
    return {
        "state": str(now.state),
        "reason": now.reason,
        "code": now.code and str(now.code),
        "since": timestamp(now.since),
    }


class Events(Model):
    #: The `count` of an earlier reply. With none, the answer is the state now.
    after: Annotated[int, Field(ge=0)] | None


async def events(call: Call, params: Events) -> dict[str, Any]:
    place, machine = call.place, call.place.session.machine
    while params.after == place.move_count:
        await machine.next_move()
    moves = (
        [machine.status]
        if params.after is None
        else list(place.moves)[params.after - place.move_count :]
    )
    return {"events": list(map(_described, moves)), "count": place.move_count}


async def _protection(call: Call) -> dict[str, Any]:
    report: dict[str, Any] = {"forwards": call.place.uplink.forwards.listed()}
    # Settings that have become invalid must not keep the user from seeing what runs.
    with suppress(RealmError):
        current = await call.place.policy(call.client)
        network = current.settings.network
        report |= {"untrusted": current.untrusted, "allowed": [*network.allow, *network.private]}
        await call.place.guard(current)
    keeper = call.place.warden.keeper
    if not keeper or not keeper.rules.enforced:
        return report
    lists = {"hidden": list(keeper.hiding.hidden), "protected": keeper.protected}
    shown = {
        key: list(map(keeper.rules.relative, paths[:_MAX_LISTED])) for key, paths in lists.items()
    }
    return report | shown | {"hidden_count": len(lists["hidden"])}


async def _start(call: Call, params: Model, *, retry: bool) -> dict[str, Any]:
    notices = await call.place.start(call.client, call.progress, retry=retry)
    return await status(call, params) | {"notices": notices}


async def up(call: Call, params: Model) -> dict[str, Any]:
    return await _start(call, params, retry=False)


async def retry(call: Call, params: Model) -> dict[str, Any]:
    return await _start(call, params, retry=True)


async def down(call: Call, _: Model) -> dict[str, Any]:
    stopped = not call.place.session.dormant
    await call.place.stop("`realm down` stopped the session")
    work_trees.forget_if_gone(call.place.path, call.client.folders)
    return {"sessions_stopped": int(stopped)}


async def down_all(call: Call, _: Model) -> dict[str, Any]:
    stopped = call.daemon.sessions
    await call.daemon.recovered.wait()
    for failure in await call.daemon.stop_all("`realm down --all` stopped the session"):
        raise failure
    return {"sessions_stopped": stopped}


async def reap(call: Call, _: Model) -> dict[str, Any]:
    folders = call.client.folders
    chosen = selection.select(for_workspace(folders, call.place.path)).driver
    driver = chosen.make(folders, call.client.env)
    reaped = await call.daemon.reap([selection.target_of(chosen.name, driver)])
    return {
        "sandboxes_removed": reaped.sandboxes_removed,
        "records_deleted": reaped.records_deleted,
        "failures": [failure.as_dict() for failure in reaped.failures],
    }
