"""The operations on jobs that already run."""

import signal as signals
from typing import Annotated, Any

from pydantic import Field

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.operations.call import Call
from realm.operations.parameters import Size
from realm.ports import Model

SignalNumber = Annotated[int, Field(ge=1, le=signals.SIGRTMAX)]


class Ps(Model):
    all: bool = False


class Logs(Model):
    job: int
    offset: Annotated[int, Field(ge=0)] = 0
    #: Wait until there is something to say.
    wait: bool = False


class Kill(Model):
    job: int
    signal: SignalNumber | None = None


class Signal(Model):
    tag: str
    number: SignalNumber


class Resize(Model):
    tag: str
    rows: Size
    columns: Size


async def ps(call: Call, params: Ps) -> dict[str, Any]:
    jobs = call.place.jobs
    return {"jobs": [job.describe() for job in jobs.all() if params.all or job.id in jobs.running]}


async def logs(call: Call, params: Logs) -> dict[str, Any]:
    job = call.place.jobs.find(params.job)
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


async def kill(call: Call, params: Kill) -> dict[str, Any]:
    job = call.place.jobs.find(params.job)
    if params.signal is None:
        if not job.done.is_set():
            job.kill("`realm kill` ended it")
        await job.done.wait()
    elif job.process:
        job.process.signal(params.signal)
    return job.describe()


async def signal(call: Call, params: Signal) -> dict[str, Any]:
    if process := call.place.jobs.process_tagged(params.tag):
        process.signal(params.number)
    return {"delivered": process is not None}


async def resize(call: Call, params: Resize) -> dict[str, Any]:
    if process := call.place.jobs.process_tagged(params.tag):
        process.resize(params.rows, params.columns)
    return {"delivered": process is not None}
