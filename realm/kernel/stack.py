"""One start's sandbox, runtime and bridge: bringing them up, and taking them down again."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace

import trio

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import bounded
from realm.kernel.health import Health
from realm.kernel.reaper import sweep
from realm.kernel.store import Record, Store, Target
from realm.kernel.supervisor import supervise
from realm.ports import Bridge, Mount, Runtime, Sandbox, SandboxDriver, SandboxSpec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SessionPlan:
    """Everything that a start is made from."""

    target: Target
    driver: SandboxDriver
    spec: SandboxSpec
    runtime: Runtime | None = None
    bridge: Bridge | None = None
    # Those of `spec.limits` that the user set.
    required_limits: frozenset[str] = frozenset()
    startup_timeout: float = 30
    stop_timeout: float = 10
    # Entered once the sandbox exists, and left before it is removed.
    attach: Callable[[Sandbox, trio.Nursery], AbstractAsyncContextManager[object]] | None = None


def for_driver(driver: SandboxDriver, spec: SandboxSpec) -> SandboxSpec:
    """A driver without `shows-copy` gets the copy as its workspace, and at the user's path too."""
    if not spec.copy or "shows-copy" in driver.capabilities:
        return spec
    mounts = (*spec.mounts, Mount("write", str(spec.workspace), str(spec.copy)))
    ordered = sorted(mounts, key=lambda mount: mount.target.split("/"))
    return replace(spec, workspace=spec.copy, copy=None, mounts=tuple(ordered))


class Stack:
    sandbox: Sandbox

    def __init__(self, session: str, plan: SessionPlan, store: Store, health: Health) -> None:
        self.session = session
        self.plan = plan
        self.health = health
        self._store = store
        # What a teardown still has to undo, so that an interrupted one can resume.
        self._recorded = False
        self._runtime: Runtime | None = None
        self._bridge: Bridge | None = None

    async def bring_up(self, tasks: trio.Nursery) -> None:
        plan = self.plan
        with trio.move_on_after(plan.startup_timeout) as budget:
            await self._create()
            await tasks.start(self._attend, tasks)
            if plan.runtime:
                self._runtime = plan.runtime
                tasks.start_soon(supervise, plan.runtime, self.sandbox, self.health.on_runtime)
                await self.health.runtime_up.wait()
            if plan.bridge:
                self._bridge = plan.bridge
                plan.bridge.subscribe(self.health.on_bridge)
                await plan.bridge.connect(budget.deadline, tasks)
        if budget.cancelled_caught:
            raise RealmError(
                self._bridge.unreachable if self._bridge else errors.STARTUP_BUDGET_EXCEEDED,
                f"the {self._slowest()} was not ready within {plan.startup_timeout:g} s",
                "run `realm doctor`, or raise startup_timeout in the settings",
            )

    def _slowest(self) -> str:
        return "bridge" if self._bridge else "runtime" if self._runtime else "sandbox"

    async def _create(self) -> None:
        plan = self.plan
        await plan.driver.probe()
        spec = replace(plan.spec, needs=plan.runtime.needs()) if plan.runtime else plan.spec
        record = Record(
            session=self.session, workspace=str(spec.workspace), **plan.target.model_dump()
        )
        self._recorded = True
        written = await trio.to_thread.run_sync(self._store.write, record, None)
        self.sandbox = await plan.driver.create(self.session, for_driver(plan.driver, spec))
        record = record.model_copy(update={"sandbox": self.sandbox.id})
        await trio.to_thread.run_sync(self._store.write, record, written)
        if lacking := sorted(plan.required_limits - self.sandbox.limits.keys()):
            raise RealmError(
                errors.CAPABILITY_MISSING,
                f"the {plan.target.driver} driver cannot enforce {', '.join(lacking)} here",
                "remove that from [limits], or see `realm doctor` for how to get cgroups",
            )

    async def _attend(self, tasks: trio.Nursery, task_status: trio.TaskStatus[None]) -> None:
        async with self.plan.attach(self.sandbox, tasks) if self.plan.attach else nullcontext():
            task_status.started()
            how = await self.sandbox.wait()
        raise RealmError(
            errors.SANDBOX_DIED, f"the sandbox ended: {how}", "the next command starts a new one"
        )

    def needs_retry(self, code: str | None) -> bool:
        """Whether only the user's `realm retry` may start again after this failure."""
        runtime = self.plan.runtime
        return bool(self.health.mismatch or (runtime and code == runtime.crash_loop))

    async def tear_down(self) -> None:
        plan = self.plan
        with bounded(plan.stop_timeout, "stop the session", errors.REALM_STOPPING):
            # A bridge or runtime that fails or hangs must not keep the sandbox alive.
            if self._bridge:
                await _try(self._bridge.close, plan.stop_timeout / 4, "close the bridge")
                self._bridge = None
            if self._runtime:
                await _try(self._runtime.stop, plan.stop_timeout / 4, "stop the runtime")
                self._runtime = None
            if self._recorded:
                await plan.driver.remove(self.session)
                await sweep(plan.driver, lambda session: session == self.session)
                self._store.delete(self.session)
                self._recorded = False


async def _try(step: Callable[[], Awaitable[None]], seconds: float, doing: str) -> None:
    try:
        with bounded(seconds, doing):
            await step()
    except RealmError as error:
        log.warning("%s", error)
