"""The operations that take changes back."""

from collections.abc import Iterable
from functools import partial

from realm.history import codes, writer
from realm.history.recorder import Recorder
from realm.history.restorer import Restorer
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.operations.call import Call
from realm.operations.history import use_history
from realm.operations.parameters import PathsParams
from realm.ports import operation
from realm.protocol import results
from realm.sync import access
from realm.sync.copy import Copy
from realm.text import abbreviate
from realm.workspace import reserve

_LISTED = 1000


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


def _not_for_an_agent(what: str, why: str) -> RealmError:
    reason = f"{what} is not for an agent to undo: {why}"
    return RealmError(errors.POLICY_DENIED, reason, "ask the user to run `realm undo`")


def _screen(copy: Copy, step: results.Checkpoint, paths: Iterable[str]) -> None:
    if step["mixed"] or step["kind"] != "command":
        why = "it may hold the work of the user, or of another command"
        raise _not_for_an_agent(f"step {step['id']}", why)
    if protected := [path for path in paths if access.is_protected(copy, path)]:
        why = f"it changed what is protected: {abbreviate(protected)}"
        raise _not_for_an_agent(f"step {step['id']}", why)


@operation(mutation="write", audit="attempted", step="none", gated_if=lambda one: one.careful)
async def undo(call: Call, params: UndoParams) -> results.Restored:
    """It has to work on a full disk, since that is when it is needed most."""
    only, sync = params.within(call.workspace.path), call.workspace.sync
    if params.careful and not call.id:
        raise _not_for_an_agent("the last step", "the audit log cannot be written")
    call.policy, is_plain = await call.workspace.policy_for(call.client), not (params.step or only)
    try:
        await sync.settle(call.policy, call.progress)
        if not (is_plain and sync.cannot_send):
            return await _undo_step(call, params, only)
    except RealmError as error:
        is_full = error.code == errors.DISK_FULL and reserve.is_full(call.daemon.folders)
        if not (is_plain and is_full and sync.copy):
            raise
    return await _undo_without_the_copy(call, params)


async def _undo_step(call: Call, params: UndoParams, only: list[str]) -> results.Restored:
    sync = call.workspace.sync
    screen = partial(_screen, await call.copy()) if params.careful else None
    copy = sync.copy if call.workspace.jobs.running else None

    def work(recorder: Recorder) -> results.Restored:
        how = only, params.dry_run, params.expect, params.step
        if not copy:
            return Restorer(recorder).undo(*how, screen=screen)
        with copy.place.tree() as tree:
            is_open = partial(writer.is_in_use, tree)
            return Restorer(recorder).undo(*how, screen=screen, is_open_inside=is_open)

    return await use_history(call, work)


async def _undo_without_the_copy(call: Call, params: UndoParams) -> results.Restored:
    """To delete the copy frees its space, and takes back what the last command could not send."""
    if params.careful:
        raise _not_for_an_agent("the last command", "its changes could not be saved")
    sync = call.workspace.sync
    unsent, is_all_sent, latest = sync.unsent()

    def work(recorder: Recorder) -> results.Restored:
        restorer, step = Restorer(recorder), next(recorder.store.steps(), None)
        # A part of it may have gone out while it ran.
        if not step or not (is_all_sent or step["id"] == latest):
            return restorer.nothing()
        if params.dry_run:
            return {**restorer.nothing(), "step": step}
        return restorer.undo([], False, None, step["id"])

    if not params.dry_run:
        await sync.discard_copy()
    found = await use_history(call, work, captures=not params.dry_run)
    return {**found, "unsent": unsent[:_LISTED]}


@operation(mutation=None, needs="files")
async def restore(call: Call, params: RestoreParams) -> results.Restored:
    how = params.id, params.within(call.workspace.path), params.dry_run, params.expect
    try:
        return await use_history(call, lambda recorder: Restorer(recorder).restore(*how))
    except RealmError as error:
        if error.code != codes.CHECKPOINT_NOT_FOUND or not call.workspace.claim.record.previous:
            raise
        fix = "this folder replaced another; to take over that one's history: realm adopt"
        raise RealmError(error.code, error.reason, fix) from None
