"""One workspace's lifecycle: start, stop and retry, and the way to the mutation gate."""

import logging
from collections.abc import Callable

import trio

from realm.kernel.errors import RealmError
from realm.kernel.failures import to_realm_error
from realm.kernel.gate import gate
from realm.kernel.health import Health
from realm.kernel.stack import SessionPlan, Stack
from realm.kernel.states import Machine, State
from realm.kernel.store import Store, new_session_id
from realm.ports import Bridge, Command, Mode, Mutation, Process, Sandbox

log = logging.getLogger(__name__)

_FIXES = {
    State.UNBOUND: "run `realm up`",
    State.CONNECTING: "try again in a moment",
    State.DEGRADED: "wait for it to recover; `realm status` shows why it has not",
    State.ERROR: "run `realm retry`",
    State.STOPPING: "run `realm down` to finish that, or if it cannot, `realm down --all`",
}


class Session:
    def __init__(self, store: Store, owner: str, tasks: trio.Nursery, machine: Machine) -> None:
        self._store = store
        self._owner = owner
        self._tasks = tasks
        self.machine = machine
        # The latest start, and all starts that still have something to tear down.
        self.stack: Stack | None = None
        self._standing: list[Stack] = []
        self._failure: RealmError | None = None
        # Held for the whole life of a start, and during a teardown.
        self._turn = trio.StrictFIFOLock()

    def owns(self, session: str) -> bool:
        return any(stack.session == session for stack in self._standing)

    @property
    def dormant(self) -> bool:
        """Whether forgetting this session would leave nothing behind and lift no refusal."""
        return not self._standing and not self._needs_retry()

    async def start(self, make_plan: Callable[[], SessionPlan], *, retry: bool = False) -> None:
        """Start unless started, and wait for the outcome. Raises what stopped this start."""
        if self.machine.state is State.UNBOUND or (
            self.machine.state is State.ERROR and (retry or not self._needs_retry())
        ):
            stack = Stack(
                new_session_id(self._owner), make_plan(), self._store, Health(self.machine)
            )
            self.stack, self._failure = stack, None
            self._standing.append(stack)
            self.machine.move(State.CONNECTING, "starting")
            # Not the caller's task: a caller that leaves must not undo the start for the rest.
            self._tasks.start_soon(self._live, stack)
        if self.machine.state is State.CONNECTING:
            await self.machine.leave(State.CONNECTING)
            if self._failure:
                raise RealmError(self._failure.code, self._failure.reason, self._failure.fix)

    async def admit(
        self, mutation: Mutation, mode: Mode, make_plan: Callable[[], SessionPlan] | None
    ) -> str | None:
        """Pass the gate, starting from `draw` if needed. Returns the gate's warning, if any."""
        try:
            if make_plan:
                await self.start(make_plan)
            else:
                await self.machine.leave(State.CONNECTING)
        except RealmError:
            if gate(self.machine.state, mode, mutation).refusal:
                raise
        return self.check(mutation, mode)

    def check(self, mutation: Mutation, mode: Mode) -> str | None:
        status = self.machine.status
        verdict = gate(status.state, mode, mutation)
        if verdict.refusal:
            reason = f"the session is {status.state}: {status.reason}"
            raise RealmError(verdict.refusal, reason, _FIXES[status.state])
        return verdict.warning

    async def spawn(self, command: Command) -> Process:
        self.check("command", "fail-closed")
        assert self.stack
        return await (self.stack.plan.runtime or self.stack.sandbox).spawn(command)

    def sandbox(self) -> Sandbox | None:
        """The one that is up."""
        is_up = self.machine.state in (State.ACTIVE, State.DEGRADED)
        return self.stack.sandbox if self.stack and is_up else None

    @property
    def bridge(self) -> Bridge | None:
        return self.stack.plan.bridge if self.stack else None

    async def stop(self, reason: str) -> None:
        """Tear everything down. If that fails the state stays `stopping`, and a repeat resumes."""
        if self.machine.state is State.UNBOUND:
            return
        if self.machine.state is not State.STOPPING:
            self.machine.move(State.STOPPING, reason)
        self._failure = None
        for stack in self._standing:
            stack.health.life.cancel()
        async with self._turn:
            if self.machine.state is State.STOPPING:
                await self._tear_down(list(self._standing))
                self.stack = None
                self.machine.move(State.UNBOUND, reason)

    def _needs_retry(self) -> bool:
        return self.stack is not None and self.stack.needs_retry(self.machine.status.code)

    async def _tear_down(self, stacks: list[Stack]) -> None:
        for stack in stacks:
            await stack.tear_down()
            self._standing.remove(stack)

    async def _live(self, stack: Stack) -> None:
        async with self._turn:
            failure = await self._serve(stack)
            if failure is None or self.machine.state is State.STOPPING:
                return
            log.warning("session %s: %s", stack.session, failure)
            # A running session closes its gate at once. A failed start first removes what it made.
            self._fail(stack, failure, State.ACTIVE, State.DEGRADED)
            try:
                await self._tear_down([stack])
            except RealmError as error:
                log.warning("session %s: %s", stack.session, error)
            self._fail(stack, failure, State.CONNECTING)

    async def _serve(self, stack: Stack) -> RealmError | None:
        try:
            with stack.health.life:
                await trio.lowlevel.checkpoint()
                await self._tear_down(self._standing[: self._standing.index(stack)])
                async with trio.open_nursery() as tasks:
                    await stack.bring_up(tasks)
                    await trio.lowlevel.checkpoint_if_cancelled()
                    self.machine.move(State.ACTIVE, "ready")
                    stack.health.settle()
        except Exception as raw:
            return stack.health.mismatch or to_realm_error(raw, "run the session")
        finally:
            stack.health.life.cancel()
        return stack.health.mismatch

    def _fail(self, stack: Stack, failure: RealmError, *states: State) -> None:
        if stack is self.stack and self.machine.state in states:
            self._failure = failure
            self.machine.move(State.ERROR, failure.reason, failure.code)
