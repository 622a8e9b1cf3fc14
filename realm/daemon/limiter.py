"""Tells jobs when their sandbox hits a limit, and ends the one that takes all the processes."""

from typing import cast

import trio

from realm.audit.writer import Audit
from realm.daemon.jobs import Jobs
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import bounded
from realm.ports import Metered, Sandbox

_POLL_SECONDS = 0.2
_END_SECONDS = 30
_REASONS = {
    "memory_mb": "the sandbox reached its memory limit of {:.0f} MB, and Linux killed a process",
    "processes": "the sandbox reached its limit of {:.0f} processes and threads",
}


class Limiter:
    """For one sandbox."""

    def __init__(self, sandbox: Sandbox, jobs: Jobs, audit: Audit) -> None:
        self.sandbox = sandbox
        self._meter = cast(Metered, sandbox) if isinstance(sandbox, Metered) else None
        self._jobs = jobs
        self._audit = audit
        self._counts: dict[str, int] = {}
        self._overrun = False

    def check(self) -> None:
        counts = dict(self._meter.breaches()) if self._meter else {}
        hit = [limit for limit, count in counts.items() if count > self._counts.get(limit, 0)]
        self._counts |= counts
        for limit in hit:
            reason = _REASONS[limit].format(self.sandbox.limits.get(limit, 0))
            error = RealmError(
                errors.LIMIT_EXCEEDED, reason, f"to raise it, set {limit} under [limits]"
            )
            untold = [job for job in self._jobs.running.values() if limit not in job.breaches]
            for job in untold:
                job.breaches[limit] = error
            if untold:
                self._audit.deny(error)
        self._overrun |= "processes" in hit

    async def run(self) -> None:
        while self._meter:
            await self._jobs.any_running()
            await trio.sleep(_POLL_SECONDS)
            self.check()
            if self._overrun:
                # Linux only refuses the next fork. A small command is not the cause of that.
                self._overrun = False
                with bounded(_END_SECONDS, "end the command with the most processes"):
                    await self._meter.end_largest(int(self.sandbox.limits["processes"]) // 4)
