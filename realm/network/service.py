"""Keeps a workspace's network in step with its sandbox and settings, and tells jobs of denials."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, suppress

import trio

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import bounded
from realm.network.egress import Egress
from realm.network.forwards import Forwards
from realm.network.listeners import Listeners
from realm.network.proxies import proxies_in
from realm.network.sandbox_network import SandboxNetwork
from realm.network.upstream import Upstream
from realm.policy.hosts import LOCALHOST, AllowList, Endpoint
from realm.ports import Allowing, Sandbox, Wired
from realm.sandbox.resolution import ResolvedPolicy

_SECONDS = 90
# So that a command cannot push the rest out of the audit log.
_MAX_AUDITED = 200


class Network:
    def __init__(
        self,
        tell: Callable[[RealmError], None],
        audit: Callable[[RealmError], None],
        audit_connection: Callable[[str], object],
        tasks: trio.Nursery,
    ) -> None:
        self._tell = tell
        self._audit_connection = audit_connection
        self._reached: set[Endpoint] = set()
        self._audit = audit
        self._listeners = Listeners(tasks, self._report)
        self._upstream = Upstream()
        self.forwards = Forwards(self._listeners)
        self._lock = trio.Lock()
        self._sandbox: Sandbox | None = None
        self._egress: Egress | None = None
        self._rules: AllowList | None = None
        self._env: Mapping[str, str] = {}
        #: What the last change could not open, because its port is in use.
        self.clashes: list[Endpoint] = []
        self._audited: set[str] = set()

    @asynccontextmanager
    async def attach(self, sandbox: Sandbox, tasks: trio.Nursery) -> AsyncIterator[None]:
        """Serve one sandbox, from its start to its end. Nothing is allowed until `use`."""
        with ExitStack() as parts:
            parts.callback(self._detach)
            if isinstance(sandbox, Wired):
                network = parts.enter_context(closing(SandboxNetwork(sandbox)))
                egress = Egress(network, self._listeners, self._upstream, self._report, self._reach)
                parts.callback(egress.close)
                with bounded(_SECONDS, "set up the sandbox's network"):
                    await egress.start(tasks)
                self._egress, self.forwards.network = egress, network
            self._sandbox = sandbox
            yield

    def _detach(self) -> None:
        self._sandbox = self._egress = self._rules = self.forwards.network = None

    def check(self, policy: ResolvedPolicy, env: Mapping[str, str]) -> None:
        """Refuse a caller whose proxy is needed and cannot be used. No other caller gets it."""
        if env is not self._env and any(one.host != LOCALHOST for one in policy.network.allowed):
            proxies_in(env)

    async def use(self, policy: ResolvedPolicy, env: Mapping[str, str]) -> None:
        if not (sandbox := self._sandbox):
            return
        if env is not self._env:
            with suppress(RealmError):
                # They last for the session: hosts start `realm mcp` with few of the variables.
                self._upstream.proxies = proxies_in(env) or self._upstream.proxies
                self._env = env
        self._upstream.pinned = policy.settings.network.hosts
        self.forwards.use(policy.settings.network.forward)
        rules = policy.network
        if rules is self._rules or rules == self._rules:
            return
        async with self._lock:
            if sandbox is not self._sandbox:
                return
            with bounded(_SECONDS, "update the sandbox's allow-list"):
                before, self._rules = self._rules, None
                if self._egress:
                    self.clashes = await self._egress.apply(rules)
                elif before or sandbox.spec.allowed != rules.allowed:
                    await _pass_on(sandbox, rules)
            if sandbox is self._sandbox:
                self._rules = rules

    def close(self) -> None:
        """End what lasts for a session, even if its sandbox dies: the forwards and the proxy."""
        self.forwards.close()
        self._env, self._upstream.proxies, self.clashes = {}, None, []

    def flush(self) -> None:
        if self._egress:
            self._egress.flush({one["host_port"] for one in self.forwards.listed()})

    def forget_audited(self) -> None:
        """For a new command or a review, to which each denial and each host is news again."""
        self._audited.clear()
        self._reached.clear()

    def _reach(self, target: Endpoint) -> None:
        if target not in self._reached and len(self._reached) < _MAX_AUDITED:
            self._reached.add(target)
            self._audit_connection(str(target))

    def _report(self, error: RealmError) -> None:
        self._tell(error)
        if error.reason not in self._audited and len(self._audited) <= _MAX_AUDITED:
            self._audited.add(error.reason)
            if len(self._audited) > _MAX_AUDITED:
                reason = "further denials are not logged until the next command"
                error = RealmError(errors.EGRESS_DENIED, reason, "see what the job is doing")
            self._audit(error)


async def _pass_on(sandbox: Sandbox, rules: AllowList) -> None:
    if not isinstance(sandbox, Allowing):
        reason = "the allow-list has changed, and this driver cannot take that while it runs"
        raise RealmError(errors.RESTART_NEEDED, reason, "run `realm down`")
    await sandbox.allow(rules.allowed)
