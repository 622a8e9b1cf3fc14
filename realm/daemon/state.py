"""What one daemon holds."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import trio

from realm.daemon.activity import Activity
from realm.daemon.cleanup import Cleanup
from realm.daemon.workspace import Shared
from realm.daemon.workspaces import Workspaces
from realm.folders import Folders
from realm.kernel import atomic
from realm.kernel.store import Store, owner_of
from realm.workspace.watcher import WatchBudget

_COLLECT_BYTES = 32 << 20


class Daemon:
    def __init__(self, folders: Folders, tasks: trio.Nursery) -> None:
        self.folders = folders
        self.retiring = trio.Event()
        store = Store(records := Path(folders.state, "sessions"))
        atomic.discard_drafts(records, Path(folders.runtime))
        shared = Shared(store, owner_of(Path(folders.state)), WatchBudget())
        self.workspaces = Workspaces(folders, shared, tasks)
        self.cleanup = Cleanup(folders, store, self.workspaces)
        self._last_used = trio.current_time()
        self._received = 0

    @contextmanager
    def connection(self, path: str) -> Iterator[Activity]:
        try:
            with self.workspaces.connection(path) as activity:
                yield activity
        finally:
            self.cleanup.first_connection = False
            self._last_used = trio.current_time()

    def idle_for(self) -> float:
        if self.workspaces.busy:
            self._last_used = trio.current_time()
        return trio.current_time() - self._last_used

    def count_request(self, size: int) -> None:
        """Python collects by the number of objects, so large ones in a cycle would pile up."""
        self._received += size
        if self._received > _COLLECT_BYTES:
            self._received = 0
            gc.collect()
