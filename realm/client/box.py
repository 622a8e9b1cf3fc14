"""The SDK: `connect` gives a `Box`, whose methods are named as the CLI's commands are."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from realm.client import dial
from realm.client.capture import Capture
from realm.client.connection import Caller, Connection, portable
from realm.client.running import Drain, Running, parameters
from realm.kernel import errors
from realm.kernel.errors import RealmError as RealmError
from realm.streams import Feed
from realm.wire import MAX_FILE

StrPath = str | os.PathLike[str]
MAX_OUTPUT = 64 << 20
_NOT_TALKING = (errors.VERSION_MISMATCH, errors.DAEMON_UNREACHABLE, errors.DAEMON_DIED)


@dataclass(frozen=True)
class Result:
    #: As `realm run` exits: 128+N after signal N, 124 on a timeout, 127 if not found.
    exit_code: int
    stdout: bytes
    stderr: bytes
    timed_out: bool = False
    #: Whether the middle of a stream was left out to stay within `max_output`.
    truncated: bool = False
    #: The job that holds the processes which the command left in the background.
    job: int | None = None
    #: What Realm has to say beside the result, such as that a file is too large to be undone.
    notices: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """`stdout` as text."""
        return self.stdout.decode(errors="replace")


class Contents(bytes):
    """What `read` gives: the bytes, and what is known of the whole file."""

    size: int
    #: SHA-256, for `expect`. None for a file that is too large to be read at once.
    hash: str | None

    @property
    def text(self) -> str:
        return self.decode(errors="replace")


class Box:
    """One workspace. Threads may share it, and closing it leaves the session up."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._idle: list[Connection] = []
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
        try:
            yield connection
        except BaseException as error:
            # Hanging up also ends the command, if one is running.
            connection.close()
            if isinstance(error, OSError) and error.errno in errors.OUT_OF_RESOURCES:
                raise errors.from_os_error(error, "reach the daemon") from error
            raise
        self._idle.append(connection)

    def call(self, operation: str, /, **params: Any) -> dict[str, Any]:
        """Call any of the daemon's operations, such as one that a plugin adds."""
        with self._connection() as connection:
            return connection.call(operation, **params)

    def _call_if_running(self, operation: str, **params: Any) -> dict[str, Any] | None:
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
        params = _parameters(argv, cwd, env, timeout)
        if not isinstance(input, bytes | bytearray | str | None):
            raise _invalid("input is neither bytes nor a string", "read it first, and pass that")
        if not isinstance(max_output, int) or max_output < 0:
            raise _invalid("max_output is not a size", "pass a number of bytes")
        out, err, feed = Capture(max_output), Capture(max_output), None
        with self._connection() as connection, Running(connection) as running:
            running.output(Drain(on_stdout or out.write), "stdout")
            running.output(Drain(on_stderr or err.write), "stderr")
            if input:
                data = input.encode() if isinstance(input, str) else input
                feed = Feed(running.loop, None, running.input("stdin"), data)
            try:
                running.start(params)
                outcome = running.finish()
            finally:
                if feed:
                    feed.close()
        return Result(
            outcome["exit_code"],
            out.value(),
            err.value(),
            outcome["ending"] == "timed out",
            out.truncated or err.truncated,
            outcome["job"],
            tuple(outcome["notices"]),
        )

    def detach(
        self,
        argv: Sequence[StrPath] | str,
        *,
        cwd: StrPath = "",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Start a command as a job, and describe it as `ps` does."""
        return self.call("detach", **_parameters(argv, cwd, env, timeout))

    def ps(self, *, all: bool = False) -> list[dict[str, Any]]:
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

    def kill(self, job: int, *, signal: int | None = None) -> dict[str, Any]:
        """End a job's whole tree and wait for that, or only send `signal` to its process group."""
        return self.call("kill", job=job, signal=int(signal) if isinstance(signal, int) else signal)

    def read(self, path: StrPath, *, offset: int = 0, length: int | None = None) -> Contents:
        found = self.call("read", path=_path(path), offset=offset, length=length)
        contents = Contents(found["data"])
        contents.size, contents.hash = found["size"], found["hash"]
        return contents

    def write(
        self, path: StrPath, data: bytes | str, *, expect: str | None = None
    ) -> dict[str, Any]:
        """Replace a file in one step. `expect` is the hash last seen, or "" for no file yet."""
        return self.call("write", path=_path(path), data=_contents(data), expect=expect)

    def edit(
        self,
        path: StrPath,
        old: bytes | str,
        new: bytes | str,
        *,
        all: bool = False,
        expect: str | None = None,
    ) -> dict[str, Any]:
        """Replace text that occurs exactly once in a file, or with `all` wherever it does."""
        texts = {"old": _contents(old), "new": _contents(new)}
        return self.call("edit", path=_path(path), **texts, all=all, expect=expect)

    def ls(self, path: StrPath = "", *, offset: int = 0) -> dict[str, Any]:
        return self.call("ls", path=_path(path), offset=offset)

    def init(self) -> dict[str, Any]:
        return self.call("init")

    def trust(self, *, dry_run: bool = False, expect: str | None = None) -> dict[str, Any]:
        return self.call("trust", dry_run=dry_run, expect=expect)

    def allow(self, *hosts: str, private: bool = False, remove: bool = False) -> dict[str, Any]:
        return self.call("allow", hosts=list(hosts), private=private, remove=remove)

    def forward(
        self, port: int, host_port: int | None = None, *, remove: bool = False
    ) -> dict[str, Any]:
        """Publish a port on the host's loopback. A `host_port` of 0 is any that is free."""
        host_port = port if host_port is None else host_port
        return self.call("forward", port=port, host_port=host_port, remove=remove)

    def allow_files(self, paths: Sequence[StrPath], *, remove: bool = False) -> dict[str, Any]:
        return self.call("expose", paths=_paths(paths), remove=remove)

    def audit(self, *, limit: int = 50, follow: bool = False) -> Iterator[dict[str, Any]]:
        """The latest records, oldest first, and with `follow` each new one."""
        from realm.audit import reader

        return iter((reader.follow if follow else reader.latest)(self._audit_folder(), limit))

    def audit_verify(self) -> dict[str, Any]:
        from realm.audit import chain

        return chain.verify(self._audit_folder())

    def why(self, *, limit: int = 20) -> list[dict[str, Any]]:
        from realm.audit import reader

        return reader.denials(self._audit_folder(), limit)

    def _audit_folder(self) -> Path:
        from realm.audit import chain

        return Path(self._caller.folders.kept_for(self.workspace), chain.FOLDER)

    def checkpoint(self, label: str | None = None) -> dict[str, Any]:
        return self.call("checkpoint", label=label)

    def capture_plan(self, paths: Sequence[StrPath] = ()) -> dict[str, Any]:
        return self.call("capture_plan", paths=_paths(paths))

    def seal(self, token: str, label: str | None = None) -> dict[str, Any]:
        return self.call("seal", token=token, label=label)

    def log(self, *, limit: int = 50) -> dict[str, Any]:
        return self.call("log", limit=limit)

    def diff(self, id: int | str | None = None, paths: Sequence[StrPath] = ()) -> dict[str, Any]:
        return self.call("diff", id=id, paths=_paths(paths))

    def undo(
        self,
        paths: Sequence[StrPath] = (),
        *,
        step: int | None = None,
        dry_run: bool = False,
        expect: str | None = None,
    ) -> dict[str, Any]:
        """Take back the last step. With `expect`, a dry run's fingerprint: that or nothing."""
        return self.call("undo", paths=_paths(paths), step=step, dry_run=dry_run, expect=expect)

    def restore(
        self,
        id: int | str,
        paths: Sequence[StrPath] = (),
        *,
        dry_run: bool = False,
        expect: str | None = None,
    ) -> dict[str, Any]:
        return self.call("restore", id=id, paths=_paths(paths), dry_run=dry_run, expect=expect)

    def gc(self, *, dry_run: bool = False) -> dict[str, Any]:
        return self.call("gc", dry_run=dry_run)

    def up(self) -> dict[str, Any]:
        return self.call("up")

    def retry(self) -> dict[str, Any]:
        return self.call("retry")

    def reap(self) -> dict[str, Any]:
        return self.call("reap")

    def status(self) -> dict[str, Any]:
        """Describe the session. This starts neither it nor the daemon."""
        if found := self._call_if_running("status"):
            return found
        from realm.policy import status

        return status.without_session(self.workspace, self._caller.folders)

    def down(self, *, all: bool = False) -> dict[str, Any]:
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
        return (stopped or {"sessions_stopped": 0}) | {"daemon_stopped": daemon_stopped}


def _invalid(reason: str, fix: str) -> RealmError:
    return RealmError(errors.SCHEMA_INVALID, reason, fix)


def _paths(paths: Sequence[StrPath]) -> list[str]:
    if isinstance(paths, str | bytes | os.PathLike):
        raise _invalid("paths is one path, not a list of them", "put it in a list")
    return list(map(_path, paths))


def _path(path: StrPath) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise _invalid("the path is neither a string nor a path", "convert it with str()")
    return portable(os.fsdecode(path))


def _contents(data: bytes | str) -> bytes:
    try:
        raw = (
            data.encode(errors="surrogateescape")
            if isinstance(data, str)
            else bytes(memoryview(data))
        )
    except (TypeError, UnicodeEncodeError):
        raise _invalid("the contents are neither bytes nor valid text", "encode them") from None
    if len(raw) > MAX_FILE:
        reason = f"a write is limited to {MAX_FILE >> 20} MB"
        raise RealmError(
            errors.LIMIT_EXCEEDED, reason, "send it to a command: realm run -- tee FILE"
        )
    return raw


def _parameters(
    argv: Sequence[StrPath] | str,
    cwd: StrPath,
    env: Mapping[str, str] | None,
    timeout: float | None,
) -> dict[str, Any]:
    if isinstance(argv, str):
        return _parameters([argv], cwd, env, timeout) | {"shell": True}
    try:
        return parameters(list(map(os.fsdecode, argv)), os.fsdecode(cwd), env, timeout)
    except TypeError:
        raise _invalid(
            "argv or cwd holds something that is neither a string nor a path",
            "convert it with str()",
        ) from None


def connect(
    path: StrPath | None = None, *, start: bool = True, env: Mapping[str, str] | None = None
) -> Box:
    """Open the workspace at `path`, or else the one that `realm` would choose here.

    With `start` false, a command is refused unless the session is already up. `env` stands in for
    this process's environment, from which Realm takes PATH, HOME and REALM_HOME as they are now.
    """
    return Box(
        Caller(None if path is None else os.fsdecode(path), env, may_start=start, embedded=True)
    )
