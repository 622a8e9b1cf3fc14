"""What belongs to one start of a sandbox: the policy that it began with, and what has changed."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import trio

from realm.audit.writer import Audit
from realm.daemon.jobs import Jobs
from realm.daemon.limiter import Limiter
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import bounded
from realm.kernel.stack import Stack, require
from realm.network.service import Network
from realm.ports import Capability, Refreshable, Sandbox
from realm.sandbox.resolution import ResolvedPolicy


class LiveSandbox:
    def __init__(self, policy: ResolvedPolicy, network: Network, jobs: Jobs, audit: Audit) -> None:
        self.started = self.in_force = policy
        self._granted = policy.granted
        self._network = network
        self._jobs = jobs
        self._audit = audit
        self.limiter: Limiter | None = None

    @asynccontextmanager
    async def attach(self, sandbox: Sandbox, tasks: trio.Nursery) -> AsyncIterator[None]:
        """`tasks` is the session's nursery, which ends with the sandbox."""
        self.limiter = Limiter(sandbox, self._jobs, self._audit)
        tasks.start_soon(self.limiter.run)
        async with self._network.attach(sandbox, tasks):
            yield

    async def enforce(
        self, stack: Stack, policy: ResolvedPolicy, needs: Mapping[Capability, str]
    ) -> None:
        """Bring the sandbox into line with a later caller's policy, or refuse that caller."""
        started = self.started
        if policy.selection != started.selection:
            raise _restart_needed("the settings of the driver, runtime or bridge have changed")
        require(stack.plan.driver, policy.selection.driver.name, needs)
        if policy is self.in_force:
            return
        if policy.settings.limits != started.settings.limits:
            raise _restart_needed("the limits have changed")
        refreshable = isinstance(stack.sandbox, Refreshable)
        added = policy.granted - self._granted
        if self._granted - policy.granted or any(
            m.kind == "write" or not refreshable for m in added
        ):
            raise _restart_needed("files.read_only or files.writable has changed")
        self._granted = policy.granted
        policy.write_files()
        if isinstance(stack.sandbox, Refreshable):
            with bounded(policy.settings.startup_timeout, "update the sandbox's mounts"):
                await stack.sandbox.refresh(policy.spec)
        elif policy.needs() and not set(policy.spec.protected) <= set(started.spec.protected):
            raise _restart_needed("there is another copy of Realm in the workspace to protect")
        self.in_force = policy


def _restart_needed(why: str) -> RealmError:
    return RealmError(
        errors.RESTART_NEEDED,
        f"{why} since the session started",
        "run `realm down`; the next command starts a new session",
    )
