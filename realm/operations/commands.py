"""The operations that run a command: attached to its caller, or detached as a job."""

import os
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, Literal

import trio
from pydantic import AfterValidator, Field

from realm.daemon.jobs import Job, JobOutput
from realm.folders import within
from realm.kernel import errors
from realm.kernel.errors import Code, RealmError
from realm.kernel.failures import to_realm_error
from realm.kernel.states import State
from realm.operations.call import Call, close_all
from realm.operations.parameters import CString, Size, require_c_string
from realm.policy import hosts
from realm.ports import Command, Exit, Model, Terminal
from realm.sandbox import shell
from realm.settings.model import Seconds

_ATTEMPTS = 3
_PATIENCE_SECONDS = 2
_CAUSE_SECONDS = 0.5
_FIRST_LOOK_SECONDS = 0.03
_STATUS = {"timed out": 124, "killed": 128 + signal.SIGTERM}


def _runnable(argv: list[str]) -> list[str]:
    if not argv or not argv[0]:
        raise ValueError("name a program to run, as in: realm run -- ls -l")
    require_c_string("".join(argv))
    return argv


def _variables(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not name or "=" in name:
            raise ValueError("a variable's name cannot be empty or hold '='")
        require_c_string(name + value)
    return env


class Detach(Model):
    argv: Annotated[list[str], AfterValidator(_runnable)]
    #: Whether `argv` is one line of shell.
    shell: bool = False
    #: For a `cd` to last from one line to the next.
    shell_name: Annotated[str, Field(pattern="^[0-9a-z]{0,64}$")] = ""
    moves: bool = True
    #: Absolute, or relative to the workspace.
    cwd: CString = ""
    env: Annotated[dict[str, str], AfterValidator(_variables)] | None = None
    timeout: Seconds | None = None


class Run(Detach):
    #: What each descriptor that came with the request is for.
    streams: list[Literal["stdin", "stdout", "stderr", "keys", "screen"]]
    #: Rows, columns and modes.
    terminal: tuple[Size, Size, list[Any] | None] | None = None
    #: The client's own name for the job, to signal it before it has an id.
    tag: str = ""


def _command(
    call: Call, params: Detach, fds: dict[str, int], terminal: Terminal | None = None
) -> Command:
    workspace = cwd = call.place.path
    if params.cwd and params.cwd != workspace:
        cwd = os.path.realpath(os.path.join(workspace, params.cwd))
        if not within(cwd, workspace):
            raise RealmError(
                errors.PATH_ESCAPE,
                f"the folder {params.cwd} is outside the workspace {workspace}",
                "choose a folder in the workspace",
            )
        if not os.path.isdir(cwd):
            raise RealmError(
                errors.SCHEMA_INVALID, f"there is no folder {cwd}", "make it, or choose another"
            )
    env = {**call.profile.spec.env, **call.passed_in(), "PWD": cwd, **(params.env or {})}
    stdio = fds.get("stdin"), fds.get("stdout"), fds.get("stderr")
    argv = params.argv
    if params.shell:
        argv = shell.argv_for(argv[0], call.profile, params.shell_name, moves=params.moves)
    return Command(argv, cwd, env, *stdio, terminal, call.client.umask)


async def _attempt(call: Call, job: Job, command: Command) -> Exit:
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            job.lost_to = None
            job.process = await call.spawn(command)
            return await job.process.wait()
        except RealmError as error:
            if error.code != errors.COMMAND_NOT_STARTED or not attempts_left:
                raise
        await job.end_process()
        # Long enough for the kernel to see it, if the whole sandbox died.
        await trio.sleep(0.02)
        await call.place.admit(call.client, "command")
        await call.place.guard(call.profile)
    raise AssertionError


async def _execute(call: Call, job: Job, command: Command, timeout: float | None) -> bool:
    """Run the command to its end, and say whether it left processes that may live on."""
    try:
        with job.interruptible(timeout):
            ended = await _attempt(call, job, command)
            if not job.lost_to:
                job.exit_code = ended.status
                return ended.lingering
    except RealmError as error:
        if error.code == errors.COMMAND_NOT_STARTED and _hit_a_limit(call, job):
            raise next(iter(job.breaches.values())) from None
        if error.code != errors.COMMAND_LOST:
            raise
        if not job.lost_to and _hit_a_limit(call, job):
            job.exit_code = 128 + signal.SIGKILL
            return False
        if not job.lost_to:
            # If the whole sandbox died, the kernel is about to say so.
            with trio.move_on_after(_CAUSE_SECONDS):
                await call.place.session.machine.leave(State.ACTIVE)
        if not job.lost_to:
            raise
    if job.ending:
        job.exit_code = _STATUS[job.ending]
        return False
    assert job.lost_to
    raise RealmError(
        Code(job.lost_to.code or errors.REALM_STOPPING, job.lost_to.code == errors.SANDBOX_DIED),
        f"the command did not finish: {job.lost_to.reason}",
        "see what it had done so far, then run it again",
    )


def _hit_a_limit(call: Call, job: Job) -> bool:
    if call.place.limiter:
        call.place.limiter.check()
    return bool(job.breaches)


async def _admit(call: Call, params: Detach, tag: str = "") -> Job:
    """A new job, after the checkpoint that it can be undone to."""
    place, argv = call.place, ["sh", "-c", *params.argv] if params.shell else params.argv
    author = await place.begin(call.profile, argv, call.progress, call.private_values(params.env))
    try:
        job = place.jobs.add(argv, tag)
    except RealmError:
        await place.finish(call.profile, author)
        raise
    job.author = author
    place.uplink.forget_denials()
    if place.limiter:
        place.limiter.watch()
    return job


async def _record(call: Call, job: Job, *, last: bool) -> None:
    assert job.author
    notices = await call.place.finish(
        call.profile, job.author, last=last, failed=job.exit_code != 0
    )
    if _hit_a_limit(call, job):
        notices += [f"{error}; {error.fix}" for error in job.breaches.values()]
    call.place.uplink.flush()
    for notice in notices:
        job.tell(notice)


async def _finish(call: Call, job: Job) -> None:
    try:
        await job.end_process()
    finally:
        try:
            await _record(call, job, last=True)
        finally:
            call.place.jobs.retire(job)
            if job.log:
                ended = {"job": job.id, "ending": job.ending, "exit_code": job.exit_code}
                call.place.audit.note("job", id=call.id, **ended)


async def _linger(call: Call, job: Job) -> None:
    assert job.process
    try:
        with job.interruptible():
            await job.process.wait_for_all()
    except RealmError:
        if job.lost_to or not _hit_a_limit(call, job):
            raise
        job.ending = "killed"


def _outcome(job: Job) -> dict[str, Any]:
    return {
        "exit_code": job.exit_code,
        "ending": job.ending,
        "reason": job.reason,
        "notices": job.notices,
        "job": job.id if job.log else None,
    }


def _speak_up(call: Call, job: Job) -> None:
    """Say early what is blocked: npm retries for a minute, and an agent runs for hours."""

    async def say_if_still_running(notice: str) -> None:
        await trio.sleep(_PATIENCE_SECONDS)
        if job.process and job.exit_code is None:
            call.say(notice)

    if (program := os.path.basename(job.argv[0])) not in hosts.AGENTS:
        job.on_denial = lambda text: call.daemon.tasks.start_soon(say_if_still_running, text)
    elif not call.profile.network.allowed:
        # Only now: later words would spoil its screen.
        call.say(f"{program} cannot reach its model yet; to allow that: realm allow {program}")


async def run(call: Call, params: Run) -> dict[str, Any]:
    lent = call.take_fds(len(params.streams))
    job = None
    try:
        fds: dict[str, int] = dict(zip(params.streams, lent, strict=True))
        terminal = params.terminal and Terminal(
            *params.terminal, fds["keys"], fds["screen"], call.notify
        )
        command = _command(call, params, fds, terminal)
        job = await _admit(call, params, params.tag)
        _speak_up(call, job)
        if await _execute(call, job, command, params.timeout):
            close_all(lent)
            await _record(call, job, last=False)
            # The client hands over its ends of the pipes, or the job would die of SIGPIPE.
            with job.interruptible():
                keep, count = await call.ask("lingering")
                if keep:
                    _to_background(call, job, call.take_fds(count), partial(_linger, call, job))
    finally:
        close_all(lent)
        if job and not job.log:
            await _finish(call, job)
    return _outcome(job)


async def detach(call: Call, params: Detach) -> dict[str, Any]:
    pipe = list(os.pipe())
    try:
        command = _command(call, params, {"stdout": pipe[1], "stderr": pipe[1]})
        job = await _admit(call, params)
    except BaseException:
        close_all(pipe)
        raise
    assert job.author
    # Its caller goes on working.
    job.author.mixed = True

    async def work() -> None:
        try:
            lingering = await _execute(call, job, command, params.timeout)
        finally:
            os.close(pipe[1])
        if lingering:
            await _linger(call, job)

    _to_background(call, job, pipe[:1], work)
    # So that a program which is not there is the caller's error, not a line in a log.
    with trio.move_on_after(_FIRST_LOOK_SECONDS):
        await job.done.wait()
    return job.describe()


def _to_background(
    call: Call, job: Job, readers: list[int], work: Callable[[], Awaitable[None]]
) -> None:
    output = job.log = JobOutput()

    async def attend() -> None:
        try:
            async with trio.open_nursery() as collectors:
                for fd in readers:
                    collectors.start_soon(output.collect, fd)
                try:
                    await work()
                finally:
                    await job.end_process()
                collectors.cancel_scope.cancel()
        except Exception as failure:
            job.ending = job.ending or "lost"
            output.append(os.fsencode(f"realm: {to_realm_error(failure, 'run the job')}\n"))
        finally:
            await _finish(call, job)

    call.daemon.tasks.start_soon(attend)
