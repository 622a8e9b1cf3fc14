"""The operations that run a command: attached to its caller, or detached as a job."""

import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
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
from realm.operations import places
from realm.operations.call import Call, close_all
from realm.operations.parameters import CString, Size, require_c_string
from realm.policy import hosts
from realm.ports import Command, Exit, Model, Terminal, operation
from realm.protocol import results
from realm.sandbox import shell
from realm.settings.model import Seconds
from realm.sync.service import OpenStep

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


class DetachParams(Model):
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


class RunParams(DetachParams):
    #: What each descriptor that came with the request is for.
    streams: list[Literal["stdin", "stdout", "stderr", "keys", "screen"]]
    #: Rows, columns and modes.
    terminal: tuple[Size, Size, list[Any] | None] | None = None
    #: The client's own name for the job, to signal it before it has an id.
    tag: str = ""


def _folder(call: Call, given: str) -> str:
    """The absolute path of the folder that a command is to start in."""
    workspace = call.workspace.path
    if not given or given == workspace:
        return workspace
    cwd = os.path.realpath(os.path.join(workspace, given))
    own = places.sandboxes_own(given, workspace)
    if own and (given[0] == "~" or not within(cwd, workspace)):
        # Only the sandbox can tell whether it is there.
        return os.path.normpath(own)
    if not within(cwd, workspace):
        reason = f"the folder {given} is outside the workspace {workspace}"
        fix = "choose one in the workspace, or in the sandbox's own /tmp or home"
        raise RealmError(errors.PATH_ESCAPE, reason, fix)
    copy = call.workspace.sync.copy
    in_copy = copy and os.path.isdir(f"{copy.place.files}{cwd[len(workspace) :]}")
    if not (in_copy or os.path.isdir(cwd)):
        reason, fix = f"there is no folder {cwd}", "make it, or choose another"
        raise RealmError(errors.SCHEMA_INVALID, reason, fix)
    return cwd


def _command(
    call: Call, params: DetachParams, fds: dict[str, int], terminal: Terminal | None = None
) -> Command:
    cwd = _folder(call, params.cwd)
    env = {**call.policy.spec.env, **call.passed_in(), "PWD": cwd, **(params.env or {})}
    stdio = fds.get("stdin"), fds.get("stdout"), fds.get("stderr")
    argv = params.argv
    if params.shell:
        argv = shell.argv_for(argv[0], call.policy, params.shell_name, moves=params.moves)
    return Command(argv, cwd, env, *stdio, terminal, call.client.umask)


async def _attempt(call: Call, job: Job, command: Command) -> Exit:
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            # It may have been killed while it waited for its checkpoint.
            await trio.lowlevel.checkpoint_if_cancelled()
            job.lost_to = None
            job.process = await call.workspace.session.spawn(command)
            if job.log and await job.process.launched():
                job.launched.set()
            return await job.process.wait()
        except RealmError as error:
            if error.code != errors.COMMAND_NOT_STARTED or not attempts_left:
                raise
        await job.end_process()
        # Long enough for the kernel to see it, if the whole sandbox died.
        await trio.sleep(0.02)
        await call.workspace.admit(call.client, call.policy, "command", call.progress)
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
                await call.workspace.session.machine.leave(State.ACTIVE)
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
    if (live := call.workspace.live) and live.limiter:
        live.limiter.check()
    return bool(job.breaches)


@asynccontextmanager
async def _open_job(
    call: Call, params: DetachParams, tag: str = "", *, attached: bool = True
) -> AsyncIterator[tuple[Job, OpenStep]]:
    """A job and its step. Leaving ends what is left of the command, and records its changes."""
    workspace, argv = call.workspace, ["sh", "-c", *params.argv] if params.shell else params.argv
    private = call.private_values(params.env)
    job = workspace.jobs.add(argv, tag)
    try:
        async with workspace.step(
            call.policy, argv, call.progress, job.tell, private, attached=attached
        ) as step:
            workspace.network.forget_audited()
            try:
                yield job, step
            finally:
                step.exit_code, step.failed = job.exit_code, job.exit_code != 0
                await job.end_process()
    finally:
        _tell_of_limits(call, job)
        workspace.jobs.retire(job)
        if job.log:
            ended = {"job": job.id, "ending": job.ending, "exit_code": job.exit_code}
            workspace.audit.note("job", id=call.id, **ended)


