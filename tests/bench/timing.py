"""What the benchmarks share: a scratch user, and taking and printing measurements."""

import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from user import User


def medians(rounds, **contestants):
    """Median milliseconds. The contestants take turns, so that they share the machine's moods."""
    times = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, contestant in contestants.items():
            prepare, action = contestant if isinstance(contestant, tuple) else (None, contestant)
            if prepare:
                prepare()
            start = time.perf_counter()
            action()
            times[name].append((time.perf_counter() - start) * 1000)
    return [statistics.median(values) for values in times.values()]


def report(what, figure, target="", met=None):
    verdict = {True: "met", False: "MISSED", None: ""}[met]
    print(f"{what:<44}{figure:<46}{target:<12}{verdict}", flush=True)


@contextmanager
def newcomer(settings="", env=None):
    with tempfile.TemporaryDirectory() as folder:
        user = User(Path(folder))
        user.env |= env or {}
        user.configure(settings)
        try:
            yield user
        finally:
            user.leave()


def peer(name):
    """A peer's program, if `make test-live` has installed it."""
    path = Path(
        os.environ.get("REALM_LIVE_TOOLS", "/nonexistent"), "agents/node_modules/.bin", name
    )
    return str(path) if path.exists() else None
