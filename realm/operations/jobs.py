"""The operations on jobs that already run."""

import signal as signals
from typing import Annotated

from pydantic import Field

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.operations.call import Call
from realm.operations.parameters import Size
from realm.ports import Model, operation
from realm.protocol import results

SignalNumber = Annotated[int, Field(ge=1, le=signals.SIGRTMAX)]


class PsParams(Model):
    all: bool = False


class LogsParams(Model):
    job: int
    offset: Annotated[int, Field(ge=0)] = 0
    #: Wait until there is something to say.
    wait: bool = False


class KillParams(Model):
    job: int
    signal: SignalNumber | None = None


class SignalParams(Model):
    tag: str
    number: SignalNumber


class ResizeParams(Model):
    tag: str
    rows: Size
    columns: Size


@operation(mutation=None, audit="none", needs="nothing")
async def ps(call: Call, params: PsParams) -> results.JobList:
    jobs = call.activity.jobs
    return {"jobs": [job.describe() for job in jobs.all() if params.all or job.id in jobs.running]}


@operation(mutation=None, audit="none", needs="nothing")
async def logs(call: Call, params: LogsParams) -> results.JobLog:
    job = call.activity.jobs.find(params.job)
    if job.log is None:
        raise RealmError(
            errors.JOB_NOT_FOUND,
            f"job {job.id} has no log: its output goes to the caller that started it",
            "use `realm run --detach` for a command whose output Realm should keep",
        )
    while params.wait and params.offset >= job.log.end and not job.done.is_set():
        await job.log.changed.wait()
    data, dropped = job.log.since(params.offset)
    return {"data": data, "dropped": dropped, "offset": job.log.end, "done": job.done.is_set()}


@operation(mutation=None, audit="attempted", needs="session")
async def kill(call: Call, params: KillParams) -> results.JobInfo:
    job = call.activity.jobs.find(params.job)
    if params.signal is None:
        if not job.done.is_set():
            job.kill("`realm kill` ended it")
        await job.done.wait()
    elif job.process:
        job.process.signal(params.signal)
    return job.describe()


@operation(mutation=None, audit="attempted", needs="session")
async def signal(call: Call, params: SignalParams) -> results.Delivery:
    if process := call.activity.jobs.process_tagged(params.tag):
        process.signal(params.number)
    return {"delivered": process is not None}


@operation(mutation=None, audit="none", needs="nothing")
async def resize(call: Call, params: ResizeParams) -> results.Delivery:
    if process := call.activity.jobs.process_tagged(params.tag):
        process.resize(params.rows, params.columns)
    return {"delivered": process is not None}
