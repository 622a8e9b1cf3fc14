"""An open workspace: its parts, and the way through the gate and the history for each caller."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

import trio

from realm.audit import chain
from realm.audit.writer import Audit
from realm.daemon.activity import Activity
from realm.daemon.client import Client
from realm.daemon.jobs import Jobs
from realm.daemon.live_sandbox import LiveSandbox, restart_needed
from realm.history.recorder import Progress
from realm.history.service import History, open_history
from realm.kernel import atomic, errors
from realm.kernel.errors import RealmError
from realm.kernel.session import Session
from realm.kernel.stack import SessionPlan
from realm.kernel.states import State, Status
from realm.kernel.store import Store
from realm.network.service import Network
from realm.policy import redaction
from realm.ports import Mutation
from realm.sandbox.policy_cache import PolicyCache
from realm.sandbox.resolution import ResolvedPolicy
from realm.settings.selection import target_of
from realm.sync.copy import Copy
from realm.sync.secrets import Secrets
from realm.sync.service import OpenStep, Sync
from realm.workspace import work_trees
from realm.workspace.claims import Claim
from realm.workspace.watcher import WatchBudget, Watcher


@dataclass(frozen=True)
class Shared:
    """What all of a daemon's workspaces use."""

    records: Store
    #: The mark on this state folder's sandboxes.
    mark: str
    watches: WatchBudget


async def open_workspace(
    claim: Claim, activity: Activity, shared: Shared, parts: AsyncExitStack, tasks: trio.Nursery
) -> Workspace:
    """`parts` closes what this opens, in reverse."""
    folder, jobs = claim.state_folder, activity.jobs
    atomic.discard_drafts(folder, *(folder / name for name in ("etc", "history")))
    session = Session(shared.records, shared.mark, tasks, activity.machine)
    audit = parts.enter_context(closing(Audit(folder / chain.FOLDER, tasks)))
    watcher = parts.enter_context(Watcher(claim.path, shared.watches, str(folder)))
    secrets = Secrets(claim.path, folder)
    history = await parts.enter_async_context(open_history(watcher, claim, secrets.is_hidden))
    sync = parts.enter_context(closing(Sync(watcher, claim, history, secrets, audit)))
    network = Network(jobs.hear, audit.deny, lambda to: audit.note("connection", host=to), tasks)
    parts.callback(network.close)
    workspace = Workspace(
        claim, session, jobs, activity.policies, audit, watcher, sync, history, network, tasks
    )
    session.machine.subscribe(workspace.on_move)
    parts.callback(session.machine.unsubscribe, workspace.on_move)
    tasks.start_soon(sync.watch)
    return workspace


