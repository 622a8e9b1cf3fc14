"""What one daemon holds: its workspaces, and the means to clean up after an earlier daemon."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import trio

from realm.daemon.workspace import Workspace
from realm.folders import Folders
from realm.kernel import atomic, errors, plugins, pruner, reaper
from realm.kernel.errors import RealmError
from realm.kernel.failures import to_realm_error
from realm.kernel.reaper import Reaped
from realm.kernel.session import Session
from realm.kernel.store import Store, Target, owner_of
from realm.settings import selection
from realm.settings.model import Settings
from realm.workspace.state import state_folder

log = logging.getLogger(__name__)


class Daemon:
    def __init__(self, folders: Folders, tasks: trio.Nursery) -> None:
        self.folders = folders
        self.tasks = tasks
        self.retiring = trio.Event()
        self._store = Store(records := Path(folders.state, "sessions"))
        atomic.discard_drafts(records, Path(folders.runtime))
        self._owner = owner_of(Path(folders.state))
        self._workspaces: dict[str, Workspace] = {}
        self._last_used = trio.current_time()
        self._reaping = trio.StrictFIFOLock()
        self.recovered = trio.Event()
        self._unreported = Reaped()
        self._first_visit = True

    @contextmanager
    def visit(self, path: str) -> Iterator[Workspace]:
        if path not in self._workspaces:
            session = Session(self._store, self._owner, self.tasks)
            kept = state_folder(self.folders, path)
            atomic.discard_drafts(kept, *(kept / name for name in ("etc", "git", "history")))
            self._workspaces[path] = Workspace(path, session, kept, self.tasks)
        workspace = self._workspaces[path]
        workspace.visitors += 1
        try:
            yield workspace
        finally:
            workspace.visitors -= 1
            self._first_visit = False
            self._last_used = trio.current_time()

    @property
    def busy(self) -> bool:
        return any(one.visitors or not one.session.dormant for one in self._workspaces.values())

    def idle_for(self) -> float:
        if self.busy:
            self._last_used = trio.current_time()
        return trio.current_time() - self._last_used

    async def tidy(self) -> None:
        """Prune plans, collect history, and stop the sessions of deleted workspaces."""
        pruner.prune_all(Path(self.folders.state, "workspaces"))
        for path, workspace in list(self._workspaces.items()):
            if not os.path.isdir(path):
                if failure := await workspace.try_to_stop("the workspace was deleted"):
                    log.warning("%s", failure)
                elif not workspace.visitors and workspace.session.dormant:
                    del self._workspaces[path]
            else:
                self.tasks.start_soon(workspace.rest)

    async def stop_all(self, reason: str) -> list[RealmError]:
        failures: list[RealmError] = []

        async def stop(workspace: Workspace) -> None:
            if failure := await workspace.try_to_stop(reason):
                failures.append(failure)

        async with trio.open_nursery() as stops:
            for workspace in self._workspaces.values():
                stops.start_soon(stop, workspace)
        return failures

    @property
    def sessions(self) -> int:
        return sum(not one.session.dormant for one in self._workspaces.values())

    async def recover(self) -> None:
        """Clean up after a daemon that crashed. New sessions need not wait for it."""
        try:
            self._unreported = await self._reap([Target(driver=Settings().driver)])
        except Exception as failure:
            log.warning("%s", to_realm_error(failure, "clean up", errors.STATE_UNUSABLE))
        self.recovered.set()

    async def reap(self, always: list[Target]) -> Reaped:
        """Reap now. If this call started the daemon, the counts include what that removed."""
        await self.recovered.wait()
        now = await self._reap(always)
        before = self._unreported if self._first_visit else Reaped()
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
                lambda target: selection.reopen(target, self.folders),
                lambda session: any(w.session.owns(session) for w in self._workspaces.values()),
                always=always,
                installed=lambda: [Target(driver=name) for name in plugins.SANDBOXES.names()],
            )
