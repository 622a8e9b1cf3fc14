"""The operations on a workspace's history. None needs a session."""

import itertools
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from realm.guard import access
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
from realm.operations.parameters import Paths
from realm.ports import Model
from realm.text import abbreviate
from realm.workspace.watcher import Hints, mapped_for_writing

Result = dict[str, Any]
_MAX_PLAN_PATHS = 100_000


class Checkpoint(Model):
    label: str | None = None


class Seal(Checkpoint):
    token: str


class Log(Model):
    limit: Annotated[int, Field(ge=1, le=2000)] = 50


class Diff(Paths):
    id: int | str | None = None


class Way(Paths):
    dry_run: bool = False
    #: The fingerprint of a dry run: do exactly that, or nothing.
    expect: str | None = None


class Undo(Way):
    step: int | None = None
    #: For an agent, which must not take back the user's work or get round a protection.
    careful: bool = False


class Restore(Way):
    id: int | str


class Gc(Model):
    dry_run: bool = False


async def _use(
    call: Call, work: Callable[[Recorder, Cause], Result], *, captures: bool = True
) -> Result:
    settings = (await call.place.policy(call.client)).settings.history
    if not settings.enabled:
        fix = "remove enabled = false under [history]"
        raise RealmError(errors.POLICY_DENIED, "history is switched off for this workspace", fix)
    await call.place.guarded(call.client)
    has_jobs = bool(call.place.jobs.running)

    def prepared(recorder: Recorder, cause: Cause) -> Result:
        if has_jobs:
            recorder.watcher.give(Hints(written=set(mapped_for_writing(recorder.workspace))))
            if not captures:
                # Undo would start with what a job has done so far, so that must show.
                with suppress(RealmError), database.map_errors(recorder.folder):
                    recorder.capture(cause)
        return work(recorder, cause)

    timeline = call.place.timeline
    result = await timeline.use(settings, prepared, call.progress, captures=captures)
    return result | {"notices": timeline.take_notices()}


def _asked_for(cause: Cause, label: str | None) -> Cause:
    if label is not None and (not label.strip() or label.isdigit() or len(label) > 500):
        reason = "a label is 1 to 500 characters, and not only digits, which would pass for an id"
        raise RealmError(errors.SCHEMA_INVALID, reason, "choose another")
    return replace(cause, label=label, asked_for=True)


async def checkpoint(call: Call, params: Checkpoint) -> Result:
    def work(recorder: Recorder, cause: Cause) -> Result:
        recorder.capture(_asked_for(cause, params.label))
        return next(recorder.store.checkpoints())

    return await _use(call, work)


async def capture_plan(call: Call, params: Paths) -> Result:
    only = params.within(call.place.path)

    def work(recorder: Recorder, _: Cause) -> Result:
        token, plan = recorder.plan(only)
        read = [path for path, seen in plan.paths.items() if seen and seen.kind in (FILE, LINK)]
        if len(read) > _MAX_PLAN_PATHS:
            reason = f"a plan lists at most {_MAX_PLAN_PATHS:,} files"
            raise RealmError(errors.LIMIT_EXCEEDED, reason, "plan and seal a few folders at a time")
        return {"token": token, "paths": read, "full": plan.full}

    return await _use(call, work)


async def seal(call: Call, params: Seal) -> Result:
    def work(recorder: Recorder, cause: Cause) -> Result:
        recorder.seal(params.token, _asked_for(cause, params.label))
        return next(recorder.store.checkpoints())

    return await _use(call, work)


async def log(call: Call, params: Log) -> Result:
    def work(recorder: Recorder, _: Cause) -> Result:
        return {
            "checkpoints": list(itertools.islice(recorder.store.checkpoints(), params.limit)),
            "left_out": dict(itertools.islice(recorder.store.left_out().items(), 1000)),
        }

    return await _use(call, work, captures=False)


async def diff(call: Call, params: Diff) -> Result:
    only, keeper = params.within(call.place.path), await call.place.guarded(call.client)

    def is_secret(path: str) -> bool:
        """It may be in the store if it was exposed once, or is named in `include`."""
        full, rules = f"{call.place.path}/{path}", keeper.rules
        known = full in keeper.hiding.visible or rules.is_exposed(full)
        return full in keeper.hiding.hidden or (rules.is_secret(full) and not known)

    def work(recorder: Recorder, _: Cause) -> Result:
        store = recorder.store
        found = next(store.steps(), None) if params.id is None else store.find(params.id)
        if not found:
            raise RealmError(codes.NOTHING_TO_UNDO, "there is no step to show", "see `realm log`")
        changes = {p: one for p, one in store.changes(found["id"]).items() if is_chosen(p, only)}
        shown = patch.with_patches(Reader(store.db), changes, recorder.advance, is_secret)
        return shown | {"checkpoint": found}

    return await _use(call, work, captures=False)


async def undo(call: Call, params: Undo) -> Result:
    how = params.within(call.place.path), params.dry_run, params.expect, params.step
    keeper = await call.place.guarded(call.client)

    def screen(step: Result, paths: Iterable[str]) -> None:
        why = None
        if not params.careful:
            return
        if step["mixed"] or step["kind"] != "command":
            why = "it may hold the user's own work"
        elif protected := [path for path in paths if access.is_protected(keeper, path)]:
            why = f"it changed what is protected: {abbreviate(protected)}"
        if why:
            reason = f"step {step['id']} is not for an agent to undo: {why}"
            raise RealmError(errors.POLICY_DENIED, reason, "ask the user to run `realm undo`")

    if params.careful:
        await call.place.admit(call.client, "write", call.progress)
    return await _use(call, lambda recorder, cause: Restorer(recorder, cause).undo(*how, screen))


async def restore(call: Call, params: Restore) -> Result:
    how = params.id, params.within(call.place.path), params.dry_run, params.expect
    return await _use(call, lambda recorder, cause: Restorer(recorder, cause).restore(*how))


async def gc(call: Call, params: Gc) -> Result:
    def work(recorder: Recorder, _: Cause) -> Result:
        store, settings, now = recorder.store, recorder.coverage.settings, time.time()
        before = database.size_of(recorder.folder)
        if params.dry_run:
            evicted = len(retention.evictable(list(store.checkpoints()), now, settings.keep_days))
        else:
            evicted = retention.collect(store, settings, now, always=True)
        after = database.size_of(recorder.folder)
        return {"evicted": evicted, "freed_bytes": max(0, before - after), "history_bytes": after}

    return await _use(call, work, captures=False)
