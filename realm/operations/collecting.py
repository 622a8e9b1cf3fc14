"""The operations that free the space which history and idle copies take."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import trio

from realm.daemon.workspace import Workspace
from realm.history import database, retention
from realm.history.recorder import FOLDER
from realm.history.store import CheckpointStore
from realm.kernel.errors import RealmError
from realm.operations.call import Call
from realm.ports import Model, operation
from realm.protocol import results
from realm.settings.model import HistorySettings
from realm.sync import eviction
from realm.workspace import state
from realm.workspace.inventory import Inventory, size_on_disk


class GcParams(Model):
    dry_run: bool = False


def _collect_history(
    folder: Path, settings: HistorySettings, dry_run: bool, store: CheckpointStore
) -> results.Collected:
    before, how = database.size_of(folder), (store, settings, time.time())
    evicted = len(retention.due(*how)) if dry_run else retention.collect(*how, always=True)
    after = database.size_of(folder)
    return {"evicted": evicted, "freed_bytes": max(0, before - after), "history_bytes": after}


def _with_store[T](folder: Path, work: Callable[[CheckpointStore], T]) -> T:
    with database.map_errors(folder), closing(database.connect(folder)) as db:
        return work(CheckpointStore(db))


def _last_settings(state_folder: Path) -> HistorySettings:
    record = state.read_record(state_folder)
    fields = record._asdict() if record else {}
    kept = (name for name in ("keep_days", "max_store_mb") if fields.get(name) is not None)
    return HistorySettings(**{name: fields[name] for name in kept})


async def _evict_copy(call: Call, state_folder: Path, workspace: Workspace | None) -> int:
    """Gives the bytes that this has freed."""
    evict = partial(eviction.evict, call.daemon.folders, state_folder)
    if not workspace:
        evict()
    elif workspace.session.dormant:
        await workspace.sync.evict(evict)
    freed = await trio.to_thread.run_sync(size_on_disk, Path(call.daemon.folders.state, "trash"))
    await call.daemon.cleanup.empty_trash()
    return freed


async def _collect(
    call: Call,
    state_folder: Path,
    workspace: Workspace | None,
    settings: HistorySettings,
    dry_run: bool,
) -> results.Collected:
    """First the copy, since to remove that takes no room."""
    freed = 0 if dry_run else await _evict_copy(call, state_folder, workspace)
    work = partial(_collect_history, folder := state_folder / FOLDER, settings, dry_run)
    done: results.Collected = {"evicted": 0, "freed_bytes": 0, "history_bytes": 0}
    if workspace:
        done = await workspace.history.use_store(work)
    elif database.size_of(folder):
        done = await trio.to_thread.run_sync(_with_store, folder, work)
    return {**done, "freed_bytes": done["freed_bytes"] + freed}


@operation(mutation=None, audit="attempted")
async def gc(call: Call, params: GcParams) -> results.Collected:
    workspace = call.workspace
    settings = (await workspace.policy_for(call.client)).settings.history
    return await _collect(call, workspace.claim.state_folder, workspace, settings, params.dry_run)


@operation(mutation=None, audit="none", needs="nothing")
async def gc_all(call: Call, params: GcParams) -> results.Collected:
    """Each under the settings that it last had."""
    total: results.Collected = {"evicted": 0, "freed_bytes": 0, "history_bytes": 0, "failed": {}}
    kept = await trio.to_thread.run_sync(lambda: list(Inventory(call.daemon.folders)))
    # An open one may have a long log to take in, which needs the room that the others free.
    kept.sort(key=lambda one: bool(call.daemon.workspaces.owner_of(one.state_folder)))
    for one in kept:
        try:
            async with call.daemon.workspaces.borrowed_or_shut(
                folder := one.state_folder
            ) as opened:
                done = await _collect(call, folder, opened, _last_settings(folder), params.dry_run)
        except RealmError as error:
            total["failed"][one.path or one.state_folder.name] = f"{error}; {error.fix}"
            continue
        for name in ("evicted", "freed_bytes", "history_bytes"):
            total[name] += done[name]
    return total
