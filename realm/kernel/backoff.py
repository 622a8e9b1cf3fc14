"""Delays between retries, with full jitter."""

import random as _random
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    base: float
    cap: float
    random: Callable[[], float] = _random.random

    def delay(self, attempt: int) -> float:
        """Seconds to wait after failure number `attempt`, counted from 0."""
        # Past 2**64 every cap applies, and a larger power would overflow a float.
        return self.random() * min(self.cap, self.base * 2.0 ** min(attempt, 64))


RUNTIME = Backoff(base=0.5, cap=8)
BRIDGE = Backoff(base=0.5, cap=30)
