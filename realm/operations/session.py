"""The operations that start, stop and describe sessions."""

import itertools
import os
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from realm.kernel.errors import RealmError
from realm.kernel.states import Status
from realm.operations.call import Call
from realm.ports import Model, operation
from realm.protocol import results
from realm.protocol.timestamps import timestamp
from realm.sandbox import status as shape
from realm.settings import selection
from realm.settings.loading import for_workspace
from realm.sync import access
from realm.workspace import work_trees

_MAX_LISTED = 1000


class EventsParams(Model):
    #: The `count` of an earlier reply. With none, the answer is the state now.
    after: Annotated[int, Field(ge=0)] | None


def _described(now: Status) -> results.StateInfo:
    return {
        "state": str(now.state),
        "reason": now.reason,
        "code": now.code and str(now.code),
        "since": timestamp(now.since),
    }


async def _report(call: Call) -> results.SessionStatus:
    workspace, path, folders = call.borrowed, call.client.workspace, call.client.folders
    now = call.activity.machine.status
    if workspace and (stack := workspace.session.stack) and workspace.live:
        driver, runtime, started = stack.plan.driver, stack.plan.runtime, workspace.live.started
        report = shape.unbound(
            path, started.settings, workspace.claim.state_folder, workspace.sync.held_count or 0
        )
        report["previous"] = (
            shape.previous(path, folders, workspace.claim.state_folder)
            if workspace.claim.record.previous
            else None
        )
        report["terminal"] = runtime.terminal if runtime else "terminal" in driver.capabilities
        report["session"], report["read_only"] = stack.session, list(started.rules.own_code)
        report["peer"] = dict(stack.plan.bridge.snapshot()) if stack.plan.bridge else None
        if sandbox := workspace.session.sandbox():
            report["limits"] = dict(sandbox.limits)
            await _add_protection(call, report)
    else:
        report = shape.without_session(path, folders)
    report["unwatched"] = workspace.watcher.trouble if workspace else None
    report["jobs"], report["daemon_pid"] = len(call.activity.jobs.running), os.getpid()
    return {**report, **_described(now)}


async def _add_protection(call: Call, report: results.SessionStatus) -> None:
    workspace = call.workspace
    report["forwards"] = workspace.network.forwards.listed()
    # Settings that have become invalid must not keep the user from seeing what runs.
    with suppress(RealmError):
        policy = await workspace.policy_for(call.client)
        report["untrusted"] = policy.untrusted
        report["allowed"] = [*policy.settings.network.allow, *policy.settings.network.private]
        report["shared"] = report["not_covered"] = list(policy.settings.files.shared)
        await workspace.sync.settle(policy)
    if copy := workspace.sync.copy:
        hidden, mounts = access.hidden_paths(copy), copy.mounts
        report["hidden"], report["hidden_count"] = hidden[:_MAX_LISTED], len(hidden)
        report["protected"] = access.protected_paths(copy)[:_MAX_LISTED]
        report["dependencies"] = sorted(mounts.current.keys() - set(mounts.pinned))[:_MAX_LISTED]
        report["held"] = workspace.sync.held_count or 0
        told = ((path, why) for path, why in copy.waiting.items() if why)
        report["pending"] = dict(itertools.islice(told, _MAX_LISTED))


@operation(mutation=None, audit="none", needs="session")
async def status(call: Call, _: Model) -> results.SessionStatus:
    return await _report(call)


@operation(mutation=None, audit="none", needs="nothing")
async def events(call: Call, params: EventsParams) -> results.Events:
    activity = call.activity
    while params.after == activity.move_count:
        await activity.machine.next_move()
    moves = (
        [activity.machine.status]
        if params.after is None
        else list(activity.moves)[params.after - activity.move_count :]
    )
    return {"events": list(map(_described, moves)), "count": activity.move_count}


async def _start(call: Call, *, retry: bool) -> results.SessionStatus:
    notices = await call.workspace.start(call.client, call.policy, call.progress, retry=retry)
    return {**await _report(call), "notices": notices}


@operation(mutation=None, needs="files")
async def up(call: Call, _: Model) -> results.SessionStatus:
    return await _start(call, retry=False)


@operation(mutation=None, needs="files")
async def retry(call: Call, _: Model) -> results.SessionStatus:
    return await _start(call, retry=True)


@operation(mutation=None, audit="attempted", needs="session")
async def down(call: Call, _: Model) -> results.Stopped:
    reason, stopped = "`realm down` stopped the session", False
    if call.borrowed:
        stopped = not call.borrowed.session.dormant
        await call.borrowed.stop(reason)
    else:
        call.activity.clear_failure(reason)
    work_trees.forget_if_gone(call.client.workspace, call.client.folders)
    return {"sessions_stopped": int(stopped)}


@operation(mutation=None, audit="attempted", needs="session")
async def down_all(call: Call, _: Model) -> results.Stopped:
    workspaces = call.daemon.workspaces
    stopped = workspaces.sessions
    await call.daemon.cleanup.recovered.wait()
    for failure in await workspaces.stop_all("`realm down --all` stopped the session"):
        raise failure
    return {"sessions_stopped": stopped}


@operation(mutation=None, audit="attempted", needs="session")
async def reap(call: Call, _: Model) -> results.Reaping:
    folders, cleanup = call.client.folders, call.daemon.cleanup
    chosen = selection.select(for_workspace(folders, call.client.workspace)).driver
    driver = chosen.make(folders, call.client.env)
    reaped = await cleanup.reap([selection.target_of(chosen.name, driver)])
    await cleanup.expire()
    return {
        "sandboxes_removed": reaped.sandboxes_removed,
        "records_deleted": reaped.records_deleted,
        "failures": [failure.as_dict() for failure in reaped.failures],
    }
