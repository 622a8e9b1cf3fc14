"""A session's states, the moves between them, and the stream that publishes each move."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import trio

from realm.kernel import errors
from realm.kernel.errors import RealmError


class State(StrEnum):
    UNBOUND = "unbound"
    CONNECTING = "connecting"
    ACTIVE = "active"
    DEGRADED = "degraded"
    ERROR = "error"
    STOPPING = "stopping"


MOVES = {
    State.UNBOUND: {State.CONNECTING},
    State.CONNECTING: {State.ACTIVE, State.ERROR, State.STOPPING},
    State.ACTIVE: {State.DEGRADED, State.ERROR, State.STOPPING},
    State.DEGRADED: {State.ACTIVE, State.ERROR, State.STOPPING},
    State.ERROR: {State.CONNECTING, State.STOPPING},
    State.STOPPING: {State.UNBOUND},
}


@dataclass(frozen=True)
class Status:
    """A state, with why and when the session came to it."""

    state: State
    reason: str
    since: float
    code: str | None = None


class Machine:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._subscribers: list[Callable[[Status], None]] = []
        self._moved = trio.Event()
        self.status = Status(State.UNBOUND, "not started", clock())

    @property
    def state(self) -> State:
        return self.status.state

    def move(self, to: State, reason: str, code: str | None = None) -> None:
        if to not in MOVES[self.state]:
            raise RealmError(
                errors.REALM_INVALID_TRANSITION,
                f"a session cannot go from {self.state} to {to}",
                "run `realm status` to see where the session stands",
            )
        self.status = Status(to, reason, self._clock(), code)
        self._moved.set()
        self._moved = trio.Event()
        for subscriber in self._subscribers:
            subscriber(self.status)

    def subscribe(self, subscriber: Callable[[Status], None]) -> None:
        self._subscribers.append(subscriber)

    def unsubscribe(self, subscriber: Callable[[Status], None]) -> None:
        self._subscribers.remove(subscriber)

    async def next_move(self) -> None:
        await self._moved.wait()

    async def leave(self, state: State) -> None:
        """Wait until the session is in any state but `state`."""
        while self.state is state:
            await self.next_move()
