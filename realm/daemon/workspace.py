"""An open workspace: its parts, and the way through the gate and the history for each caller."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakValueDictionary

import trio

from realm.audit import chain, redaction
from realm.audit.writer import Audit
from realm.daemon.activity import Activity
from realm.daemon.client import Client
from realm.daemon.jobs import Jobs
from realm.daemon.live_sandbox import LiveSandbox
from realm.daemon.warden import Warden
from realm.guard.keeper import Keeper
from realm.history.recorder import Progress
from realm.history.service import History, OpenStep, open_history
from realm.kernel import atomic, errors
from realm.kernel.errors import RealmError
from realm.kernel.session import Session
from realm.kernel.stack import SessionPlan
from realm.kernel.states import State, Status
from realm.kernel.store import Store
from realm.network.service import Network
from realm.ports import Capability, Mutation
from realm.sandbox.policy_cache import PolicyCache
from realm.sandbox.resolution import ResolvedPolicy
from realm.settings.selection import target_of
from realm.text import abbreviate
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
) -> "Workspace":
    """`parts` closes what this opens, in reverse."""
    folder, jobs = claim.state_folder, activity.jobs
    atomic.discard_drafts(folder, *(folder / name for name in ("etc", "git", "history")))
    session = Session(shared.records, shared.mark, tasks, activity.machine)
    audit = parts.enter_context(closing(Audit(folder / chain.FOLDER, tasks)))
    watcher = parts.enter_context(Watcher(claim.path, shared.watches))
    warden = parts.enter_context(Warden(watcher, claim, audit, session.sandbox, jobs.end_all))
    history = await parts.enter_async_context(open_history(watcher, claim, warden.is_hidden))
    network = parts.enter_context(closing(Network(jobs.hear, audit.deny, tasks)))
    workspace = Workspace(
        claim, session, jobs, activity.policies, audit, watcher, warden, history, network, tasks
    )
    session.machine.subscribe(workspace.on_move)
    parts.callback(session.machine.unsubscribe, workspace.on_move)
    tasks.start_soon(warden.watch)
    return workspace


@dataclass(eq=False)
class Workspace:
    claim: Claim
    session: Session
    jobs: Jobs
    policies: PolicyCache
    audit: Audit
    watcher: Watcher
    warden: Warden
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
        self.claim.keep_for(policy.settings.history.keep_days)
        return policy

    async def guard(self, policy: ResolvedPolicy, *, patient: bool = False) -> Keeper:
        """The guard, up to date with this policy and with the files."""
        rules = policy.rules
        if self.live and self.session.sandbox():
            # The running sandbox is what has to be guarded, whatever the next one will be.
            first = self.live.started.rules
            if (rules.shared, rules.enforced) != (first.shared, first.enforced):
                rules = replace(rules, shared=first.shared, enforced=first.enforced)
        await self.warden.settle(rules, patient=patient)
        return self.warden.keeper

    # The session

    async def admit(
        self, client: Client, policy: ResolvedPolicy, mutation: Mutation, progress: Progress
    ) -> str | None:
        """Pass the gate, and put `policy` in force. Returns the gate's warning, if any."""
        self.network.check(policy, client.env)
        if not policy.rules.enforced:
            await self.guard(policy)
        make_plan = partial(self._make_plan, client, policy) if client.may_start else None
        passing = partial(self.session.admit, mutation, policy.settings.mode, make_plan)
        if make_plan and self.session.machine.state is State.UNBOUND:
            warning = await self._while_checkpointing(passing, policy, progress)
        else:
            warning = await passing()
        await self._enforce(client, policy)
        return warning

    async def _while_checkpointing(
        self,
        passing: Callable[[], Awaitable[str | None]],
        policy: ResolvedPolicy,
        progress: Progress,
    ) -> str | None:
        """The first checkpoint need not wait for the sandbox. If it fails, the next says why."""

        async def checkpoint() -> None:
            with suppress(RealmError):
                # What counts as a secret is not certain until git inside has been asked.
                if not (await self.guard(policy)).hiding.hidden:
                    await self.history.catch_up(policy.settings.history, progress)

        async with trio.open_nursery() as both:
            both.start_soon(checkpoint)
            try:
                return await passing()
            except RealmError as error:
                refusal = error
                both.cancel_scope.cancel()
        raise refusal

    async def start(
        self, client: Client, policy: ResolvedPolicy, progress: Progress, *, retry: bool
    ) -> list[str]:
        """Start the session with no command. Gives the notices."""
        self.network.check(policy, client.env)
        await self.session.start(partial(self._make_plan, client, policy), retry=retry)
        if self.session.machine.state is not State.DEGRADED:
            self.session.check("command", policy.settings.mode)
        await self._enforce(client, policy)
        await self.guard(policy)
        await self.history.catch_up(policy.settings.history, progress)
        return self._notices(policy) + self.history.take_notices()

    def _make_plan(self, client: Client, policy: ResolvedPolicy) -> SessionPlan:
        self._require_open()
        chosen, folders = policy.selection, client.folders
        policy.write_files()
        driver = chosen.driver.make(folders, client.env)
        self.warden.git_env = (
            {"PATH": driver.context.env["PATH"]} if "PATH" in policy.spec.env else {}
        )
        work_trees.remember(self.path, folders)
        self.live, self.stopped = LiveSandbox(policy, self.network, self.jobs, self.audit), False
        return SessionPlan(
            target=target_of(chosen.driver.name, driver),
            driver=driver,
            spec=policy.spec,
            runtime=chosen.runtime.make(folders, client.env) if chosen.runtime else None,
            bridge=chosen.bridge.make(folders, client.env) if chosen.bridge else None,
            needs=self._needs(policy),
            required_limits=frozenset(policy.settings.limits.given()),
            startup_timeout=policy.settings.startup_timeout,
            stop_timeout=policy.settings.stop_timeout,
            attach=self.live.attach,
        )

    def _needs(self, policy: ResolvedPolicy) -> dict[Capability, str]:
        risks, keeper = [], self.warden.keeper
        if not policy.rules.enforced:
            for verb, paths in (("read", keeper.hiding.hidden), ("change", keeper.protected)):
                if paths:
                    risks.append(f"{verb} {abbreviate(list(map(keeper.rules.relative, paths)))}")
        return policy.needs(" and ".join(risks))

    async def _enforce(self, client: Client, policy: ResolvedPolicy) -> None:
        stack, live = self.session.stack, self.live
        if stack and live and self.session.machine.state is State.ACTIVE:
            await self.network.use(policy, client.env)
            if policy is not live.in_force or not policy.rules.enforced:
                await live.enforce(stack, policy, self._needs(policy))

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
    ) -> AsyncIterator[OpenStep]:
        """Make what the block changes one step of the history. `tell` gets the notices.

        The block does not run unless the checkpoint that it can be undone to has been made.
        """
        await self.guard(policy)
        if await self.history.catch_up(policy.settings.history, progress):
            # That may have taken long.
            await self.guard(policy)
            await self.history.catch_up(policy.settings.history, progress)
        with self.history.step(redaction.words(argv, private)) as step:
            try:
                with self.warden.writing():
                    yield step
            finally:
                await self.record(policy, step, tell)

    async def record(
        self, policy: ResolvedPolicy, step: OpenStep, tell: Callable[[str], object]
    ) -> None:
        """Make harmless and record what the step has changed so far, come what may."""
        notices = []
        try:
            if not self.warden.is_settled():
                with trio.CancelScope(shield=True):
                    await self.warden.settle()
        except RealmError as error:
            notices.append(f"what this command made is not checked yet: {error}; {error.fix}")
            self.jobs.end_all(error)
        finally:
            notices += await self.history.record(policy.settings.history, step)
        self.network.flush()
        for notice in self._notices(policy, step.failed) + notices:
            tell(notice)

    def _notices(self, policy: ResolvedPolicy, failed: bool = False) -> list[str]:
        notices = self.warden.take_notices(failed=failed)
        return [policy.untrusted, *notices] if policy.untrusted else notices

    async def tend(self) -> None:
        """What is due every few seconds."""
        if self.live and self.history.is_quiet_moment():
            # The next checkpoint says so if this one cannot be made.
            with suppress(RealmError):
                await self.guard(policy := self.live.in_force, patient=True)
                await self.history.catch_up(policy.settings.history)
        await self.history.collect_if_due()
        # A capture that is under way counts on the watcher being as it found it.
        if not self.history.busy:
            self.watcher.try_again()
