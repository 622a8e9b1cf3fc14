"""Keeps a workspace's network in step with its sandbox and settings, and tells jobs of denials."""

from collections.abc import Callable, Mapping

import trio

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import bounded
from realm.network.egress import Egress
from realm.network.forwards import Forwards
from realm.network.listeners import Listeners
from realm.network.sandbox_network import SandboxNetwork
from realm.network.upstream import Upstream, proxies_in
from realm.policy.hosts import AllowList, Endpoint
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
        tasks: trio.Nursery,
    ) -> None:
        self._tell = tell
        self._audit = audit
        self._tasks = tasks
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

    async def use(self, sandbox: Sandbox, current: ResolvedPolicy, env: Mapping[str, str]) -> None:
        if env is not self._env:
            # It lasts for the session: hosts start `realm mcp` with few of the user's variables.
            self._env, self._upstream.proxies = env, proxies_in(env) or self._upstream.proxies
        self._upstream.pinned = current.settings.network.hosts
        rules = current.network
        if sandbox is self._sandbox and (rules is self._rules or rules == self._rules):
            return
        async with self._lock:
            with bounded(_SECONDS, "set up the sandbox's network"):
                if sandbox is not self._sandbox:
                    await self._attach(sandbox)
                before, self._rules = self._rules, None
                if self._egress:
                    self.clashes = await self._egress.apply(rules)
                elif before or sandbox.spec.allowed != rules.allowed:
                    await _pass_on(sandbox, rules)
                self._rules = rules

    async def _attach(self, sandbox: Sandbox) -> None:
        self.detach()
        if isinstance(sandbox, Wired):
            network = SandboxNetwork(sandbox)
            egress = Egress(network, self._listeners, self._upstream, self._report)
            await egress.start(self._tasks)
            self._egress, self.forwards.network = egress, network
        self._sandbox = sandbox

    def detach(self) -> None:
        if self._egress:
            self._egress.close()
        if self.forwards.network:
            self.forwards.network.close()
        self._sandbox = self._egress = self._rules = self.forwards.network = None

    def end_session(self) -> None:
        self.forwards.close()
        self._env, self._upstream.proxies, self.clashes = {}, {}, []

    def flush(self) -> None:
        if self._egress:
            self._egress.flush()

    def forget_denials(self) -> None:
        """For a new command, whose denials are news again."""
        self._audited.clear()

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
