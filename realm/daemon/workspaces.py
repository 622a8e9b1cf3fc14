"""The daemon's workspaces, by path: it opens one when a request needs it."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from realm.audit import chain
from realm.daemon.activity import Activity
from realm.daemon.client import Client
from realm.daemon.owner import MOVED, Owner
from realm.daemon.workspace import Shared, Workspace
from realm.folders import Folders
from realm.git import shared_folder
from realm.kernel.errors import RealmError
from realm.settings import editing
from realm.workspace import location, state
from realm.workspace.claims import Claim

#: How many closed workspaces' last states and jobs are remembered.
_KEPT_CLOSED = 64
_RETRY_SECONDS = 0.02


class Workspaces:
    def __init__(self, folders: Folders, shared: Shared, tasks: trio.Nursery) -> None:
        self._folders = folders
        self._shared = shared
        self._tasks = tasks
        self._activities: dict[str, Activity] = {}
        self._owners: dict[str, Owner] = {}
        #: The state folders that must not be opened until their event is set.
        self._shut: dict[Path, trio.Event] = {}
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    @contextmanager
    def connection(self, path: str) -> Iterator[Activity]:
        # The latest goes last, and so is forgotten last.
        known = self._activities.pop(path, None)
        activity = self._activities[path] = known or Activity(path)
        activity.connections += 1
        try:
            yield activity
        finally:
            activity.connections -= 1
            idle = [
                one
                for one, other in self._activities.items()
                if not other.connections and one not in self._owners
            ]
            for one in idle[:-_KEPT_CLOSED]:
                del self._activities[one]

    async def drop_if_replaced(self, activity: Activity) -> None:
        """A new folder must not be shown the session and jobs of the earlier one at its path."""
        if not activity.is_of_an_earlier_folder():
            return
        # A session that cannot be stopped stays in sight, for `status` and `down`.
        with suppress(RealmError):
            async with self._lock(activity.path):
                if activity.is_of_an_earlier_folder():
                    if owner := self._owners.get(activity.path):
                        await owner.close(MOVED)
                    activity.start_afresh()

    async def if_open(self, path: str) -> Owner | None:
        """One that is closing is waited for, so that the caller sees how things stand after."""
        while (owner := self._owners.get(path)) and owner.opened and not owner.lends:
            await owner.closed.wait()
        return self._lending(path)

    def _lending(self, path: str) -> Owner | None:
        owner = self._owners.get(path)
        return owner if owner and owner.lends else None

    async def open(self, client: Client) -> Owner:
        """The owner of the folder that is at the client's path. Borrow before the next await."""
        path = client.workspace
        while not ((owner := self._lending(path)) and owner.claim.is_current()):
            async with self._lock(path):
                if not (owner := self._owners.get(path)):
                    await self._open(client)
                elif not (owner.lends and owner.claim.is_current()):
                    await owner.close(MOVED)
        return owner

    def _lock(self, path: str) -> trio.Lock:
        return self._locks.setdefault(path, trio.Lock())

    async def _open(self, client: Client) -> None:
        location.check(path := client.workspace, client.folders)
        state_folder = state.state_folder(self._folders, path)
        if shut := self._shut.get(state_folder):
            await shut.wait()
            return
        if moved := self.owner_of(state_folder):
            await moved.close(MOVED)
            return
        claim, activity = Claim(self._folders, path, state_folder), self._activities[path]
        if not (state_folder / chain.FOLDER).exists():
            _inherit_grants(client, state_folder)
        activity.belong_to(claim)
        owner = self._owners[path] = Owner(claim, activity)
        # Other callers may be waiting for it, so one that leaves does not undo it.
        with trio.CancelScope(shield=True):
            if failure := await self._tasks.start(self._serve, owner):
                raise failure

    async def _serve(self, owner: Owner, task_status: trio.TaskStatus[RealmError | None]) -> None:
        try:
            await owner.serve(self._shared, task_status)
        finally:
            del self._owners[owner.claim.path]

    def owner_of(self, state_folder: Path) -> Owner | None:
        owners = self._owners.values()
        return next((one for one in owners if one.claim.state_folder == state_folder), None)

    @asynccontextmanager
    async def borrowed_or_shut(self, state_folder: Path) -> AsyncIterator[Workspace | None]:
        """Its workspace if that is open. Otherwise none opens it until the block ends."""
        while (owner := self.owner_of(state_folder)) or state_folder in self._shut:
            if owner and owner.lends:
                with owner.lend() as workspace:
                    yield workspace
                return
            await trio.sleep(_RETRY_SECONDS)
        self._shut[state_folder] = trio.Event()
        try:
            yield None
        finally:
            self._shut.pop(state_folder).set()

    async def close(self, state_folders: list[Path], reason: str) -> None:
        """None of them is open when this returns, and none opens before the caller's next await."""
        while owner := next(filter(None, map(self.owner_of, state_folders)), None):
            async with self._lock(owner.claim.path):
                await owner.close(reason)

    @property
    def sessions(self) -> int:
        return sum(not owner.workspace.session.dormant for owner in self._opened())

    @property
    def busy(self) -> bool:
        return bool(self.sessions) or any(one.connections for one in self._activities.values())

    def owns_session(self, session: str) -> bool:
        return any(owner.workspace.session.owns(session) for owner in self._opened())

    def _opened(self) -> list[Owner]:
        return [owner for owner in self._owners.values() if owner.opened]

    async def stop_all(self, reason: str) -> list[RealmError]:
        failures: list[RealmError] = []

        async def stop(path: str) -> None:
            try:
                if owner := await self.if_open(path):
                    with owner.lend() as workspace:
                        await workspace.stop(reason)
            except RealmError as failure:
                failures.append(failure)

        async with trio.open_nursery() as stops:
            for path in self._owners:
                stops.start_soon(stop, path)
        return failures


def _inherit_grants(client: Client, state_folder: Path) -> None:
    """At a linked worktree's first use."""
    git_folder = shared_folder.find(client.workspace, client.folders) or ""
    main, name = os.path.split(git_folder)
    if name == ".git" and not any(state_folder.glob("*.toml")):
        with suppress(RealmError):
            editing.inherit(client.folders, client.workspace, main)
