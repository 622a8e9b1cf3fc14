"""Gives a workspace's history to one caller at a time, off the event loop."""

import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import trio

from realm.history import database, retention
from realm.history.coverage import IsHidden
from realm.history.recorder import FOLDER, Progress, Recorder
from realm.history.restorer import Restorer
from realm.history.store import Cause, CheckpointStore
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import to_realm_error
from realm.settings.model import HistorySettings
from realm.workspace.claims import Claim
from realm.workspace.watcher import Watcher

log = logging.getLogger(__name__)

#: Where version 0.1.0, whose commands wrote the folder itself, named the one that was running.
FORMAT_1_RUNNING = "running"
_COLLECT_SECONDS = 600


@asynccontextmanager
async def open_history(
    watcher: Watcher, claim: Claim, is_hidden: IsHidden
) -> AsyncIterator[History]:
    """No capture can run without `is_hidden`, which keeps the secrets out of the store."""
    history = History(watcher, claim, is_hidden)
    try:
        # A damaged store must not keep `realm allow` from working. Each use reports it.
        with suppress(RealmError):
            await trio.to_thread.run_sync(history.connected)
        yield history
    finally:
        with trio.CancelScope(shield=True):
            if history.is_connected:
                await history.collect_if_due(closing=True)
                await trio.to_thread.run_sync(history.disconnect)


class History:
    def __init__(self, watcher: Watcher, claim: Claim, is_hidden: IsHidden) -> None:
        self._watcher = watcher
        self._is_hidden = is_hidden
        self._claim = claim
        self.folder = claim.state_folder / FOLDER
        self._file = str(self.folder / database.FILE_NAME)
        self._inode = 0
        self._lock = trio.StrictFIFOLock()
        self._recorder: Recorder | None = None
        self._settings = HistorySettings()
        #: Called in the thread before each use.
        self.prepare: Callable[[Recorder], object] = lambda recorder: None
        self._used = False
        self._collected = -float(_COLLECT_SECONDS)
        #: The store's size after the last collection.
        self._kept = 0
        self._is_over_budget = False

    async def use[T](
        self,
        settings: HistorySettings,
        work: Callable[[Recorder], T],
        progress: Progress | None = None,
        *,
        captures: bool = True,
    ) -> T:
        """Call `work` in a thread.

        Work that `captures` nothing goes ahead even while interrupted writing cannot be finished.
        """
        async with self._lock:
            self._settings, self._used = settings, True
            token = trio.lowlevel.current_trio_token()

            def report(done: int, total: int) -> None:
                trio.from_thread.check_cancelled()
                if progress and total:
                    token.run_sync_soon(progress, done, total)

            def blocking() -> T:
                with database.map_errors(self.folder):
                    self._claim.require_current()
                    recorder = self.connected()
                    recorder.progress = report
                    recorder.use(settings)
                    self.prepare(recorder)
                    try:
                        if recorder.interrupted:
                            with database.map_errors(self.folder):
                                self._settle(recorder)
                    except RealmError:
                        if captures:
                            raise
                    written = recorder.store.db.total_changes
                    result = work(recorder)
                    if recorder.store.db.total_changes != written:
                        self._note_size(recorder)
                    return result

            try:
                return await trio.to_thread.run_sync(blocking)
            except Exception as failure:
                raise to_realm_error(failure, "use the history", errors.INTERNAL_ERROR) from None

    async def use_store[T](self, work: Callable[[CheckpointStore], T]) -> T:
        """For work that touches no file of the workspace's, and so needs no policy."""

        def blocking() -> T:
            with database.map_errors(self.folder):
                return work(self.connected().store)

        async with self._lock:
            return await trio.to_thread.run_sync(blocking)

    def _settle(self, recorder: Recorder) -> None:
        Restorer(recorder).finish_interrupted()
        with suppress(FileNotFoundError):
            marker = self.folder / FORMAT_1_RUNNING
            if command := marker.read_bytes().partition(b"\0")[0]:
                recorder.capture(Cause("command", os.fsdecode(command), mixed=True))
            marker.unlink()

    @property
    def is_connected(self) -> bool:
        return self._recorder is not None

    def connected(self) -> Recorder:
        """The fix for a damaged store is to delete it, and nothing may go into a deleted file."""
        if not (self._recorder and self.is_in_place()):
            self.disconnect()
            with database.map_errors(self.folder):
                self._recorder = Recorder(
                    self._watcher, self._claim.state_folder, self._settings, self._is_hidden
                )
                self._inode = os.stat(self._file).st_ino
        return self._recorder

    def is_in_place(self) -> bool:
        try:
            return os.stat(self._file).st_ino == self._inode
        except OSError:
            return False

    def disconnect(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder:
            recorder.close()

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    def has_settings(self, settings: HistorySettings) -> bool:
        """Whether it has been used with these, and has no interrupted writing to finish."""
        is_same = settings is self._settings or settings == self._settings
        return bool(is_same and self._used and self._recorder and not self._recorder.interrupted)

    def has_long_work(self) -> bool:
        """Whether the first checkpoint, a full scan or an eviction is due. No command waits."""
        recorder = self._recorder
        if not (recorder and self._used and self._settings.enabled):
            return False
        return self._is_behind(recorder) or self._is_over_budget

    def _is_behind(self, recorder: Recorder) -> bool:
        return recorder.filling or recorder.watcher.hints.everything

    def _note_size(self, recorder: Recorder) -> None:
        budget = self._settings.max_store_mb << 20
        allowed = budget if self._kept <= budget else self._kept + budget // retention.SLACK
        self._is_over_budget = retention.used_bytes(recorder.store) > allowed

    def has_hints(self) -> bool:
        recorder = self._recorder
        if not (recorder and self._settings.enabled):
            return False
        return bool(recorder.watcher.hints) and not (self._used and self._is_behind(recorder))

    async def do_long_work(self) -> None:
        """A slice of it."""

        def work(recorder: Recorder) -> None:
            if recorder.filling:
                recorder.fill()
            elif self._is_over_budget:
                self._collect(recorder)
            else:
                recorder.capture(Cause())

        await self.use(self._settings, work)

    def take_notices(self) -> list[str]:
        if not self._recorder or not self._recorder.notices:
            return []
        notices, self._recorder.notices = self._recorder.notices, []
        return notices

    def _collect(self, recorder: Recorder) -> None:
        store, budget = recorder.store, self._settings.max_store_mb
        self._is_over_budget = False
        always, store.has_garbage = store.has_garbage, False
        retention.collect(store, self._settings, time.time(), always=always)
        was_within, self._kept = self._kept <= budget << 20, retention.used_bytes(store)
        if was_within and self._kept > budget << 20:
            recorder.notices.append(
                f"the history takes {self._kept >> 20:,} MB, and max_store_mb is {budget:,}: it "
                "keeps your present files, labelled checkpoints, held changes and the newest step"
            )

    async def collect_if_due(self, *, closing: bool = False) -> None:
        is_time = not closing and time.monotonic() - self._collected > _COLLECT_SECONDS
        # Until its first use, it has not been told the settings.
        if self._used and (is_time or self._is_over_budget):
            self._collected = time.monotonic()
            try:
                await self.use(self._settings, self._collect)
            except RealmError as error:
                log.warning("%s", error)