def _tell_of_limits(call: Call, job: Job) -> None:
    if _hit_a_limit(call, job):
        for error in job.breaches.values():
            job.tell(f"{error}; {error.fix}")


async def _linger(call: Call, job: Job) -> None:
    assert job.process
    try:
        with job.interruptible():
            await job.process.wait_for_all()
    except RealmError:
        if job.lost_to or not _hit_a_limit(call, job):
            raise
        job.ending = "killed"


def _speak_up(call: Call, job: Job) -> None:
    """Say early what is blocked: npm retries for a minute, and an agent runs for hours."""

    async def say_if_still_running(notice: str) -> None:
        await trio.sleep(_PATIENCE_SECONDS)
        if job.process and job.exit_code is None:
            call.say(notice)

    if (program := os.path.basename(job.argv[0])) not in hosts.AGENTS:
        job.on_denial = lambda notice: call.workspace.tasks.start_soon(say_if_still_running, notice)
    elif not call.policy.network.allowed:
        # Only now: later words would spoil its screen.
        call.say(f"{program} cannot reach its model yet; to allow that: realm allow {program}")


@operation(mutation="command", step="own")
async def run(call: Call, params: RunParams) -> results.Ran:
    async with AsyncExitStack() as held:
        held.callback(close_all, lent := call.take_fds(len(params.streams)))
        fds: dict[str, int] = dict(zip(params.streams, lent, strict=True))
        terminal = params.terminal and Terminal(
            *params.terminal, fds["keys"], fds["screen"], call.announce
        )
        command = _command(call, params, fds, terminal)
        job, step = await held.enter_async_context(_open_job(call, params, params.tag))
        _speak_up(call, job)
        if await _execute(call, job, command, params.timeout):
            close_all(lent)
            step.exit_code, step.failed = job.exit_code, job.exit_code != 0
            await call.workspace.send_out(call.policy, step, lingers=True)
            step.attached, step.checkpoint, step.exit_code = False, None, None
            _tell_of_limits(call, job)
            # The client hands over its ends of the pipes, or the job would die of SIGPIPE.
            with job.interruptible():
                keep, count = await call.ask("lingering")
                if keep:
                    readers = call.take_fds(count)
                    _to_background(call, job, readers, partial(_linger, call, job), held)
    return {
        "exit_code": job.exit_code,
        "ending": job.ending,
        "reason": job.reason,
        "notices": job.notices,
        "job": job.id if job.log else None,
    }


@operation(mutation="command", step="own")
async def detach(call: Call, params: DetachParams) -> results.JobInfo:
    async with AsyncExitStack() as held:
        reader, writer = ([fd] for fd in os.pipe())
        held.callback(close_all, reader)
        held.callback(close_all, writer)
        command = _command(call, params, {"stdout": writer[0], "stderr": writer[0]})
        job, _ = await held.enter_async_context(_open_job(call, params, attached=False))

        async def work() -> None:
            lingering = await _execute(call, job, command, params.timeout)
            close_all(writer)
            if lingering:
                job.launched.set()
                await _linger(call, job)

        _to_background(call, job, [reader.pop()], work, held)
    # So that a program which is not there is the caller's error, not a line in a log.
    await job.launched.wait()
    with trio.move_on_after(_FIRST_LOOK_SECONDS):
        await job.done.wait()
    return job.describe()


def _to_background(
    call: Call,
    job: Job,
    readers: list[int],
    work: Callable[[], Awaitable[None]],
    held: AsyncExitStack,
) -> None:
    """Hand the job, with all that is `held` for it, to a task of the workspace."""
    output = job.log = JobOutput()

    async def attend(held: AsyncExitStack) -> None:
        async with held:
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

    call.workspace.tasks.start_soon(attend, held.pop_all())
