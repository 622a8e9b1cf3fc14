"""One workspace in the daemon: its session and jobs, kept in step with each caller's policy."""

import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import trio

from realm.daemon.jobs import Jobs
from realm.daemon.timeline import Timeline
from realm.folders import Folders
from realm.history.recorder import Progress
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import bounded
from realm.kernel.gate import Mutation
from realm.kernel.session import Session
from realm.kernel.stack import Blueprint, require
from realm.kernel.states import State, Status
from realm.policy import environment, profile, work_trees, workspaces
from realm.policy.profile import Asker, Profile
from realm.policy.selection import target_of
from realm.ports import Refreshable

_KEPT_PROFILES = 16


@dataclass
class Caller:
    """Who is at the other end of a connection. The daemon has no environment of its own to use."""

    workspace: str
    env: Mapping[str, str]
    umask: int
    code: tuple[str, ...]
    search_path: tuple[str, ...]
    #: The folder from which the search for the workspace began.
    found_from: str
    may_start: bool
    alias: str | None
    asker: Asker = field(init=False)

    def __post_init__(self) -> None:
        env = frozenset(environment.relevant(self.env).items())
        self.asker = Asker(env, self.code, self.search_path, self.alias)

    @property
    def folders(self) -> Folders:
        return Folders(dict(self.env))


class Workspace:
    def __init__(self, path: str, session: Session, timeline: Timeline) -> None:
        self.path = path
        self.session = session
        self.timeline = timeline
        self.jobs = Jobs()
        self.visitors = 0
        self._profiles: dict[Asker, Profile] = {}
        self._building = trio.Lock()
        # The folder and the profile that the sandbox started with, and the latest in force.
        self._folder: os.stat_result | None = None
        self.started: Profile | None = None
        self._in_force: Profile | None = None
        session.machine.subscribe(self._on_move)

    def _on_move(self, status: Status) -> None:
        if status.state in (State.ERROR, State.STOPPING):
            self.jobs.lose(status)

    async def profile(self, caller: Caller) -> Profile:
        known = self._profiles.get(caller.asker)
        if known and known.witness.holds():
            return known
        async with self._building:
            # Of many callers who arrive together, one does the work.
            latest = self._profiles.get(caller.asker)
            if latest and latest is not known and latest.witness.holds():
                return latest
            build = partial(profile.build, self.path, caller.asker)
            built = await trio.to_thread.run_sync(build, abandon_on_cancel=True)
            if len(self._profiles) >= _KEPT_PROFILES:
                self._profiles.clear()
            self._profiles[caller.asker] = built
            return built

    async def admit(
        self, caller: Caller, mutation: Mutation, progress: Progress | None = None
    ) -> tuple[Profile, str | None]:
        """Pass the gate, with the caller's policy in force. Also returns the gate's warning."""
        current = await self.policy(caller)
        draw = partial(self._draw, caller, current) if caller.may_start else None
        admit = partial(self.session.admit, mutation, current.settings.mode, draw)
        if draw and self.session.machine.state is State.UNBOUND:
            warning = await self._while_checkpointing(admit, current, progress)
        else:
            warning = await admit()
        await self._enforce(current)
        return current, warning

    async def _while_checkpointing(
        self,
        admit: Callable[[], Awaitable[str | None]],
        current: Profile,
        progress: Progress | None,
    ) -> str | None:
        """The first checkpoint need not wait for the sandbox. If it fails, the next says why."""

        async def checkpoint() -> None:
            with suppress(RealmError):
                await self.timeline.catch_up(current.settings.history, progress)

        async with trio.open_nursery() as both:
            both.start_soon(checkpoint)
            try:
                return await admit()
            except RealmError as error:
                refusal = error
                both.cancel_scope.cancel()
        raise refusal

    async def start(self, caller: Caller, *, retry: bool) -> Profile:
        current = await self.policy(caller)
        await self.session.start(partial(self._draw, caller, current), retry=retry)
        if self.session.machine.state is not State.DEGRADED:
            self.session.check("command", current.settings.mode)
        await self._enforce(current)
        return current

    async def policy(self, caller: Caller) -> Profile:
        """The caller's profile, once the workspace is known to be there and the right one."""
        try:
            folder = os.stat(self.path)
        except OSError:
            raise workspaces.missing(self.path) from None
        if caller.found_from != self.path:
            work_trees.check(caller.found_from, self.path, caller.folders)
        if self._folder and not os.path.samestat(folder, self._folder):
            # The sandbox still holds the folder that used to be at this path.
            self._profiles.clear()
            await self.stop("the workspace was replaced")
        return await self.profile(caller)

    def _draw(self, caller: Caller, current: Profile) -> Blueprint:
        chosen, folders = current.selection, caller.folders
        # First, since that is what marks this folder as one whose programs are not to be trusted.
        current.write_files()
        driver = chosen.driver.make(folders, caller.env)
        work_trees.remember(self.path, folders)
        self._folder = os.stat(self.path)
        self.started = self._in_force = current
        return Blueprint(
            target=target_of(chosen.driver.name, driver),
            driver=driver,
            spec=current.spec,
            runtime=chosen.runtime.make(folders, caller.env) if chosen.runtime else None,
            bridge=chosen.bridge.make(folders, caller.env) if chosen.bridge else None,
            needs=current.needs(),
            startup_timeout=current.settings.startup_timeout,
            stop_timeout=current.settings.stop_timeout,
        )

    async def _enforce(self, current: Profile) -> None:
        if current is self._in_force or self.session.machine.state is not State.ACTIVE:
            return
        stack, started = self.session.stack, self.started
        assert stack and started
        if current.selection != started.selection:
            raise _restart_needed("the settings of the driver, runtime or bridge have changed")
        require(stack.blueprint.driver, current.selection.driver.name, current.needs())
        current.write_files()
        if isinstance(stack.sandbox, Refreshable):
            with bounded(current.settings.startup_timeout, "update the sandbox's mounts"):
                await stack.sandbox.refresh(current.spec)
        elif current.needs() and not set(current.spec.protected) <= set(started.spec.protected):
            raise _restart_needed("there is another copy of Realm in the workspace to protect")
        if stack is self.session.stack:
            self._in_force = current

    async def stop(self, reason: str) -> None:
        # A caller who leaves halfway must not leave the session stuck in `stopping`.
        with trio.CancelScope(shield=True):
            await self.jobs.kill_all(reason)
            await self.session.stop(reason)
            await self.timeline.close()
        if self.session.machine.state is State.UNBOUND:
            self._folder = self.started = self._in_force = None

    async def rest(self) -> None:
        await self.timeline.collect_if_due()
        if not self.visitors and self.session.dormant:
            await self.timeline.close()

    async def try_to_stop(self, reason: str) -> RealmError | None:
        try:
            await self.stop(reason)
        except RealmError as error:
            return error
        return None


def _restart_needed(why: str) -> RealmError:
    return RealmError(
        errors.RESTART_NEEDED,
        f"{why} since the session started",
        "run `realm down`; the next command starts a new session",
    )
