"""Turns what the bridge and the supervisor report into moves between active and degraded."""

import trio

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.states import Machine, State
from realm.ports import BridgeEvent

_LISTENING = {State.CONNECTING, State.ACTIVE, State.DEGRADED}


class Health:
    """The health of one start. `life` is cancelled when that start cannot go on."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._troubles: dict[str, tuple[str, str | None]] = {}
        self.life = trio.CancelScope()
        self.runtime_up = trio.Event()
        self.mismatch: RealmError | None = None

    def on_bridge(self, event: BridgeEvent) -> None:
        # A bridge may still speak while it is closed, or after a newer start took its place.
        if self._machine.state not in _LISTENING or self.life.cancel_called:
            return
        if event.kind == "mismatch":
            self.mismatch = RealmError(
                event.code or errors.VERSION_MISMATCH,
                event.reason or "the bridge's peer is not one that it understands",
                f"{event.fix or 'point the bridge at a supported server'}, then run `realm retry`",
            )
            self.life.cancel()
            if self._machine.state is not State.CONNECTING:
                self._machine.move(State.ERROR, self.mismatch.reason, self.mismatch.code)
        elif event.kind == "down":
            self._note("bridge", (event.reason or "the bridge is down", event.code))
        else:
            self._note("bridge", None)

    def on_runtime(self, failure: RealmError | None) -> None:
        if failure is None:
            self.runtime_up.set()
        self._note("runtime", (failure.reason, failure.code) if failure else None)

    def _note(self, part: str, trouble: tuple[str, str | None] | None) -> None:
        if trouble:
            self._troubles[part] = trouble
        else:
            self._troubles.pop(part, None)
        self.settle()

    def settle(self) -> None:
        if self._machine.state is State.ACTIVE and self._troubles:
            self._machine.move(State.DEGRADED, *next(iter(self._troubles.values())))
        elif self._machine.state is State.DEGRADED and not self._troubles:
            self._machine.move(State.ACTIVE, "recovered")
