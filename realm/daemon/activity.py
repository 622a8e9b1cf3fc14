"""What has gone on at one path. It holds no resource, so it can outlast an open workspace."""

from collections import deque

from realm.daemon.jobs import Jobs
from realm.kernel.states import Machine, State, Status
from realm.sandbox.policy_cache import PolicyCache
from realm.workspace.claims import Claim

_KEPT_MOVES = 256


class Activity:
    """`status`, `events`, `ps` and `logs` still have to tell of a session that has ended."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.machine = Machine()
        self.moves: deque[Status] = deque(maxlen=_KEPT_MOVES)
        self.move_count = 0
        self.jobs = Jobs()
        self.policies = PolicyCache(path)
        self._claim: Claim | None = None
        self.connections = 0
        self.machine.subscribe(self._on_move)

    def belong_to(self, claim: Claim) -> None:
        """Another folder at this path gets neither the jobs nor the policy of the last."""
        if claim.is_new or not self._claim or claim.state_folder != self._claim.state_folder:
            self.start_afresh()
        self._claim = claim

    def is_of_an_earlier_folder(self) -> bool:
        return self._claim is not None and self._claim.is_replaced()

    def start_afresh(self) -> None:
        self.jobs, self.policies, self._claim = Jobs(), PolicyCache(self.path), None

    def clear_failure(self, reason: str) -> None:
        """What a stop comes to when the workspace is closed, and so has no session."""
        if self.machine.state is State.ERROR:
            self.machine.move(State.STOPPING, reason)
        if self.machine.state is State.STOPPING:
            self.machine.move(State.UNBOUND, reason)

    def _on_move(self, status: Status) -> None:
        self.moves.append(status)
        self.move_count += 1