@dataclass(eq=False)
class Workspace:
    claim: Claim
    session: Session
    jobs: Jobs
    policies: PolicyCache
    audit: Audit
    watcher: Watcher
    sync: Sync
    history: History
    network: Network
    tasks: trio.Nursery
    #: The latest start's, until the session is stopped.
    live: LiveSandbox | None = None
    #: Whether the session was stopped, and no other started since.
    stopped: bool = False
    #: Why nothing new may start.
    closing: str | None = None
    _file_locks: WeakValueDictionary[str, trio.Lock] = field(default_factory=WeakValueDictionary)

    def __post_init__(self) -> None:
        self.path = self.claim.path
        self.sync.stop, self.sync.mount = self._stop_for_a_new_copy, self._mount
        #: Whether the sandbox lacks a mount that it can only get at a start.
        self._lacks_a_mount = False

    def on_move(self, status: Status) -> None:
        if status.state in (State.ERROR, State.STOPPING):
            self.jobs.lose(status)
        if status.state is State.STOPPING:
            self.network.close()
        session, code = self.session.stack and self.session.stack.session, status.code
        fields = {"session": session, "reason": status.reason, "code": code and str(code)}
        self.audit.note("state", state=str(status.state), **fields)

    def file_lock(self, path: str) -> trio.Lock:
        return self._file_locks.setdefault(path, trio.Lock())

    async def policy_for(self, client: Client) -> ResolvedPolicy:
        if client.found_from != self.path:
            work_trees.check(client.found_from, self.path, client.folders)
        policy = await self.policies.get(client.key)
        self.claim.keep_for((kept := policy.settings.history).keep_days, kept.max_store_mb)
        return policy

    # The session

    async def admit(
        self, client: Client, policy: ResolvedPolicy, mutation: Mutation, progress: Progress
    ) -> str | None:
        """Pass the gate, and put `policy` in force. Returns the gate's warning, if any."""
        self.network.check(policy, client.env)
        if client.may_start or not self.session.dormant:
            await self._prepare(policy, progress)
        make_plan = partial(self._make_plan, client, policy) if client.may_start else None
        warning = await self.session.admit(mutation, policy.settings.mode, make_plan)
        await self._enforce(client, policy)
        return warning

    async def start(
        self, client: Client, policy: ResolvedPolicy, progress: Progress, *, retry: bool
    ) -> list[str]:
        """Start the session with no command. Gives the notices."""
        self.network.check(policy, client.env)
        await self._prepare(policy, progress)
        await self.session.start(partial(self._make_plan, client, policy), retry=retry)
        if self.session.machine.state is not State.DEGRADED:
            self.session.check("command", policy.settings.mode)
        await self._enforce(client, policy)
        return self._notices(policy)

    async def _prepare(self, policy: ResolvedPolicy, progress: Progress) -> None:
        await self.sync.before(policy, progress)
        if self._lacks_a_mount and self.session.sandbox():
            why = "a dependency folder or a shared path has changed"
            if self.jobs.running:
                raise restart_needed(why)
            await self.stop(why)

    async def _mount(self, copy: Copy) -> None:
        if self.live and (sandbox := self.session.sandbox()):
            try:
                self._lacks_a_mount = not await self.live.mount(sandbox, copy)
            except RealmError:
                self._lacks_a_mount = True

    async def _stop_for_a_new_copy(self, why: str) -> None:
        if not self.session.dormant:
            await self.stop(f"the sandbox needs a new copy, because {why}")

    def _make_plan(self, client: Client, policy: ResolvedPolicy) -> SessionPlan:
        self._require_open()
        chosen, folders = policy.selection, client.folders
        assert self.sync.copy
        policy.write_files()
        driver = chosen.driver.make(folders, client.env)
        work_trees.remember(self.path, folders)
        self.live, self.stopped = LiveSandbox(policy, self.network, self.jobs, self.audit), False
        self._lacks_a_mount = False
        return SessionPlan(
            target=target_of(chosen.driver.name, driver),
            driver=driver,
            spec=self.live.spec(self.sync.copy),
            runtime=chosen.runtime.make(folders, client.env) if chosen.runtime else None,
            bridge=chosen.bridge.make(folders, client.env) if chosen.bridge else None,
            required_limits=frozenset(policy.settings.limits.given()),
            startup_timeout=policy.settings.startup_timeout,
            stop_timeout=policy.settings.stop_timeout,
            attach=self.live.attach,
        )

    async def _enforce(self, client: Client, policy: ResolvedPolicy) -> None:
        stack, live = self.session.stack, self.live
        if stack and live and self.session.machine.state is State.ACTIVE:
            await self.network.use(policy, client.env)
            if policy is not live.in_force:
                await live.enforce(stack, policy)
            if not live.is_mounted and self.sync.copy:
                # A sync may have changed them while the sandbox was starting.
                await self._mount(self.sync.copy)
                live.is_mounted = True

    def _require_open(self) -> None:
        if self.closing:
            raise RealmError(errors.REALM_STOPPING, self.closing, "try again")
        self.claim.require_current()

    async def stop(self, reason: str) -> None:
        # A caller who leaves halfway must not leave the session stuck in `stopping`.
        with trio.CancelScope(shield=True):
            await self.jobs.kill_all(reason)
            await self.session.stop(reason)
        if self.session.machine.state is State.UNBOUND:
            self.live, self.stopped = None, True

    # Steps

    @asynccontextmanager
    async def step(
        self,
        policy: ResolvedPolicy,
        argv: list[str],
        progress: Progress,
        tell: Callable[[str], object],
        private: Sequence[str] = (),
        *,
        attached: bool = True,
    ) -> AsyncIterator[OpenStep]:
        """Make what the block changes in the copy one step of the history, in the user's folder.

        `tell` gets the notices. Raises if an `attached` step's changes cannot go out.
        """
        await self.sync.before(policy, progress)
        with self.sync.step(redaction.words(argv, private), tell, attached=attached) as step:
            try:
                yield step
            except BaseException:
                # The first failure is the one to report.
                step.tells_of_failure = True
                raise
            finally:
                await self.send_out(policy, step)

    async def send_out(
        self, policy: ResolvedPolicy, step: OpenStep, *, lingers: bool = False
    ) -> None:
        """Send out and record what the step has changed so far, come what may."""
        try:
            await self.sync.after(policy, step, lingers=lingers)
        except RealmError as error:
            if step.attached and not step.tells_of_failure:
                raise
            step.tell(f"{error}; {error.fix}")
        finally:
            self.network.flush()
            for notice in self._notices(policy, step):
                step.tell(notice)

    def _notices(self, policy: ResolvedPolicy, step: OpenStep | None = None) -> list[str]:
        failed, is_a_jobs = (step.failed, not step.attached) if step else (False, False)
        notices = self.sync.take_notices(failed=failed, keep=is_a_jobs)
        if self.live and not is_a_jobs:
            notices += self.live.unsaid([*policy.needs.notices, *self.network.forwards.troubles])
        return [policy.untrusted, *notices] if policy.untrusted else notices

    async def tend(self) -> None:
        """What is due every few seconds."""
        await self.history.collect_if_due()
        # A capture that is under way counts on the watcher being as it found it.
        if not self.history.busy:
            self.watcher.try_again()
