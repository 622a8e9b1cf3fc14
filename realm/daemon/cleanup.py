"""Removes what a crash left behind, abandoned capture plans, and the state of deleted folders."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from realm.daemon.workspaces import Workspaces
from realm.folders import Folders
from realm.kernel import errors, plugins, pruner, reaper
from realm.kernel.failures import to_realm_error
from realm.kernel.reaper import Reaped
from realm.kernel.store import Store, Target
from realm.settings import selection
from realm.settings.model import HistorySettings, Settings
from realm.sync import eviction
from realm.workspace import removal, reserve, state

log = logging.getLogger(__name__)

_PRUNE_SECONDS = 5
_EXPIRE_SECONDS = 3600


class Cleanup:
    def __init__(self, folders: Folders, store: Store, workspaces: Workspaces) -> None:
        self._folders = folders
        self._store = store
        self._workspaces = workspaces
        self._reaping = trio.StrictFIFOLock()
        self._emptying = trio.Lock()
        self.recovered = trio.Event()
        #: What the reaping at the start removed, for a `reap` that started the daemon.
        self._unreported = Reaped()
        self.first_connection = True

    async def run(self) -> None:
        """New sessions need not wait for any of this."""
        with _logged("clean up"):
            self._unreported = await self._reap([Target(driver=Settings().driver)])
        self.recovered.set()
        next_expiry = trio.current_time() + _PRUNE_SECONDS
        while True:
            with _logged("clean up"):
                reserve.keep(self._folders)
                folder = state.workspaces_folder(self._folders)
                await trio.to_thread.run_sync(pruner.prune_all, folder, abandon_on_cancel=True)
                if trio.current_time() >= next_expiry:
                    next_expiry = trio.current_time() + _EXPIRE_SECONDS
                    await self.expire()
            await trio.sleep(_PRUNE_SECONDS)

    async def expire(self) -> None:
        days = HistorySettings().keep_days
        found = await trio.to_thread.run_sync(
            removal.expired, self._folders, days, abandon_on_cancel=True
        )
        for kept in found:
            # It may have been used while the others were looked at.
            unused = state.read_record(kept.state_folder) == kept.record
            if unused and not self._workspaces.owner_of(kept.state_folder):
                log.info("the state of %s has expired", kept.path)
                removal.discard(self._folders, kept)
        idle = await trio.to_thread.run_sync(
            eviction.due, self._folders, time.time(), abandon_on_cancel=True
        )
        for state_folder in idle:
            if not self._workspaces.owner_of(state_folder):
                eviction.evict(self._folders, state_folder)
        await self.empty_trash()

    async def empty_trash(self) -> None:
        async with self._emptying:
            await trio.to_thread.run_sync(removal.empty_trash, self._folders)

    async def reap(self, always: list[Target]) -> Reaped:
        """Reap now. If this call started the daemon, the counts include what that removed."""
        await self.recovered.wait()
        now = await self._reap(always)
        before = self._unreported if self.first_connection else Reaped()
        self._unreported = Reaped()
        return Reaped(
            now.sandboxes_removed + before.sandboxes_removed,
            now.records_deleted + before.records_deleted,
            now.failures,
        )

    async def _reap(self, always: list[Target]) -> Reaped:
        async with self._reaping:
            return await reaper.reap(
                self._store,
                lambda target: selection.reopen(target, self._folders),
                self._workspaces.owns_session,
                always=always,
                installed=lambda: [Target(driver=name) for name in plugins.SANDBOXES.names()],
            )


@contextmanager
def _logged(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as failure:
        log.warning("%s", to_realm_error(failure, doing, errors.STATE_UNUSABLE))
