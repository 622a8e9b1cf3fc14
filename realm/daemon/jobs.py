"""A workspace's commands, in the foreground or not, and the output of those that nobody reads."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import trio

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.states import Status
from realm.ports import Process
from realm.protocol.results import Ending, JobInfo
from realm.streams import LARGE_PIPE, resize_pipe
from realm.text import printable

MAX_RUNNING = 512
MAX_DENIALS = 10
KEPT_FINISHED = 16
LOG_BYTES = 1 << 20


class JobOutput:
    """The last `LOG_BYTES` of a job's output."""

    def __init__(self) -> None:
        self._tail = bytearray()
        self.end = 0
        self.changed = trio.Event()

    def append(self, data: bytes) -> None:
        self._tail += data
        del self._tail[:-LOG_BYTES]
        self.end += len(data)
        self.changed.set()
        self.changed = trio.Event()

    def since(self, offset: int) -> tuple[bytes, int]:
        """What was written from `offset` on, and how many bytes before that are gone."""
        start = self.end - len(self._tail)
        return bytes(self._tail[max(0, offset - start) :]), max(0, start - offset)

    async def collect(self, fd: int) -> None:
        """Read a pipe until it ends or this is cancelled, and close it."""
        try:
            os.set_blocking(fd, False)
            while True:
                await trio.lowlevel.wait_readable(fd)
                with suppress(BlockingIOError):
                    if not (data := os.read(fd, LARGE_PIPE)):
                        return
                    self.append(data)
                    if len(data) >= 1 << 16:
                        resize_pipe(fd, LARGE_PIPE)
                # A job that floods must not take the daemon's time from the other workspaces.
                await trio.sleep(0.01)
        finally:
            with suppress(BlockingIOError):
                self.append(os.read(fd, LARGE_PIPE))
            os.close(fd)


class Job:
    def __init__(self, id: int, argv: list[str], tag: str) -> None:
        self.id = id
        self.argv = argv
        self.tag = tag
        self.started = time.time()
        self.exit_code: int | None = None
        self.process: Process | None = None
        #: Set once it runs with no caller attached.
        self.log: JobOutput | None = None
        #: How it ended, or is being made to.
        self.ending: Ending | None = None
        self.reason = ""
        #: The move that took the sandbox from under it.
        self.lost_to: Status | None = None
        self.notices: list[str] = []
        #: The limits that the sandbox hit while it ran.
        self.breaches: dict[str, RealmError] = {}
        self.on_denial: Callable[[str], object] | None = None
        self._heard: set[str] = set()
        #: A detached job's program runs, or the job is done.
        self.launched = trio.Event()
        self.done = trio.Event()
        self._scope: trio.CancelScope | None = None

    @contextmanager
    def interruptible(self, timeout: float | None = None) -> Iterator[None]:
        deadline = trio.current_time() + timeout if timeout else float("inf")
        with trio.CancelScope(deadline=deadline) as self._scope:
            if self.ending:
                self._scope.cancel()
            yield
        if self._scope.cancelled_caught and not self.ending:
            self.ending = "timed out"

    def tell(self, notice: str) -> None:
        """For its caller, or if it has none, its log."""
        if self.log:
            self.log.append(f"realm: {printable(notice)}\n".encode())
        else:
            self.notices.append(notice)

    def hear(self, denial: RealmError) -> None:
        if denial.reason not in self._heard and len(self._heard) <= MAX_DENIALS:
            self._heard.add(denial.reason)
            too_many = len(self._heard) > MAX_DENIALS
            notice = "more was refused: see `realm why`" if too_many else f"{denial}; {denial.fix}"
            self.tell(notice)
            if self.on_denial:
                self.on_denial(notice)

    def kill(self, reason: str) -> None:
        self.ending, self.reason = self.ending or "killed", self.reason or reason
        if self._scope:
            self._scope.cancel()

    async def end_process(self) -> None:
        process, self.process = self.process, None
        if process:
            with trio.CancelScope(shield=True):
                await process.end()

    def describe(self) -> JobInfo:
        running: Literal["running", "background"] = (
            "running" if self.exit_code is None else "background"
        )
        return {
            "id": self.id,
            "argv": self.argv,
            "state": self.ending if self.done.is_set() else running,
            "exit_code": self.exit_code,
            "started": self.started,
            "detached": self.log is not None,
        }


class Jobs:
    def __init__(self) -> None:
        self.running: dict[int, Job] = {}
        self._finished: dict[int, Job] = {}
        self._added = trio.lowlevel.ParkingLot()

    async def any_running(self) -> None:
        while not self.running:
            await self._added.park()

    def add(self, argv: list[str], tag: str) -> Job:
        if len(self.running) >= MAX_RUNNING:
            raise RealmError(
                errors.LIMIT_EXCEEDED,
                f"a workspace runs at most {MAX_RUNNING} commands at once",
                "wait for some to end, or end them with `realm kill`",
            )
        # As in a shell, numbers stay small: a finished foreground command gives its own back.
        job = Job(max([0, *self.running, *self._finished]) + 1, argv, tag)
        self.running[job.id] = job
        self._added.unpark_all()
        return job

    def retire(self, job: Job) -> None:
        """Only a job with a log is worth remembering."""
        job.ending = job.ending or "exited"
        del self.running[job.id]
        # It refers to the job, and the cycle would keep the command's arguments in memory.
        job.on_denial = None
        job.launched.set()
        job.done.set()
        if job.log:
            job.log.append(b"")
            self._finished[job.id] = job
            if len(self._finished) > KEPT_FINISHED:
                del self._finished[next(iter(self._finished))]

    def all(self) -> list[Job]:
        return sorted([*self._finished.values(), *self.running.values()], key=lambda job: job.id)

    def find(self, id: int) -> Job:
        if job := self.running.get(id) or self._finished.get(id):
            return job
        raise RealmError(
            errors.JOB_NOT_FOUND, f"this workspace has no job {id}", "`realm ps --all` lists them"
        )

    def process_tagged(self, tag: str) -> Process | None:
        return next((job.process for job in self.running.values() if job.tag == tag), None)

    async def kill_all(self, reason: str) -> None:
        """Give every job its SIGTERM, and a little time to act on it."""
        jobs = list(self.running.values())
        for job in jobs:
            job.kill(reason)
        with trio.move_on_after(1.5):
            for job in jobs:
                await job.done.wait()

    def hear(self, denial: RealmError) -> None:
        for job in self.running.values():
            job.hear(denial)

    def end_all(self, error: RealmError) -> None:
        for job in self.running.values():
            job.kill(str(error))

    def lose(self, status: Status) -> None:
        for job in self.running.values():
            job.lost_to = job.lost_to or status
