"""`realm ps`, `logs` and `kill`."""

import shlex
import signal
from collections.abc import Mapping
from typing import Any

import click

from realm.cli import changes, options
from realm.streams import write_all


def _state(job: Mapping[str, Any]) -> str:
    return f"exited {job['exit_code']}" if job["state"] == "exited" else str(job["state"])


@options.command()
@click.option("-a", "--all", "finished", is_flag=True, help="Also list jobs that have ended.")
def ps(finished: bool) -> None:
    """List what is running in the sandbox."""
    jobs = options.box().ps(all=finished)
    rows = [
        (job["id"], _state(job), changes.age(job["started"]), shlex.join(job["argv"]))
        for job in jobs
    ]
    lines = options.table([("JOB", "STATE", "STARTED", "COMMAND"), *rows])
    options.show({"jobs": jobs}, lines if jobs else ["no jobs"])


@options.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.argument("job", type=int)
def logs(follow: bool, job: int) -> None:
    """Print the output of a detached or background job."""
    parts = options.box().logs(job, follow=follow)
    if options.wants_json():
        options.show({"id": job, "output": b"".join(parts).decode(errors="replace")}, [])
    else:
        for part in parts:
            write_all(1, part)


def _signal(_: click.Context, __: click.Parameter, name: str | None) -> int | None:
    if name is None:
        return None
    try:
        return (
            int(name)
            if name.isdigit()
            else signal.Signals[f"SIG{name.upper().removeprefix('SIG')}"]
        )
    except KeyError, ValueError:
        raise click.BadParameter("use a name such as HUP, or a number") from None


@options.command()
@click.option(
    "-s", "--signal", "number", metavar="NAME", callback=_signal, help="Only send this signal."
)
@click.argument("job", type=int)
def kill(number: int | None, job: int) -> None:
    """End a job and all that it started."""
    found = options.box().kill(job, signal=number)
    options.show(found, [f"job {job}: {_state(found)}"])
