"""The operations on held changes. They are the user's: MCP offers none of them."""

import time
from pathlib import Path

from realm.audit import reader
from realm.history import summary
from realm.history.recorder import Recorder
from realm.kernel import errors
from realm.operations.call import Call
from realm.operations.parameters import PathsParams
from realm.ports import operation
from realm.protocol import results
from realm.protocol.defaults import WHY_LIMIT
from realm.protocol.timestamps import timestamp
from realm.sync import held
from realm.sync.review import Review

_MAX_HOSTS = 1000
_AGENTS_OPERATIONS = {*"run detach read write edit ls undo may_run may_read may_write".split()}


class SettleParams(PathsParams):
    #: The fingerprint of a review.
    expect: str | None = None


class ReviewParams(PathsParams):
    #: Whether to sum up the sandbox's work too, since the user last looked or since a checkpoint.
    summary: bool = False
    since: int | str | None = None
    #: Whether the user is looking, so that the next summary starts from here.
    seen: bool = False


@operation(mutation=None, needs="files")
async def review(call: Call, params: ReviewParams) -> results.Review:
    only, sync = params.within(call.workspace.path), call.workspace.sync

    def work(recorder: Recorder) -> results.Review:
        found, now = Review(recorder, only).show(sync.secrets.hidden.__contains__), time.time()
        if params.summary or params.since is not None:
            found["summary"] = _summary(recorder, call.workspace.audit.folder, params.since)
        if params.seen:
            summary.mark_as_seen(recorder.store, now)
        return found

    found = await sync.use_history(call.policy, work)
    if params.seen:
        call.workspace.network.forget_audited()
    return {**found, "notices": sync.take_notices()}


def _summary(recorder: Recorder, audit: Path, since: int | str | None) -> results.Summary:
    checkpoint, at = summary.start(recorder.store, since)
    found = summary.of_steps(recorder, checkpoint, at, is_asked=since is not None)
    start = timestamp(at)
    reached = reader.since(audit, start, "connection")
    found["hosts"] = sorted({record["host"] for record in reached})[:_MAX_HOSTS]
    found["refusals"] = reader.denials(audit, WHY_LIMIT, start, _is_the_sandboxes)
    return found


def _is_the_sandboxes(denial: reader.Record) -> bool:
    return denial["code"] != errors.CHANGE_HELD and denial.get("op", "run") in _AGENTS_OPERATIONS


async def _settle(call: Call, params: SettleParams, *, accepting: bool) -> results.Settled:
    only, sync = params.within(call.workspace.path), call.workspace.sync

    def work(recorder: Recorder) -> results.Settled:
        chosen = Review(recorder, only)
        chosen.require_as_shown(params.expect)
        shown = chosen.show(lambda path: True)
        made, failed = chosen.accept() if accepting else (None, {})
        if not accepting:
            chosen.reject()
        sync.held_count = held.count(recorder.store)
        if sync.copy:
            sync.copy.release_settled(recorder)
        return {**shown, "id": made, "failed": failed}

    done = await sync.use_history(call.policy, work)
    await sync.settle(call.policy, call.progress)
    return done


@operation(mutation=None, needs="files")
async def accept(call: Call, params: SettleParams) -> results.Settled:
    return await _settle(call, params, accepting=True)


@operation(mutation=None, needs="files")
async def reject(call: Call, params: SettleParams) -> results.Settled:
    return await _settle(call, params, accepting=False)
