"""One workspace in the daemon: its session and jobs, kept in step with each caller's policy."""

import os
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from realm.audit import chain, redaction
from realm.audit.writer import Audit
from realm.daemon.client import Client
from realm.daemon.jobs import Jobs
from realm.daemon.limiter import Limiter
from realm.daemon.warden import Warden
from realm.guard.keeper import Keeper
from realm.history.recorder import Progress
from realm.history.service import History, OpenStep
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import bounded
from realm.kernel.gate import Mutation
from realm.kernel.session import Session
from realm.kernel.stack import SessionPlan, require
from realm.kernel.states import State, Status
from realm.network.service import Network
from realm.ports import Capability, Mount, Refreshable, Sandbox
from realm.sandbox.policy_cache import PolicyCache
from realm.sandbox.resolution import ResolvedPolicy
from realm.settings.selection import target_of
from realm.text import abbreviate
from realm.workspace import location, work_trees
from realm.workspace.watcher import Watcher

_KEPT_MOVES = 256


class Workspace:
    def __init__(self, path: str, session: Session, kept: Path, tasks: trio.Nursery) -> None:
        self.path = path
        self.session = session
        self._tasks = tasks
        self.jobs = Jobs()
        self.audit = Audit(kept / chain.FOLDER, tasks)
        watcher = Watcher(path)
        self.warden = Warden(watcher, kept, tasks, self.audit, self.sandbox, self._on_unguarded)
        self.timeline = History(watcher, kept, self.warden.is_hidden)
        self.uplink = Network(self.jobs.hear, self.audit.deny, tasks)
        self.limiter: Limiter | None = None
        self._file_locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self.visitors = 0
        self.moves: deque[Status] = deque(maxlen=_KEPT_MOVES)
        self.move_count = 0
        self._profiles = PolicyCache(path)
        # The folder and the profile that the sandbox started with, and the latest in force.
        self._folder: os.stat_result | None = None
        self.started: ResolvedPolicy | None = None
        self._in_force: ResolvedPolicy | None = None
        self._granted: frozenset[Mount] = frozenset()
        session.machine.subscribe(self._on_move)

    def _on_move(self, status: Status) -> None:
        if status.state in (State.ERROR, State.STOPPING):
            self.jobs.lose(status)
            self.uplink.detach()
        if status.state is State.STOPPING:
            self.uplink.end_session()
        session, code = self.session.stack and self.session.stack.session, status.code
        fields = {"session": session, "reason": status.reason, "code": code and str(code)}
        self.audit.note("state", state=str(status.state), **fields)
        self.moves.append(status)
        self.move_count += 1

    def _on_unguarded(self, error: RealmError) -> None:
        for job in self.jobs.running.values():
            job.kill(str(error))

    def sandbox(self) -> Sandbox | None:
        stack, state = self.session.stack, self.session.machine.state
        return stack.sandbox if stack and state in (State.ACTIVE, State.DEGRADED) else None

    def file_lock(self, path: str) -> trio.Lock:
        return self._file_locks.setdefault(path, trio.Lock())

    async def admit(
        self, client: Client, mutation: Mutation, progress: Progress | None = None
    ) -> tuple[ResolvedPolicy, str | None]:
        """Pass the gate, with the caller's policy in force. Also returns the gate's warning."""
        current = await self.policy(client)
        if not current.rules.enforced:
            await self.guard(current)
        make_plan = partial(self._make_plan, client, current) if client.may_start else None
        admit = partial(self.session.admit, mutation, current.settings.mode, make_plan)
        if make_plan and self.session.machine.state is State.UNBOUND:
            warning = await self._while_checkpointing(admit, current, progress)
        else:
            warning = await admit()
        await self._enforce(current, client)
        return current, warning

    async def _while_checkpointing(
        self,
        admit: Callable[[], Awaitable[str | None]],
        current: ResolvedPolicy,
        progress: Progress | None,
    ) -> str | None:
        """The first checkpoint need not wait for the sandbox. If it fails, the next says why."""

        async def checkpoint() -> None:
            with suppress(RealmError):
                # What counts as a secret is not certain until git inside has been asked.
                if not (await self.guard(current)).hiding.hidden:
                    await self.timeline.catch_up(current.settings.history, progress)

        async with trio.open_nursery() as both:
            both.start_soon(checkpoint)
            try:
                return await admit()
            except RealmError as error:
                refusal = error
                both.cancel_scope.cancel()
        raise refusal

    async def start(self, client: Client, progress: Progress, *, retry: bool) -> list[str]:
        current = await self.policy(client)
        await self.guard(current)
        await self.session.start(partial(self._make_plan, client, current), retry=retry)
        if self.session.machine.state is not State.DEGRADED:
            self.session.check("command", current.settings.mode)
        await self._enforce(current, client)
        await self.guard(current)
        await self.timeline.catch_up(current.settings.history, progress)
        return self._notices(current) + self.timeline.take_notices()

    async def guarded(self, client: Client) -> Keeper:
        """The guard, up to date with the caller's policy and with the files."""
        return await self.guard(await self.policy(client))

    async def guard(self, current: ResolvedPolicy, *, patient: bool = False) -> Keeper:
        rules, started = current.rules, self.started if self.sandbox() else None
        if started and (rules.shared, rules.enforced) != (
            started.rules.shared,
            started.rules.enforced,
        ):
            # The running sandbox is what has to be guarded, whatever the next one will be.
            rules = replace(rules, shared=started.rules.shared, enforced=started.rules.enforced)
        keeper = self.warden.use(rules)
        await self.warden.settle(patient=patient)
        return keeper

    async def begin(
        self,
        current: ResolvedPolicy,
        argv: list[str],
        progress: Progress,
        private: Sequence[str] = (),
    ) -> OpenStep:
        """Guard and checkpoint before a command or a write. If this fails, it must not run."""
        await self.guard(current)
        if await self.timeline.catch_up(current.settings.history, progress):
            # That may have taken long.
            await self.guard(current)
            await self.timeline.catch_up(current.settings.history, progress)
        if not self.warden.keeper:
            raise RealmError(errors.REALM_STOPPING, "the session was stopped", "try again")
        author = self.timeline.begin(redaction.words(argv, private))
        self.warden.enter()
        return author

    async def finish(
        self, current: ResolvedPolicy, author: OpenStep, *, last: bool = True, failed: bool = False
    ) -> list[str]:
        """Make harmless and record what `author` has done, come what may. Gives the notices."""
        notices = []
        if last:
            self.warden.leave()
        try:
            if not self.warden.is_settled():
                with trio.CancelScope(shield=True):
                    await self.warden.settle()
        except RealmError as error:
            notices.append(f"what this command made is not checked yet: {error}; {error.fix}")
            self._on_unguarded(error)
        finally:
            notices += await self.timeline.record(current.settings.history, author, last=last)
        return self._notices(current, failed) + notices

    def _notices(self, current: ResolvedPolicy, failed: bool = False) -> list[str]:
        notices = self.warden.take_notices(failed=failed)
        return [current.untrusted, *notices] if current.untrusted else notices

    def _needs(self, current: ResolvedPolicy) -> dict[Capability, str]:
        risks, keeper = [], self.warden.keeper
        if keeper and not current.rules.enforced:
            for verb, paths in (("read", keeper.hiding.hidden), ("change", keeper.protected)):
                risks += (
                    [f"{verb} {abbreviate(list(map(keeper.rules.relative, paths)))}"]
                    if paths
                    else []
                )
        return current.needs(" and ".join(risks))

    async def policy(self, client: Client) -> ResolvedPolicy:
        """The caller's profile, once the workspace is known to be there and the right one."""
        try:
            folder = os.stat(self.path)
        except OSError:
            raise location.missing(self.path) from None
        if client.found_from != self.path:
            work_trees.check(client.found_from, self.path, client.folders)
        if self._folder and not os.path.samestat(folder, self._folder):
            # The sandbox still holds the folder that used to be at this path.
            self._profiles.clear()
            await self.stop("the workspace was replaced")
        return await self._profiles.get(client.key)

    def _make_plan(self, client: Client, current: ResolvedPolicy) -> SessionPlan:
        chosen, folders = current.selection, client.folders
        # First, since that is what marks this folder as one whose programs are not to be trusted.
        current.write_files()
        driver = chosen.driver.make(folders, client.env)
        self.warden.git_env = (
            {"PATH": driver.context.env["PATH"]} if "PATH" in current.spec.env else {}
        )
        work_trees.remember(self.path, folders)
        self._folder = os.stat(self.path)
        self.started = self._in_force = current
        self._granted = current.granted
        return SessionPlan(
            target=target_of(chosen.driver.name, driver),
            driver=driver,
            spec=current.spec,
            runtime=chosen.runtime.make(folders, client.env) if chosen.runtime else None,
            bridge=chosen.bridge.make(folders, client.env) if chosen.bridge else None,
            needs=self._needs(current),
            required_limits=frozenset(current.settings.limits.given()),
            startup_timeout=current.settings.startup_timeout,
            stop_timeout=current.settings.stop_timeout,
        )

    async def _enforce(self, current: ResolvedPolicy, client: Client) -> None:
        if self.session.machine.state is not State.ACTIVE:
            return
        stack, started = self.session.stack, self.started
        assert stack and started
        if not self.limiter or self.limiter.sandbox is not stack.sandbox:
            self.limiter = Limiter(stack.sandbox, self.jobs, self.audit, self._tasks)
        await self.uplink.use(stack.sandbox, current, client.env)
        if current is self._in_force and current.rules.enforced:
            return
        if current.selection != started.selection:
            raise _restart_needed("the settings of the driver, runtime or bridge have changed")
        require(stack.plan.driver, current.selection.driver.name, self._needs(current))
        if current is self._in_force:
            return
        if current.settings.limits != started.settings.limits:
            raise _restart_needed("the limits have changed")
        refreshable = isinstance(stack.sandbox, Refreshable)
        added = current.granted - self._granted
        if self._granted - current.granted or any(
            m.kind == "write" or not refreshable for m in added
        ):
            raise _restart_needed("files.read_only or files.writable has changed")
        self._granted = current.granted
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
            await self._let_go()
        if self.session.machine.state is State.UNBOUND:
            self._folder = self.started = self._in_force = None

    async def rest(self) -> None:
        if (current := self._in_force) and self.timeline.is_quiet_moment():
            # The next checkpoint says so if this one cannot be made.
            with suppress(RealmError):
                await self.guard(current, patient=True)
                await self.timeline.catch_up(current.settings.history)
        await self.timeline.collect_if_due()
        if not self.visitors and self.session.dormant:
            await self._let_go()
            self.audit.close()

    async def _let_go(self) -> None:
        await self.timeline.close()
        if self.session.dormant or self.session.machine.state is State.UNBOUND:
            await self.warden.close()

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
