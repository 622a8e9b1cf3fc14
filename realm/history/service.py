"""Runs a workspace's history beside its commands: who gets the credit, and off the event loop."""

import logging
import os
import shlex
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import trio

from realm.folders import make_private
from realm.history import database, retention
from realm.history.coverage import IsHidden
from realm.history.recorder import FOLDER, Progress, Recorder
from realm.history.restorer import Restorer
from realm.history.store import Cause
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import to_realm_error
from realm.settings.model import HistorySettings
from realm.workspace.claims import Claim
from realm.workspace.watcher import Watcher

log = logging.getLogger(__name__)
T = TypeVar("T")

#: In a command that takes longer, the user may well have saved a file too.
LONG_SECONDS = 10
RUNNING = "running"
_QUIET_SECONDS = 2
_COLLECT_SECONDS = 600
_MAX_COMMAND = 2000


@dataclass(eq=False)
class OpenStep:
    """A command or a write, from just before it starts until its changes are recorded."""

    text: str
    since: float
    mixed: bool = False
    failed: bool = False


@asynccontextmanager
async def open_history(
    watcher: Watcher, claim: Claim, is_hidden: IsHidden
) -> AsyncIterator["History"]:
    """No capture can run without `is_hidden`, which keeps the secrets out of the store."""
    history = History(watcher, claim, is_hidden)
    try:
        # A damaged store must not keep `realm allow` from working. Each use reports it.
        with suppress(RealmError):
            await trio.to_thread.run_sync(history.connected)
        yield history
    finally:
        with trio.CancelScope(shield=True):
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
        self._steps: list[OpenStep] = []
        # A command whose changes could not be recorded, or which a crash cut short.
        self._owed: str | None = None
        self._marker: int | None = None
        self._used = 0.0
        self._collected = -float(_COLLECT_SECONDS)

    async def use(
        self,
        settings: HistorySettings,
        work: Callable[[Recorder, Cause], T],
        progress: Progress | None = None,
        *,
        captures: bool = True,
    ) -> T:
        """Call `work` in a thread, with the cause to give whatever has changed by now.

        Work that `captures` nothing goes ahead even while an earlier checkpoint cannot be made.
        """
        async with self._lock:
            self._settings = settings
            cause = self._cause()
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
                    try:
                        with database.map_errors(self.folder):
                            self._settle(recorder, cause)
                    except RealmError:
                        if captures:
                            raise
                    return work(recorder, cause)

            try:
                return await trio.to_thread.run_sync(blocking)
            except Exception as failure:
                raise to_realm_error(failure, "use the history", errors.INTERNAL_ERROR) from None
            finally:
                self._used = time.monotonic()
                self._mark()

    def _settle(self, recorder: Recorder, cause: Cause) -> None:
        if recorder.interrupted:
            Restorer(recorder, cause).finish_interrupted()
        if self._owed:
            recorder.capture(Cause("command", self._owed, mixed=True))
            self._owed = None

    def connected(self) -> Recorder:
        """The fix for a damaged store is to delete it, and nothing may go into a deleted file."""
        if not (self._recorder and self._is_in_place()):
            self.disconnect()
            with database.map_errors(self.folder):
                make_private(self.folder)
                self._marker = os.open(self.folder / RUNNING, os.O_RDWR | os.O_CREAT, 0o600)
                said = os.pread(self._marker, 1 << 16, 0).partition(b"\0")[0]
                self._owed = os.fsdecode(said) or None
                self._recorder = Recorder(
                    self._watcher, self._claim.state_folder, self._settings, self._is_hidden
                )
                self._inode = os.stat(self._file).st_ino
        return self._recorder

    def _is_in_place(self) -> bool:
        try:
            return os.stat(self._file).st_ino == self._inode
        except OSError:
            return False

    def disconnect(self) -> None:
        recorder, marker = self._recorder, self._marker
        self._recorder = self._marker = None
        if marker is not None:
            os.close(marker)
        if recorder:
            recorder.close()

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    def _mark(self) -> None:
        """Leave word of what is running, so that a crash does not turn its work into the user's."""
        if self._marker is not None:
            with suppress(OSError):
                os.pwrite(self._marker, os.fsencode(self._owed or self._credit()) + b"\0", 0)

    def _credit(self) -> str:
        return " & ".join(step.text for step in self._steps)[:_MAX_COMMAND]

    def _cause(self) -> Cause:
        if not self._steps:
            return Cause()
        first = self._steps[0]
        long = time.monotonic() - first.since > LONG_SECONDS
        return Cause("command", self._credit(), mixed=first.mixed or long)

    def _is_current(self, settings: HistorySettings) -> bool:
        recorder = self._recorder
        return bool(
            recorder
            and (settings is self._settings or settings == self._settings)
            and not (self._lock.locked() or self._owed or recorder.interrupted)
            and not recorder.watcher.drain()
            and self._is_in_place()
        )

    async def catch_up(self, settings: HistorySettings, progress: Progress | None = None) -> bool:
        """Record what has changed, and say whether there was anything to look at."""
        if behind := settings.enabled and not self._is_current(settings):
            await self.use(settings, lambda recorder, cause: recorder.capture(cause), progress)
        return behind

    @contextmanager
    def step(self, argv: list[str]) -> Iterator[OpenStep]:
        """Enter it straight after `catch_up`. What is recorded meanwhile is credited to it."""
        step = OpenStep(shlex.join(argv)[:_MAX_COMMAND], time.monotonic())
        self._steps.append(step)
        if len(self._steps) > 1:
            for one in self._steps:
                one.mixed = True
        self._mark()
        try:
            yield step
        finally:
            self._steps.remove(step)
            self._mark()

    async def record(self, settings: HistorySettings, step: OpenStep) -> list[str]:
        """Record what `step` has changed, come what may. Gives the notices for its caller."""
        notices = []
        try:
            if settings.enabled and not self._is_current(settings):
                with trio.CancelScope(shield=True):
                    await self.use(settings, _crediting(step, len(self._steps) > 1))
        except RealmError as error:
            self._owed = self._credit()
            notices.append(f"this command's changes are not saved yet: {error}; {error.fix}")
        finally:
            # From here on, only what it left in the background is writing.
            step.mixed = True
        return self.take_notices() + notices

    def is_quiet_moment(self) -> bool:
        """Whether a long command has changed something, and has written nothing for a while."""
        if not (self._steps and self._recorder and self._recorder.watcher.drain()):
            return False
        now, patience = time.monotonic(), self._settings.split_after_seconds
        if self._watcher.blind:
            return now - max(self._steps[0].since, self._used) > patience
        return (
            now - self._steps[0].since > patience
            and now - self._watcher.last_change > _QUIET_SECONDS
        )

    def take_notices(self) -> list[str]:
        if not self._recorder or not self._recorder.notices:
            return []
        notices, self._recorder.notices = self._recorder.notices, []
        return notices

    async def collect_if_due(self) -> None:
        # Until its first use, it has not been told the settings.
        if self._used and time.monotonic() - self._collected > _COLLECT_SECONDS:
            self._collected, settings = time.monotonic(), self._settings
            try:
                await self.use(
                    settings,
                    lambda one, _: retention.collect(
                        one.store, settings, time.time(), always=False
                    ),
                )
            except RealmError as error:
                log.warning("%s", error)


def _crediting(step: OpenStep, shared: bool) -> Callable[[Recorder, Cause], object]:
    def capture(recorder: Recorder, cause: Cause) -> object:
        return recorder.capture(replace(cause, command=step.text) if shared else cause)

    return capture
