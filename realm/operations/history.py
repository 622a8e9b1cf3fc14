"""The operations that add to a workspace's history, or show it. None needs a session."""

import itertools
from collections.abc import Callable
from typing import Annotated

import trio
from pydantic import Field

from realm.history import codes, git_patch, git_words, patch, renames, spans
from realm.history.entries import FILE, LINK, is_gits
from realm.history.objects import Reader
from realm.history.recorder import Recorder
from realm.history.restore_plan import is_chosen
from realm.history.store import Cause, CheckpointStore
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.operations.call import Call
from realm.operations.parameters import PathsParams
from realm.ports import Model, operation
from realm.protocol import results
from realm.protocol.defaults import LOG_LIMIT, MAX_LOG_LIMIT
from realm.text import abbreviate
from realm.workspace.watcher import Hints, mapped_for_writing

_MAX_PLAN_PATHS = 100_000


class CheckpointParams(Model):
    label: str | None = None
    #: Take the label off each checkpoint that has it, and make none.
    remove: bool = False


class SealParams(Model):
    token: str
    label: str | None = None


class LogParams(PathsParams):
    limit: Annotated[int, Field(ge=1, le=MAX_LOG_LIMIT)] = LOG_LIMIT
    #: A range, such as "3..9".
    span: str | None = None


class PatchParams(PathsParams):
    #: An id, a label, or a range of those.
    id: int | str | None = None


class DiffParams(PatchParams):
    renames: bool = False
    #: Where to go on in a long list. With it, the list ends before any patch would be left out.
    offset: Annotated[int, Field(ge=0)] | None = None


async def use_history[R: results.Reply](
    call: Call, work: Callable[[Recorder], R], *, captures: bool = True
) -> R:
    workspace, settings = call.workspace, call.policy.settings.history
    if not settings.enabled:
        fix = "remove enabled = false under [history]"
        raise RealmError(errors.POLICY_DENIED, "history is switched off for this workspace", fix)
    if workspace.jobs.running and (copy := workspace.sync.copy):
        mapped = await trio.to_thread.run_sync(lambda: set(mapped_for_writing(workspace.path)))
        copy.in_copy.give(Hints(written=mapped))
        await workspace.sync.before(call.policy, call.progress)

    def saving(recorder: Recorder) -> R:
        result = work(recorder)
        workspace.sync.secrets.save()
        return result

    result = await workspace.history.use(settings, saving, call.progress, captures=captures)
    result["notices"] = workspace.sync.take_notices()
    return result


def _asked_for(label: str | None) -> Cause:
    if label is not None and (not label.strip() or label.isdigit() or len(label) > 500):
        reason = "a label is 1 to 500 characters, and not only digits, which would pass for an id"
        raise RealmError(errors.SCHEMA_INVALID, reason, "choose another")
    return Cause(label=label, asked_for=True)


def _remove_label(store: CheckpointStore, label: str | None) -> results.Checkpoint:
    if not (found := [one for one in store.checkpoints() if label and one["label"] == label]):
        reason, fix = f"no checkpoint has the label {label or ''!r}", "`realm log` shows them"
        raise RealmError(codes.CHECKPOINT_NOT_FOUND, reason, fix)
    for one in found:
        store.amend(one["id"], label=None)
    return store.find(found[0]["id"])


@operation(mutation=None)
async def checkpoint(call: Call, params: CheckpointParams) -> results.Checkpoint:
    call.policy = await call.workspace.policy_for(call.client)
    await call.workspace.sync.send_unsent(call.policy, call.progress)

    def work(recorder: Recorder) -> results.Checkpoint:
        if params.remove:
            return _remove_label(recorder.store, params.label)
        recorder.capture(_asked_for(params.label))
        return next(recorder.store.checkpoints())

    return await use_history(call, work)


@operation(mutation=None, needs="files")
async def capture_plan(call: Call, params: PathsParams) -> results.PlannedCapture:
    only = params.within(call.workspace.path)

    def work(recorder: Recorder) -> results.PlannedCapture:
        token, plan = recorder.plan(only)
        read = [path for path, seen in plan.paths.items() if seen and seen.kind in (FILE, LINK)]
        if len(read) > _MAX_PLAN_PATHS:
            reason = f"a plan lists at most {_MAX_PLAN_PATHS:,} files"
            raise RealmError(errors.LIMIT_EXCEEDED, reason, "plan and seal a few folders at a time")
        return {"token": token, "paths": read, "full": plan.full}

    return await use_history(call, work)


@operation(mutation=None, needs="files")
async def seal(call: Call, params: SealParams) -> results.Checkpoint:
    def work(recorder: Recorder) -> results.Checkpoint:
        recorder.seal(params.token, _asked_for(params.label))
        return next(recorder.store.checkpoints())

    return await use_history(call, work)


@operation(mutation=None, needs="files")
async def log(call: Call, params: LogParams) -> results.CheckpointList:
    only = params.within(call.workspace.path)

    def work(recorder: Recorder) -> results.CheckpointList:
        recorder.finish_filling()
        store = recorder.store
        store.require_known(only)
        found = store.that_changed(only)
        if params.span:
            span = spans.find(recorder, params.span, only)
            within = store.that_changed(only, span.first - 1)
            found = (one for one in within if one["id"] <= span.last["id"])
        listed = list(itertools.islice(found, params.limit))
        for one in listed:
            changes = store.changes(one["id"]) if one["counts"]["git"] else {}
            one["git"] = git_words.describe(recorder, changes, one["id"])
        left_out = (one for one in store.left_out().items() if is_chosen(one[0], only))
        return {"checkpoints": listed, "left_out": dict(itertools.islice(left_out, 1000))}

    return await use_history(call, work, captures=False)


@operation(mutation=None, needs="files")
async def diff(call: Call, params: DiffParams) -> results.Diff:
    only, is_secret = params.within(call.workspace.path), call.workspace.sync.secrets.is_unshown

    def work(recorder: Recorder) -> results.Diff:
        span, objects = spans.find(recorder, params.id, only), Reader(recorder.store.db)
        changes, tick = span.changes(recorder.store, only), recorder.advance
        files = {path: one for path, one in changes.items() if not is_gits(path)}
        renamed = renames.find(objects, files, tick) if params.renames else {}
        shown = patch.with_patches(
            objects, changes, tick, is_secret, renamed=renamed, offset=params.offset
        )
        in_git = git_words.describe(recorder, changes, span.last["id"])
        return {**shown, "checkpoint": span.last, "since": span.since, "git": in_git}

    return await use_history(call, work, captures=False)


@operation(mutation=None, needs="files")
async def write_patch(call: Call, params: PatchParams) -> results.Reply:
    """To the file that came with the request, since a reply has a limit on its size."""
    only, is_secret = params.within(call.workspace.path), call.workspace.sync.secrets.is_unshown

    def work(recorder: Recorder) -> results.Reply:
        changes = spans.find(recorder, params.id, only).changes(recorder.store, only)
        if missing := git_patch.write(recorder, changes, is_secret, file):
            recorder.notices.append(f"not covered, so not in the patch: {abbreviate(missing)}")
        file.flush()
        return {}

    with open(call.take_fds(1)[0], "wb") as file:
        return await use_history(call, work, captures=False)
