"""The `anda` entry point: the handshake, and the watch that repeats it."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Literal

import trio

from realm.kernel import backoff
from realm.ports import Bridge, BridgeEvent, Context, RealmError
from realm_anda.server import Server
from realm_anda.settings import ANDA_UNREACHABLE, AndaSettings

# Ahead of the kernel's own deadline, whose error could not say why.
_MARGIN_SECONDS = 0.05


class AndaBridge(Bridge):
    Settings = AndaSettings
    unreachable = ANDA_UNREACHABLE
    settings: AndaSettings

    def __init__(self, settings: AndaSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.server = Server(settings)
        self._listeners: list[Callable[[BridgeEvent], None]] = []
        self._state = "closed"
        self._seen: dict[str, Any] = {}
        self._failure: RealmError | None = None
        self._watching = trio.CancelScope()
        self._stopped: trio.Event | None = None

    def private_files(self) -> list[str]:
        return [file for file in (self.settings.token_file, self.settings.api_key_file) if file]

    def subscribe(self, listener: Callable[[BridgeEvent], None]) -> None:
        self._listeners.append(listener)

    def _emit(self, kind: Literal["up", "down", "mismatch"], error: RealmError | None) -> None:
        self._failure = error
        if kind != self._state:
            self._state = kind
            details = (error.code, error.reason, error.fix) if error else (None, "", "")
            for listener in self._listeners:
                listener(BridgeEvent(kind, time.time(), *details))

    async def _shake_hands(self) -> None:
        """Return once the server is up. A mismatch or a refusal is raised, and never retried."""
        attempt = 0
        while True:
            try:
                found = await self.server.information()
            except RealmError as error:
                if error.code != ANDA_UNREACHABLE:
                    self._emit("mismatch", error)
                    raise
                self._emit("down", error)
                await trio.sleep(backoff.BRIDGE.delay(attempt))
                attempt += 1
            else:
                self._seen = {"engines": len(found.engines), "start_time_ms": found.start_time_ms}
                self._emit("up", None)
                return

    async def connect(self, deadline: float, tasks: trio.Nursery) -> None:
        if self._stopped is not None:
            return
        with trio.move_on_at(deadline - _MARGIN_SECONDS):
            await self._shake_hands()
            self._stopped = trio.Event()
            tasks.start_soon(self._watch, self._stopped)
            return
        raise self._failure or RealmError(
            ANDA_UNREACHABLE, "the Anda server gave no answer in time", "raise startup_timeout"
        )

    async def _watch(self, stopped: trio.Event) -> None:
        try:
            with self._watching:
                while True:
                    await trio.sleep(self.settings.interval)
                    await self._shake_hands()
        except RealmError:
            # The mismatch has gone out as an event.
            return
        finally:
            stopped.set()

    def snapshot(self) -> Mapping[str, Any]:
        return {"url": self.settings.url, "state": self._state, **self._seen}

    async def close(self) -> None:
        self._watching.cancel()
        if self._stopped is not None:
            await self._stopped.wait()
        self._state = "closed"
