"""The operations on a workspace's history. None needs a session."""

import itertools
import time
from collections.abc import Callable, Iterable
from typing import Annotated, TypeVar

import trio
from pydantic import Field

from realm.history import codes, database, patch, retention
from realm.history.entries import FILE, LINK
from realm.history.objects import Reader
from realm.history.recorder import Recorder
from realm.history.restore_plan import is_chosen
from realm.history.restorer import Restorer
from realm.history.store import Cause
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.operations.call import Call
from realm.operations.parameters import PathsParams
from realm.ports import Model, operation
from realm.protocol import results
from realm.protocol.defaults import LOG_LIMIT, MAX_LOG_LIMIT
from realm.sync import access, eviction
from realm.text import abbreviate
from realm.workspace.watcher import Hints, mapped_for_writing

R = TypeVar("R", bound=results.Reply)
_MAX_PLAN_PATHS = 100_000


class CheckpointParams(Model):
    label: str | None = None


class SealParams(CheckpointParams):
    token: str


class LogParams(Model):
    limit: Annotated[int, Field(ge=1, le=MAX_LOG_LIMIT)] = LOG_LIMIT


class DiffParams(PathsParams):
    id: int | str | None = None


class RestoringParams(PathsParams):
    dry_run: bool = False
    #: The fingerprint of a dry run: do exactly that, or nothing.
    expect: str | None = None


class UndoParams(RestoringParams):
    step: int | None = None
    #: For an agent, which must not take back the user's work or get round a protection.
    careful: bool = False


class RestoreParams(RestoringParams):
    id: int | str


class GcParams(Model):
    dry_run: bool = False


async def _use(call: Call, work: Callable[[Recorder], R], *, captures: bool = True) -> R:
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


@operation(mutation=None, needs="files")
async def checkpoint(call: Call, params: CheckpointParams) -> results.Checkpoint:
    def work(recorder: Recorder) -> results.Checkpoint:
        recorder.capture(_asked_for(params.label))
        return next(recorder.store.checkpoints())

    return await _use(call, work)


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

    return await _use(call, work)


@operation(mutation=None, needs="files")
async def seal(call: Call, params: SealParams) -> results.Checkpoint:
    def work(recorder: Recorder) -> results.Checkpoint:
        recorder.seal(params.token, _asked_for(params.label))
        return next(recorder.store.checkpoints())

    return await _use(call, work)


@operation(mutation=None, needs="files")
async def log(call: Call, params: LogParams) -> results.CheckpointList:
    def work(recorder: Recorder) -> results.CheckpointList:
        recorder.finish_filling()
        return {
            "checkpoints": list(itertools.islice(recorder.store.checkpoints(), params.limit)),
            "left_out": dict(itertools.islice(recorder.store.left_out().items(), 1000)),
        }

    return await _use(call, work, captures=False)


@operation(mutation=None, needs="files")
async def diff(call: Call, params: DiffParams) -> results.Diff:
    only, secrets = params.within(call.workspace.path), call.workspace.sync.secrets

    def is_secret(path: str) -> bool:
        """It may be in the store if it was exposed once, or is named in `include`."""
        rules = secrets.rules
        return path in secrets.hidden or (
            rules.is_secret(path) and not rules.is_exposed(path) and not secrets.is_visible(path)
        )

    def work(recorder: Recorder) -> results.Diff:
        store = recorder.store
        found = next(store.steps(), None) if params.id is None else store.find(params.id)
        if not found:
            raise RealmError(codes.NOTHING_TO_UNDO, "there is no step to show", "see `realm log`")
        changes = {p: one for p, one in store.changes(found["id"]).items() if is_chosen(p, only)}
        shown = patch.with_patches(Reader(store.db), changes, recorder.advance, is_secret)
        return {**shown, "checkpoint": found}

    return await _use(call, work, captures=False)


@operation(mutation="write", step="none", needs="files", gated_if=lambda params: params.careful)
async def undo(call: Call, params: UndoParams) -> results.Restored:
    how = params.within(call.workspace.path), params.dry_run, params.expect, params.step
    copy = await call.copy() if params.careful else None

    def screen(step: results.Checkpoint, paths: Iterable[str]) -> None:
        why = None
        if not copy:
            return
        if step["mixed"] or step["kind"] != "command":
            why = "it may hold the work of the user, or of another command"
        elif protected := [path for path in paths if access.is_protected(copy, path)]:
            why = f"it changed what is protected: {abbreviate(protected)}"
        if why:
            reason = f"step {step['id']} is not for an agent to undo: {why}"
            raise RealmError(errors.POLICY_DENIED, reason, "ask the user to run `realm undo`")

    return await _use(call, lambda recorder: Restorer(recorder).undo(*how, screen))


@operation(mutation=None, needs="files")
async def restore(call: Call, params: RestoreParams) -> results.Restored:
    how = params.id, params.within(call.workspace.path), params.dry_run, params.expect
    try:
        return await _use(call, lambda recorder: Restorer(recorder).restore(*how))
    except RealmError as error:
        if error.code != codes.CHECKPOINT_NOT_FOUND or not call.workspace.claim.record.previous:
            raise
        fix = "this folder replaced another; to take over that one's history: realm adopt"
        raise RealmError(error.code, error.reason, fix) from None


@operation(mutation=None, audit="attempted", needs="files")
async def gc(call: Call, params: GcParams) -> results.Collected:
    def work(recorder: Recorder) -> results.Collected:
        store, settings, now = recorder.store, recorder.coverage.settings, time.time()
        before = database.size_of(recorder.folder)
        if params.dry_run:
            evicted = len(retention.evictable(list(store.checkpoints()), now, settings.keep_days))
        else:
            evicted = retention.collect(store, settings, now, always=True)
        after = database.size_of(recorder.folder)
        return {"evicted": evicted, "freed_bytes": max(0, before - after), "history_bytes": after}

    workspace = call.workspace
    if not params.dry_run and workspace.session.dormant:
        await workspace.sync.evict(
            lambda: eviction.evict(call.daemon.folders, workspace.claim.state_folder)
        )
        await call.daemon.cleanup.empty_trash()
    return await _use(call, work, captures=False)
