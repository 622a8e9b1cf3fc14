"""One request on its way through the daemon, as its operation sees it."""

import os
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Any

from realm.daemon.activity import Activity
from realm.daemon.client import Client
from realm.daemon.state import Daemon
from realm.daemon.workspace import Workspace
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.ports import Bridge, Command, Process
from realm.protocol.async_wire import AsyncChannel
from realm.protocol.messages import CommandEvent, Interim
from realm.sandbox.resolution import ResolvedPolicy
from realm.sync.copy import Copy
from realm.sync.service import OpenStep
from realm.wire import pack


class Call:
    #: There for an operation that is gated, or that needs `files`.
    policy: ResolvedPolicy

    def __init__(
        self, daemon: Daemon, channel: AsyncChannel, client: Client, activity: Activity
    ) -> None:
        self.daemon = daemon
        self.client = client
        self.activity = activity
        self._channel = channel
        #: None if the operation does not open the workspace, and it was not open.
        self.borrowed: Workspace | None = None
        #: What its lines in the audit log have in common.
        self.id: str | None = None
        #: They go with the result.
        self.notices: list[str] = []

    @property
    def workspace(self) -> Workspace:
        assert self.borrowed
        return self.borrowed

    async def copy(self) -> Copy:
        """The sandbox's copy, up to date. It is made if there is none yet."""
        await self.workspace.sync.before(self.policy, self.progress)
        assert self.workspace.sync.copy
        return self.workspace.sync.copy

    def step(self, argv: list[str]) -> AbstractAsyncContextManager[OpenStep]:
        return self.workspace.step(self.policy, argv, self.progress, self.notices.append)

    def passed_in(self) -> dict[str, str]:
        env = self.client.env
        return {name: env[name] for name in self.policy.settings.pass_env if name in env}

    def private_values(self, given: Mapping[str, str] | None) -> list[str]:
        """What must not be stored even if it turns up in an argument."""
        return [*self.passed_in().values(), *(given or {}).values()]

    def _send_now(self, message: Interim) -> None:
        """Tell the client something before the reply, unless it is not listening."""
        with suppress(OSError):
            self._channel.send_some(pack(message))

    def say(self, text: str) -> None:
        self._send_now(("notice", text))

    def progress(self, done: int, total: int) -> None:
        self._send_now(("progress", (done, total)))

    def announce(self, event: CommandEvent) -> None:
        self._send_now(("event", event))

    async def ask(self, event: CommandEvent) -> Any:
        await self._channel.asend(("event", event))
        _, answer = await self._channel.areceive()
        return answer

    def take_fds(self, count: int) -> list[int]:
        fds = self._channel.take_fds()
        if len(fds) != count:
            close_all(fds)
            raise RealmError(
                errors.LIMIT_EXCEEDED,
                "the command's pipes did not reach the daemon: it is out of file descriptors",
                "run fewer commands at once, or raise `ulimit -n` and run `realm down --all`",
            )
        return fds


class PluginCall:
    """The part of a call that `realm.ports.Call` promises to a plugin."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.workspace = Path(call.client.workspace)

    @property
    def bridge(self) -> Bridge | None:
        return self._call.borrowed.session.bridge if self._call.borrowed else None

    async def spawn(self, command: Command) -> Process:
        if not self._call.borrowed:
            raise RealmError(errors.REALM_UNBOUND, "no session is up", "run `realm up`")
        return await self._call.borrowed.session.spawn(command)


def close_all(fds: list[int]) -> None:
    while fds:
        os.close(fds.pop())
