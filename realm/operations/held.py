"""The operations on held changes. They are the user's: MCP offers none of them."""

from realm.history.recorder import Recorder
from realm.operations.call import Call
from realm.operations.parameters import PathsParams
from realm.ports import operation
from realm.protocol import results
from realm.sync import held
from realm.sync.review import Review


class SettleParams(PathsParams):
    #: The fingerprint of a review.
    expect: str | None = None


@operation(mutation=None, needs="files")
async def review(call: Call, params: PathsParams) -> results.Review:
    only, sync = params.within(call.workspace.path), call.workspace.sync
    found = await sync.use_history(
        call.policy, lambda one: Review(one, only).show(sync.secrets.hidden.__contains__)
    )
    return {**found, "notices": sync.take_notices()}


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
