"""A fake for each port. None of them runs anything: they record calls, wait, and fail on cue."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import trio

from realm.ports import (
    Bridge,
    BridgeEvent,
    Code,
    Command,
    Context,
    Exit,
    Model,
    Process,
    Runtime,
    Sandbox,
    SandboxDriver,
    SandboxSpec,
)

_CONTEXT = Context(owner="fake", folder=Path("/nonexistent"), env={})


class Script:
    """What fakes were asked, and how they should answer. Fakes that share one share its log."""

    def __init__(self) -> None:
        #: Names such as "driver.create", in order.
        self.calls: list[str] = []
        #: Seconds that a call takes.
        self.delays: dict[str, float] = {}
        self._failures: dict[str, list[Exception]] = defaultdict(list)

    def fail_next(self, call: str, error: Exception, times: int = 1) -> None:
        self._failures[call] += [error] * times

    async def play(self, call: str) -> None:
        self.calls.append(call)
        await trio.sleep(self.delays.get(call, 0))
        if self._failures[call]:
            raise self._failures[call].pop(0)


class FakeProcess(Process):
    def __init__(self, script: Script) -> None:
        self._script = script

    async def wait(self) -> Exit:
        await self._script.play("process.wait")
        return Exit(0)

    def signal(self, number: int) -> None:
        self._script.calls.append("process.signal")

    async def end(self) -> None:
        await self._script.play("process.end")


class FakeSandbox(Sandbox):
    def __init__(self, session: str, spec: SandboxSpec, script: Script) -> None:
        self.id = f"fake-{session}"
        self.spec = spec
        self._script = script
        self._dead = trio.Event()

    def die(self) -> None:
        self._dead.set()

    async def spawn(self, command: Command) -> Process:
        await self._script.play("sandbox.spawn")
        return FakeProcess(self._script)

    async def wait(self) -> str:
        await self._dead.wait()
        return "it was told to"


class FakeDriver(SandboxDriver):
    def __init__(
        self, settings: Any = None, context: Context = _CONTEXT, script: Script | None = None
    ) -> None:
        super().__init__(settings or Model(), context)
        self.script = script or Script()
        self.sandboxes: dict[str, FakeSandbox] = {}
        #: Sessions whose sandbox outlives `remove`.
        self.immortal: set[str] = set()

    async def probe(self) -> None:
        await self.script.play("driver.probe")

    async def create(self, session: str, spec: SandboxSpec) -> Sandbox:
        # Before the delay or the failure, as a real one may exist by then.
        sandbox = self.sandboxes.setdefault(session, FakeSandbox(session, spec, self.script))
        await self.script.play("driver.create")
        return sandbox

    async def list(self) -> list[str]:
        await self.script.play("driver.list")
        return sorted(self.sandboxes)

    async def remove(self, session: str) -> None:
        await self.script.play("driver.remove")
        if session in self.sandboxes and session not in self.immortal:
            self.sandboxes.pop(session).die()


class FakeRuntime(Runtime):
    crash_loop = Code("FAKE_CRASH_LOOP", retryable=True)

    def __init__(
        self, settings: Any = None, context: Context = _CONTEXT, script: Script | None = None
    ) -> None:
        super().__init__(settings or Model(), context)
        self.script = script or Script()
        #: Set it to False to crash the runtime.
        self.running = False

    async def start(self, sandbox: Sandbox, tasks: trio.Nursery) -> None:
        await self.script.play("runtime.start")
        self.running = True

    async def alive(self) -> bool:
        await self.script.play("runtime.alive")
        return self.running

    async def stop(self) -> None:
        await self.script.play("runtime.stop")
        self.running = False

    async def spawn(self, command: Command) -> Process:
        await self.script.play("runtime.spawn")
        return FakeProcess(self.script)


class FakeBridge(Bridge):
    unreachable = Code("FAKE_UNREACHABLE", retryable=True)
    mismatch = Code("FAKE_MISMATCH")

    def __init__(
        self, settings: Any = None, context: Context = _CONTEXT, script: Script | None = None
    ) -> None:
        super().__init__(settings or Model(), context)
        self.script = script or Script()
        self._listeners: list[Callable[[BridgeEvent], None]] = []
        self._last = "never"

    def emit(self, kind: Literal["up", "down", "mismatch"]) -> None:
        self._last = kind
        code = {"down": self.unreachable, "mismatch": self.mismatch}.get(kind)
        for listener in self._listeners:
            listener(BridgeEvent(kind, time.time(), code))

    def subscribe(self, listener: Callable[[BridgeEvent], None]) -> None:
        self.script.calls.append("bridge.subscribe")
        self._listeners.append(listener)

    async def connect(self, deadline: float, tasks: trio.Nursery) -> None:
        await self.script.play("bridge.connect")
        self.emit("up")

    def snapshot(self) -> Mapping[str, Any]:
        return {"last": self._last}

    async def close(self) -> None:
        await self.script.play("bridge.close")
