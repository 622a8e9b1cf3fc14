"""One request on its way through the daemon, as its operation sees it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from realm.daemon.client import Client
from realm.daemon.state import Daemon
from realm.daemon.workspace import Workspace
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.ports import Bridge, Command, Process
from realm.protocol.async_wire import AsyncChannel
from realm.sandbox.resolution import ResolvedPolicy
from realm.wire import pack


class Call:
    #: Set by the gate, so only gated operations have it.
    profile: ResolvedPolicy
    #: What its lines in the audit log have in common.
    id: str | None = None

    def __init__(
        self, daemon: Daemon, channel: AsyncChannel, client: Client, place: Workspace
    ) -> None:
        self.daemon = daemon
        self.client = client
        self.place = place
        self._channel = channel

    @property
    def workspace(self) -> Path:
        return Path(self.place.path)

    @property
    def bridge(self) -> Bridge | None:
        return self.place.session.bridge

    def passed_in(self) -> dict[str, str]:
        env = self.client.env
        return {name: env[name] for name in self.profile.settings.pass_env if name in env}

    def private_values(self, given: Mapping[str, str] | None) -> list[str]:
        """What must not be stored even if it turns up in an argument."""
        return [*self.passed_in().values(), *(given or {}).values()]

    async def spawn(self, command: Command) -> Process:
        return await self.place.session.spawn(command)

    def notify(self, notice: object) -> None:
        """Tell the client something before the reply, unless it is not listening."""
        with suppress(OSError):
            self._channel.send_some(pack(("notice", notice)))

    def say(self, text: str) -> None:
        self.notify([text])

    def progress(self, done: int, total: int) -> None:
        self.notify((done, total))

    async def ask(self, question: str) -> Any:
        await self._channel.asend(("notice", question))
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


def close_all(fds: list[int]) -> None:
    while fds:
        os.close(fds.pop())
