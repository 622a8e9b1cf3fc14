"""The tools, as a model sees them. None of them can widen the policy."""

import codecs
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, model_validator

from realm import AsyncBox, RealmError
from realm.kernel.errors import Code
from realm.ports import Model, Operation
from realm.protocol.defaults import LOG_LIMIT

#: Of each stream, and of a file or a patch. A model's context is small.
MAX_TEXT = 30_000
MAX_ENTRIES = 500
_SEARCHED_BYTES = 4 << 20
INSTRUCTIONS = (
    "These tools work on the user's project inside a sandbox. Prefer them to any shell or file "
    "tool that runs on the host. Secrets such as .env are hidden, and the network is closed "
    "except for listed hosts. Only the user can change that: when a result names a `realm allow` "
    "line, ask the user to run it, and do not look for a way round."
)
Answer = Mapping[str, Any]
Path = Annotated[
    str,
    Field(description="Relative to the project's top, or absolute. /tmp and ~ are the sandbox's."),
]
Hash = Annotated[
    str | None,
    Field(description="The hash from `read`. If the file has changed since, this fails."),
]


class Tool(NamedTuple):
    arguments: type[Model]
    perform: Callable[[AsyncBox, Any], Awaitable[Answer]]
    effect: Literal["reads", "adds", "destroys"]
    description: str
    open_world: bool = False


class Exec(Model):
    command: str | None = Field(None, description="A line for bash. Give this or argv.")
    argv: list[str] | None = Field(None, description="A program and its arguments, with no shell.")
    cwd: Path = ""
    env: dict[str, str] | None = None
    stdin: str | None = None
    timeout: float | None = Field(None, description="Seconds; 120 unless in the background.")
    background: bool = Field(False, description="Return a job's number at once, as for a server.")

    @model_validator(mode="after")
    def _one_form(self) -> Exec:
        if (self.command is None) == (self.argv is None) or (self.background and self.stdin):
            raise ValueError("give either command or argv, and no stdin in the background")
        return self


class Job(Model):
    job: int


class JobOutput(Job):
    offset: int = Field(0, ge=0, description="The offset from the last call, to get what is new.")


class Read(Model):
    path: Path
    line: int = Field(1, ge=1, description="The first line to give; use next_line to go on.")
    lines: int | None = Field(None, ge=1, description="At most so many.")
    offset: int = Field(0, ge=0, description="Bytes to skip, for a line too long for one call.")
    length: int = Field(MAX_TEXT, ge=4, le=10 * MAX_TEXT, description="At most so many bytes.")


class Write(Model):
    path: Path
    content: str
    expect: Hash = None


class Edit(Model):
    path: Path
    old: str
    new: str
    all: bool = Field(False, description="Replace every occurrence.")
    expect: Hash = None


class List(Model):
    path: Path = ""
    offset: int = Field(0, ge=0)


class Checkpoint(Model):
    label: str | None = None


class LogArguments(Model):
    limit: int = Field(LOG_LIMIT, ge=1, le=200)
    paths: list[Path] = Field([], description="Only the steps that changed these.")


class Diff(Model):
    id: int | str | None = Field(
        None,
        description='From `log`, or a range such as "3..9" or "3..". By default the last step.',
    )
    paths: list[Path] = []  # noqa: RUF012


class Undo(Model):
    paths: list[Path] = Field([], description="Only these, of the last step that changed them.")
    step: int | None = Field(None, description="From `log`: this step, and not the last one.")
    dry_run: bool = False


def _ends(text: str, most: int = MAX_TEXT) -> str:
    if len(text) <= most:
        return text
    half = most // 2
    gap = f"\n[realm: {len(text) - 2 * half} characters left out]\n"
    return text[:half] + gap + text[len(text) - half :]


async def _exec(box: AsyncBox, given: Exec) -> Answer:
    argv = given.argv if given.argv is not None else given.command or ""
    if given.background:
        job = await box.detach(argv, cwd=given.cwd, env=given.env, timeout=given.timeout)
        return {"job": job["id"], "state": job["state"], "exit_code": job["exit_code"]}
    timeout = 120 if given.timeout is None else given.timeout
    done = await box.run(
        argv, input=given.stdin, cwd=given.cwd, env=given.env, timeout=timeout, max_output=MAX_TEXT
    )
    return {name: value for name, value in vars(done).items() if value or name in _ALWAYS}


_ALWAYS = ("exit_code", "stdout", "stderr")


async def _job_output(box: AsyncBox, given: JobOutput) -> Answer:
    part = await box.call("logs", job=given.job, offset=given.offset)
    jobs: list[Answer] = [*await box.ps(all=True)]
    job = next((one for one in jobs if one["id"] == given.job), {})
    output = _ends(part["data"].decode(errors="replace"))
    known = {name: job.get(name) for name in ("state", "exit_code")}
    return {"output": output, "offset": part["offset"], "dropped": part["dropped"], **known}


async def _start_of_line(box: AsyncBox, given: Read) -> int:
    at, to_skip = given.offset, given.line - 1
    while to_skip and (part := await box.read(given.path, offset=at, length=_SEARCHED_BYTES)):
        *skipped, rest = part.split(b"\n", to_skip)
        to_skip -= len(skipped)
        at += len(part) - len(rest) * (not to_skip)
    return at


