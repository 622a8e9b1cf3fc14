"""The SDK: `connect` gives a `Box`, whose methods are named as the CLI's commands are."""

import inspect
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from realm.client import arguments, dial
from realm.client.arguments import StrPath
from realm.client.capture import Capture
from realm.client.connection import Caller, Connection
from realm.client.results import Contents, Output, Result
from realm.client.running import Drain, Running
from realm.kernel import errors
from realm.kernel.errors import RealmError as RealmError
from realm.protocol.defaults import AUDIT_LIMIT, LOG_LIMIT, WHY_LIMIT
from realm.streams import Feed
lazy from realm.audit import chain, reader
lazy from realm.protocol import results
lazy from realm.sandbox import status
lazy from realm.syscalls import memory_file
lazy from realm.workspace import reserve
lazy from realm.workspace.inventory import Inventory
lazy from realm.workspace.state import state_folder

MAX_OUTPUT = 64 << 20
_NOT_TALKING = (errors.VERSION_MISMATCH, errors.DAEMON_UNREACHABLE, errors.DAEMON_DIED)


class Box:
    """One workspace. Threads may share it, and closing it leaves the session up."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._interrupted = False
        self._pid = os.getpid()

    @property
    def workspace(self) -> str:
        return self._caller.workspace

    def __enter__(self) -> Box:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        if self._pid != os.getpid():
            # After a fork, the parent's replies must not come here.
            self._pid = os.getpid()
            self.close()
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection(self._caller)
        self._busy.add(connection)
        try:
            if self._interrupted:
                connection.abort()
            yield connection
        except BaseException as error:
            # Hanging up also ends the command, if one is running.
            connection.close()
            if isinstance(error, OSError) and error.errno in errors.OUT_OF_RESOURCES:
                raise errors.from_os_error(error, "reach the daemon") from error
            raise
        finally:
            self._busy.discard(connection)
        self._idle.append(connection)

    def interrupt(self) -> None:
        """From any thread: end the calls that are under way, and their commands, and all later."""
        self._interrupted = True
        for connection in list(self._busy):
            connection.abort()

    def call(self, operation: str, /, **params: Any) -> dict[str, Any]:
        """Call any of the daemon's operations, such as one that a plugin adds."""
        with self._connection() as connection:
            return connection.call(operation, **params)

    #: The same, for the methods that say which type the result has.
    _call: Callable[..., Any] = call

    def _call_if_running(self, operation: str, **params: Any) -> Any:
        with self._connection() as connection:
            return connection.call(operation, **params) if connection.open(start=False) else None

    def run(
        self,
        argv: Sequence[StrPath] | str,
        *,
        input: bytes | str | None = None,
        cwd: StrPath = "",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        on_stdout: Callable[[bytes], object] | None = None,
        on_stderr: Callable[[bytes], object] | None = None,
        max_output: int = MAX_OUTPUT,
    ) -> Result:
        """Run a command and wait for it. A stream with a callback goes there, and is not kept."""
        if not isinstance(max_output, int) or max_output < 0:
            raise arguments.invalid("max_output is not a size", "pass a number of bytes")
        if any(one and inspect.iscoroutinefunction(one) for one in (on_stdout, on_stderr)):
            raise arguments.invalid("a callback is not awaited", "use `stream` with `async for`")
        out, err = Capture(max_output), Capture(max_output)
        params = arguments.command(argv, cwd, env, timeout)
        with self._running(
            params, input, on_stdout or out.write, on_stderr or err.write
        ) as running:
            outcome = running.finish()
        return _result(outcome, out.value(), err.value(), out.truncated or err.truncated)

    def stream(
        self,
        argv: Sequence[StrPath] | str,
        *,
        input: bytes | str | None = None,
        cwd: StrPath = "",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Generator[Output | Result]:
        """Each piece of output as it comes, and last the `Result`. Closing it ends the command."""
        pieces: list[Output] = []
        with self._running(
            arguments.command(argv, cwd, env, timeout),
            input,
            lambda data: pieces.append(Output("stdout", data)),
            lambda data: pieces.append(Output("stderr", data)),
        ) as running:
            outcome = None
            while outcome is None:
                outcome = running.turn()
                yield from pieces
                pieces.clear()
        yield _result(outcome, b"", b"", False)

    @contextmanager
    def _running(
        self,
        params: dict[str, Any],
        input: bytes | str | None,
        on_stdout: Callable[[bytes], object],
        on_stderr: Callable[[bytes], object],
    ) -> Iterator[Running]:
        if not isinstance(input, bytes | bytearray | str | None):
            raise arguments.invalid("input is neither bytes nor a string", "read it, and pass that")
        feed = None
        with self._connection() as connection, Running(connection) as running:
            running.output(Drain(on_stdout), "stdout")
            running.output(Drain(on_stderr), "stderr")
            if input:
                data = input.encode() if isinstance(input, str) else input
                feed = Feed(running.loop, None, running.input("stdin"), data)
            try:
                running.start(params)
                yield running
            finally:
                if feed:
                    feed.close()

    def detach(
        self,
        argv: Sequence[StrPath] | str,
        *,
        cwd: StrPath = "",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> results.JobInfo:
        """Start a command as a job, and describe it as `ps` does."""
        return self._call("detach", **arguments.command(argv, cwd, env, timeout))

    def ps(self, *, all: bool = False) -> list[results.JobInfo]:
        found = self._call_if_running("ps", all=all)
        return list(found["jobs"]) if found else []

    def logs(self, job: int, *, follow: bool = False) -> Iterator[bytes]:
        """A job's output so far, and with `follow` until it ends."""
        offset = 0
        while True:
            part = self.call("logs", job=job, offset=offset, wait=follow)
            if part["dropped"]:
                yield f"[realm: {part['dropped']} earlier bytes were dropped]\n".encode()
            if part["data"]:
                yield part["data"]
            if part["done"] or not follow:
                return
            offset = part["offset"]

    def kill(self, job: int, *, signal: int | None = None) -> results.JobInfo:
        """End a job's whole tree and wait for that, or only send `signal` to its process group."""
        return self._call(
            "kill", job=job, signal=int(signal) if isinstance(signal, int) else signal
        )

    def read(self, path: StrPath, *, offset: int = 0, length: int | None = None) -> Contents:
        found = self.call("read", path=arguments.path(path), offset=offset, length=length)
        contents = Contents(found["data"])
        contents.size, contents.hash = found["size"], found["hash"]
        return contents

    def write(
        self, path: StrPath, data: bytes | str, *, expect: str | None = None
    ) -> results.FileWritten:
        """Replace a file in one step. `expect` is the hash last seen, or "" for no file yet."""
        return self._call(
            "write", path=arguments.path(path), data=arguments.contents(data), expect=expect
        )

    def edit(
        self,
        path: StrPath,
        old: bytes | str,
        new: bytes | str,
        *,
        all: bool = False,
        expect: str | None = None,
    ) -> results.FileWritten:
        """Replace text that occurs exactly once in a file, or with `all` wherever it does."""
        texts = {"old": arguments.contents(old), "new": arguments.contents(new)}
        return self._call("edit", path=arguments.path(path), **texts, all=all, expect=expect)

    def ls(self, path: StrPath = "", *, offset: int = 0) -> results.Listing:
        return self._call("ls", path=arguments.path(path), offset=offset)

    def init(self) -> results.ProjectFile:
        return self._call("init")

    def trust(self, *, dry_run: bool = False, expect: str | None = None) -> results.Trusted:
        return self._call("trust", dry_run=dry_run, expect=expect)

    def allow(self, *hosts: str, private: bool = False, remove: bool = False) -> results.Allowed:
        return self._call("allow", hosts=list(hosts), private=private, remove=remove)

    def forward(
        self, port: int, host_port: int | None = None, *, remove: bool = False
    ) -> results.Forwarded:
        """Publish a port on the host's loopback. A `host_port` of 0 is any that is free."""
        host_port = port if host_port is None else host_port
        return self._call("forward", port=port, host_port=host_port, remove=remove)

    def allow_files(self, paths: Sequence[StrPath], *, remove: bool = False) -> results.Exposed:
        return self._call("expose", paths=arguments.paths(paths), remove=remove)

    def allow_env(self, *names: str, remove: bool = False) -> results.Passed:
        """Let commands have these variables of their caller's, from now on."""
        return self._call("pass_variables", names=list(names), remove=remove)

    def share(self, paths: Sequence[StrPath], *, remove: bool = False) -> results.Shared:
        """Let commands use these of the folder's own paths directly, with no filter and no undo."""
        return self._call("share", paths=arguments.paths(paths), remove=remove)

    def review(
        self,
        paths: Sequence[StrPath] = (),
        *,
        summary: bool = False,
        since: int | str | None = None,
        seen: bool = False,
    ) -> results.Review:
        """The changes that are held back from the folder.

        A `summary` has the sandbox's work `since` a checkpoint, or since the last review `seen`.
        """
        chosen = arguments.paths(paths)
        return self._call("review", paths=chosen, summary=summary, since=since, seen=seen)

    def accept(
        self, paths: Sequence[StrPath] = (), *, expect: str | None = None
    ) -> results.Settled:
        """Write held changes to the folder. With a review's fingerprint: just those, or none."""
        return self._call("accept", paths=arguments.paths(paths), expect=expect)

    def reject(
        self, paths: Sequence[StrPath] = (), *, expect: str | None = None
    ) -> results.Settled:
        """Discard held changes. Commands then see the folder's version."""
        return self._call("reject", paths=arguments.paths(paths), expect=expect)

    def audit(self, *, limit: int = AUDIT_LIMIT, follow: bool = False) -> Iterator[dict[str, Any]]:
        """The latest records, oldest first, and with `follow` each new one."""
        return reader.records(self._audit_folder(), limit, lambda: follow and not self._interrupted)

    def audit_verify(self) -> dict[str, Any]:
        return chain.verify(self._audit_folder())

    def why(self, *, limit: int = WHY_LIMIT) -> list[dict[str, Any]]:
        return reader.denials(self._audit_folder(), limit)

    def _audit_folder(self) -> Path:
        return state_folder(self._caller.folders, self.workspace) / chain.FOLDER

    def checkpoint(self, label: str | None = None, *, remove: bool = False) -> results.Checkpoint:
        """Save the present. With `remove`, only take the label off the checkpoints that have it."""
        return self._call("checkpoint", label=label, remove=remove)

    def capture_plan(self, paths: Sequence[StrPath] = ()) -> results.PlannedCapture:
        return self._call("capture_plan", paths=arguments.paths(paths))

    def seal(self, token: str, label: str | None = None) -> results.Checkpoint:
        return self._call("seal", token=token, label=label)

    def log(
        self, paths: Sequence[StrPath] = (), *, span: str | None = None, limit: int = LOG_LIMIT
    ) -> results.CheckpointList:
        """Newest first. `span` is a range, as for `diff`."""
        return self._call("log", paths=arguments.paths(paths), span=span, limit=limit)

    def diff(
        self,
        id: int | str | None = None,
        paths: Sequence[StrPath] = (),
        *,
        renames: bool = False,
        offset: int | None = None,
    ) -> results.Diff:
        """`id` is a checkpoint's id or label, or a range such as "3..9" or "3.." (until now)."""
        chosen = arguments.paths(paths)
        return self._call("diff", id=id, paths=chosen, renames=renames, offset=offset)

    def patch(self, id: int | str | None = None, paths: Sequence[StrPath] = ()) -> bytes:
        """The same changes in full, for `git apply`."""
        with open(memory_file("patch"), "rb") as file, self._connection() as connection:
            params = {"id": id, "paths": arguments.paths(paths)}
            connection.request("write_patch", params, [file.fileno()])
            connection.reply()
            file.seek(0)
            return file.read()

    def undo(
        self,
        paths: Sequence[StrPath] = (),
        *,
        step: int | None = None,
        dry_run: bool = False,
        expect: str | None = None,
        careful: bool = False,
    ) -> results.Restored:
        """Take back the last step. With `expect`, a dry run's fingerprint: that or nothing.

        `careful` is for an agent: it refuses what may be the user's work, and protected files.
        """
        self._make_room()
        return self._call(
            "undo",
            paths=arguments.paths(paths),
            step=step,
            dry_run=dry_run,
            expect=expect,
            careful=careful,
        )

    def restore(
        self,
        id: int | str,
        paths: Sequence[StrPath] = (),
        *,
        dry_run: bool = False,
        expect: str | None = None,
    ) -> results.Restored:
        return self._call(
            "restore", id=id, paths=arguments.paths(paths), dry_run=dry_run, expect=expect
        )

    def gc(self, *, all: bool = False, dry_run: bool = False) -> results.Collected:
        self._make_room()
        return self._call("gc_all" if all else "gc", dry_run=dry_run)

    def _make_room(self) -> None:
        """On a full disk, the daemon could not so much as start."""
        reserve.release_if_full(self._caller.folders)

    def workspaces(self) -> list[results.KeptWorkspace]:
        """Every workspace that Realm keeps anything for, the last used first."""
        inventory = Inventory(self._caller.folders, [self._caller.workspace])
        found = [kept.describe() for kept in inventory]
        return sorted(found, key=lambda one: one["last_used"], reverse=True)

    def forget(
        self, *names: StrPath, gone: bool = False, dry_run: bool = False
    ) -> results.Forgotten:
        """Delete the history, grants, home and audit log of this workspace, or of those named.

        A name is an id from `workspaces`, or an absolute path. No project's own files are touched.
        """
        return self._call("forget", names=arguments.paths(names), gone=gone, dry_run=dry_run)

    def adopt(self, name: StrPath | None = None) -> results.Adopted:
        """Take over what Realm keeps for the earlier folder at this path, or for the one named."""
        return self._call("adopt", name=None if name is None else arguments.path(name))

    def events(self) -> Iterator[results.StateInfo]:
        """The session's state now, and then each move, until the daemon stops."""
        with self._connection() as connection:
            found = connection.call("events", after=None)
            try:
                while True:
                    yield from found["events"]
                    connection.send(("events", {"after": found["count"]}))
                    found = connection.reply()
            except RealmError as error:
                if error.code != errors.DAEMON_DIED:
                    raise

    def up(self) -> results.SessionStatus:
        return self._call("up")

    def retry(self) -> results.SessionStatus:
        return self._call("retry")

    def reap(self) -> results.Reaping:
        return self._call("reap")

    def status(self) -> results.SessionStatus:
        """Describe the session. This starts neither it nor the daemon."""
        if found := self._call_if_running("status"):
            return found
        return status.without_session(self.workspace, self._caller.folders)

    def down(self, *, all: bool = False) -> results.Stopped:
        """Stop this workspace's session, or with `all` every session and the daemon."""
        operation = "down_all" if all else "down"
        records = os.path.join(self._caller.folders.state, "sessions")
        # Records without a daemon mean a crash, and a new daemon cleans up after one.
        crashed = os.path.isdir(records) and os.listdir(records)
        stopped = None
        try:
            stopped = self.call(operation) if crashed else self._call_if_running(operation)
        except RealmError as error:
            if not all or error.code not in _NOT_TALKING:
                # The next daemon cleans up from the records, so this one need not stay.
                if all:
                    dial.stop(self._caller.folders)
                raise
        daemon_stopped = all and dial.stop(self._caller.folders)
        count = stopped["sessions_stopped"] if stopped else 0
        return {"sessions_stopped": count, "daemon_stopped": daemon_stopped}


def _result(outcome: dict[str, Any], stdout: bytes, stderr: bytes, truncated: bool) -> Result:
    timed_out, notices = outcome["ending"] == "timed out", tuple(outcome["notices"])
    return Result(
        outcome["exit_code"], stdout, stderr, timed_out, truncated, outcome["job"], notices
    )


def connect(
    path: StrPath | None = None, *, start: bool = True, env: Mapping[str, str] | None = None
) -> Box:
    """Open the workspace at `path`, or else the one that `realm` would choose here.

    With `start` false, a command is refused unless the session is already up. `env` stands in for
    this process's environment, from which Realm takes PATH, HOME and REALM_HOME as they are now.
    """
    return Box(embedded_caller(path, start, env))


def embedded_caller(path: StrPath | None, start: bool, env: Mapping[str, str] | None) -> Caller:
    return Caller(None if path is None else os.fsdecode(path), env, may_start=start, embedded=True)
