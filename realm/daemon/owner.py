"""The one task that owns a workspace: it opens every part, lends them to requests, and closes them
once no request and no session is left."""

import logging
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

import trio

from realm.daemon.activity import Activity
from realm.daemon.workspace import Shared, Workspace, open_workspace
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import to_realm_error
from realm.workspace.claims import Claim

log = logging.getLogger(__name__)

TICK_SECONDS = 5
MOVED = "the workspace was moved or deleted"


class Owner:
    workspace: Workspace

    def __init__(self, claim: Claim, activity: Activity) -> None:
        self.claim = claim
        self._activity = activity
        self.opened = False
        #: False before it has opened, and from the moment that it starts to close.
        self.lends = False
        self.closed = trio.Event()
        self._borrowers = 0
        self._last_used = trio.current_time()
        self._changed = trio.Event()

    async def serve(self, shared: Shared, task_status: trio.TaskStatus[RealmError | None]) -> None:
        """Starts with the error that kept the workspace from opening, or with None."""
        try:
            # The nursery ends first, so no part closes under a task.
            async with AsyncExitStack() as parts, trio.open_nursery() as tasks:
                self.workspace = await open_workspace(
                    self.claim, self._activity, shared, parts, tasks
                )
                self.opened = self.lends = True
                task_status.started(None)
                try:
                    await self._until_unused()
                finally:
                    await self._wind_down()
                tasks.cancel_scope.cancel()
        except Exception as failure:
            error = to_realm_error(failure, "serve the workspace", errors.INTERNAL_ERROR)
            if self.opened:
                log.warning("%s: %s", self.claim.path, error)
            else:
                task_status.started(error)
        finally:
            self.closed.set()

    @contextmanager
    def lend(self) -> Iterator[Workspace]:
        assert self.lends
        self._borrowers += 1
        try:
            yield self.workspace
        finally:
            self._borrowers -= 1
            self._last_used = trio.current_time()
            if not self._borrowers and (self.workspace.stopped or not self.lends):
                self._changed.set()

    async def settled(self) -> None:
        """After `down`, wait until the files are closed, unless someone else still uses them."""
        if self.lends and self.workspace.stopped and self._is_unused():
            self.lends = False
            await self.closed.wait()

    async def close(self, reason: str) -> None:
        """Stop the session, and wait for requests in flight. It stays open if the stop fails."""
        if self.lends:
            await self.workspace.stop(reason)
            self.lends = False
            self._changed.set()
        await self.closed.wait()

    def _is_unused(self) -> bool:
        workspace = self.workspace
        if self._borrowers or not workspace.session.dormant or workspace.network.forwards.listed():
            return False
        # Opening it again costs a scan, so it waits a little for the next request.
        idle = trio.current_time() - self._last_used >= TICK_SECONDS
        return workspace.stopped or (idle and not self._activity.connections)

    async def _until_unused(self) -> None:
        while self.lends and not self._is_unused():
            with trio.move_on_after(TICK_SECONDS) as tick:
                await self._next_change()
            if not (tick.cancelled_caught and self.lends):
                continue
            if self.claim.is_current():
                await self.workspace.tend()
            elif await self._try_to_stop(MOVED):
                return

    async def _next_change(self) -> None:
        await self._changed.wait()
        self._changed = trio.Event()

    async def _try_to_stop(self, reason: str) -> bool:
        try:
            await self.workspace.stop(reason)
        except RealmError as error:
            log.warning("%s", error)
            return False
        return True

    async def _wind_down(self) -> None:
        """Also runs when one of the workspace's tasks has failed, and the others are cancelled."""
        failed = self.lends and trio.current_effective_deadline() == -float("inf")
        reason = f"the workspace failed: {errors.SEE_THE_LOG}" if failed else "it was closed"
        self.lends, self.workspace.closing = False, reason
        with trio.CancelScope(shield=True):
            if failed or not self.workspace.session.dormant:
                await self._try_to_stop(reason)
            while self._borrowers:
                await self._next_change()