async def _read(box: AsyncBox, given: Read) -> Answer:
    start = await _start_of_line(box, given)
    found = await box.read(given.path, offset=start, length=given.length)
    if 0 in found:
        reason = f"{given.path} is not text"
        raise RealmError(Code("FILE_UNUSABLE"), reason, "look at it with a command, such as od")
    *whole, rest = found.split(b"\n", given.lines or -1)
    is_to_the_end = start + len(found) >= found.size and len(whole) != given.lines
    data = found if is_to_the_end or not whole else found[: len(found) - len(rest)]
    end, decoder = start + len(data), codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(data, end >= found.size)
    result: dict[str, object] = {"text": text, "size": found.size, "hash": found.hash}
    if end < found.size and whole and not given.offset:
        result["next_line"] = given.line + len(whole)
    if end < found.size:
        # A character that the cut would split goes with the next part.
        result["next_offset"] = end - len(decoder.getstate()[0])
    return result


async def _list(box: AsyncBox, given: List) -> Answer:
    found = await box.ls(given.path, offset=given.offset)
    more = found["more"] + max(0, len(found["entries"]) - MAX_ENTRIES)
    entries = found["entries"][:MAX_ENTRIES]
    return {"entries": entries} | (
        {"more": more, "next_offset": given.offset + MAX_ENTRIES} if more else {}
    )


def _short(found: Answer) -> Answer:
    """Without git's own files, and within what a model can take in."""
    rows = [row for row in found["paths"] if not row["git"]]
    share = MAX_TEXT // max(1, len(rows[:100]))
    for row in rows[:100]:
        if row.get("patch"):
            row["patch"] = _ends(row["patch"], share)
    return {**found, "paths": rows[:100], "more": found["more"] + len(rows[100:])}


async def _diff(box: AsyncBox, given: Diff) -> Answer:
    return _short(await box.diff(given.id, given.paths, renames=True))


async def _undo(box: AsyncBox, given: Undo) -> Answer:
    done = await box.undo(given.paths, step=given.step, dry_run=given.dry_run, careful=True)
    return _short(done)


async def _status(box: AsyncBox, _: Model) -> Answer:
    status = await box.status()
    shorter = {"hidden": status["hidden"][:100], "protected": status["protected"][:100]}
    return {**status, **shorter, "jobs": await box.ps()}


async def _log(box: AsyncBox, given: LogArguments) -> Answer:
    return {"checkpoints": (await box.log(given.paths, limit=given.limit))["checkpoints"]}


TOOLS = {
    "exec": Tool(
        Exec,
        _exec,
        "destroys",
        "Run a command in the project's sandbox, with the user's toolchains. Each call starts in "
        "the project's top or in cwd; /tmp, localhost and background jobs are shared between "
        "calls. A non-zero exit_code is a result, not an error. Long output keeps its start and "
        "its end. Read `notices`: they say what the sandbox refused. What it changes in the "
        "project can be undone.",
        open_world=True,
    ),
    "job_output": Tool(
        JobOutput,
        _job_output,
        "reads",
        "Get a background job's output so far, and whether it has ended.",
    ),
    "job_kill": Tool(
        Job,
        lambda box, given: box.kill(given.job),
        "destroys",
        "End a background job and all that it started.",
    ),
    "read": Tool(Read, _read, "reads", "Read lines of a text file. Secrets are refused."),
    "write": Tool(
        Write,
        lambda box, given: box.write(given.path, given.content, expect=given.expect),
        "destroys",
        "Create a file or replace it whole, making its folders. To change part of one, use edit.",
    ),
    "edit": Tool(
        Edit,
        lambda box, given: box.edit(
            given.path, given.old, given.new, all=given.all, expect=given.expect
        ),
        "destroys",
        "Replace exact text in a file. `old` must occur once, so include enough of what is around "
        "it.",
    ),
    "list": Tool(List, _list, "reads", "List one folder. To search, use exec with grep or find."),
    "status": Tool(
        Model,
        _status,
        "reads",
        "Show the sandbox's state, its jobs, allowed hosts and hidden files.",
    ),
    "retry": Tool(
        Model, lambda box, _: box.retry(), "adds", "Start the sandbox again when an error says to."
    ),
    "checkpoint": Tool(
        Checkpoint,
        lambda box, given: box.checkpoint(given.label),
        "adds",
        "Mark a point that the user can go back to. Every command and write is saved anyway.",
    ),
    "log": Tool(
        LogArguments, _log, "reads", "List the latest steps that changed files, newest first."
    ),
    "diff": Tool(Diff, _diff, "reads", "Show what a step changed, as a patch for each file."),
    "undo": Tool(
        Undo,
        _undo,
        "destroys",
        "Take back the last command or write that changed files; call it again for the one before. "
        "Later changes to other lines of the same files are kept. It passes over the steps of "
        "background jobs, and refuses one that changed a protected file.",
    ),
}


def of_operation(name: str, operation: Operation[Any]) -> Tool:
    return Tool(
        operation.params,
        lambda box, given: box.call(name, **given.model_dump(mode="json", exclude_unset=True)),
        "destroys" if operation.mutation and not operation.read_only else "reads",
        operation.description,
        open_world=True,
    )
