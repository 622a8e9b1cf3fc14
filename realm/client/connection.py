"""A caller's connection to the daemon, for one workspace and one request at a time."""

import os
import sys
lazy from collections.abc import Callable, Mapping, Sequence
lazy from typing import Any

from realm import folders
from realm.client import dial
from realm.folders import Folders
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.workspace import location
lazy from realm.wire import Channel

_SHUT_RDWR = 2
# `realm.policy.inside.ETC`, which takes too long to import. It outlasts a cleared environment.
_SANDBOX_ETC = "/run/realm/etc"


def portable(text: str) -> str:
    """The same bytes as the daemon would hold them: it is always in UTF-8 mode."""
    if sys.getfilesystemencoding() == "utf-8" or not isinstance(text, str):
        return text
    return os.fsencode(text).decode(errors="surrogateescape")


def _umask() -> int:
    # os.umask can only swap it, which other threads would feel.
    with open("/proc/self/status", "rb", buffering=0) as status:
        return int(status.read(512).partition(b"\nUmask:")[2].split()[0], 8)


def _require_host() -> None:
    """Refuse in a sandbox. A daemon there would know nothing of the real history and settings."""
    if os.environ.get("REALM_SANDBOX") == "1" or os.access(_SANDBOX_ETC, os.F_OK):
        raise RealmError(
            errors.INSIDE_SANDBOX,
            "this is a Realm sandbox, and Realm cannot be used from inside one",
            "Run this on the host, in a terminal outside the sandbox",
        )


class Caller:
    """This process as the daemon needs to know it."""

    def __init__(
        self,
        path: str | None,
        env: Mapping[str, str] | None = None,
        *,
        may_start: bool = True,
        embedded: bool = False,
    ) -> None:
        """`embedded` is for the SDK: a user's own program may import from wherever it likes."""
        _require_host()
        self.env = dict(os.environ if env is None else env)
        self.folders = Folders(self.env)
        #: Hears how far a long checkpoint has come, and with (0, 0) that it is over.
        self.on_progress: Callable[[int, int], object] = lambda done, total: None
        self.on_notice: Callable[[str], object] = lambda text: None
        self.workspace = location.locate(path, self.folders)
        package = os.path.dirname(folders.__file__)
        code = (sys.prefix, sys.base_prefix, sys.executable, package)
        found_from = self.folder() if path is None else self.workspace
        alias = os.path.normpath(os.path.join(self.env.get("PWD", "/"), path or ""))
        self.introduction = {
            "workspace": portable(self.workspace),
            "env": {portable(name): portable(value) for name, value in self.env.items()},
            "umask": _umask(),
            "code": tuple(map(portable, code)),
            "search_path": () if embedded else tuple(map(portable, sys.path)),
            "found_from": portable(found_from),
            "alias": None if alias in (found_from, "/") else portable(alias),
            "may_start": may_start,
        }

    def folder(self) -> str:
        """The current folder if it is in the workspace, and otherwise the workspace."""
        try:
            here = os.getcwd()
        except OSError:
            return self.workspace
        return here if folders.within(here, self.workspace) else self.workspace


class Connection:
    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self._channel: Channel | None = None
        self._aborted = False

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None

    def abort(self) -> None:
        """From another thread: hang up for good, which ends the request and wakes its caller."""
        self._aborted = True
        try:
            if channel := self._channel:
                channel.socket.shutdown(_SHUT_RDWR)
        except OSError:
            return

    def open(self, *, start: bool) -> bool:
        """Connect afresh. False if there is no daemon, and none may be started."""
        self.close()
        where = self.caller.folders
        self._channel = dial.reach(where, self.caller.env) if start else dial.find(where)
        if self._channel:
            self.send(self.caller.introduction)
        return self._channel is not None

    def fileno(self) -> int:
        assert self._channel
        return self._channel.socket.fileno()

    def send(self, message: object, fds: Sequence[int] = ()) -> None:
        assert self._channel
        if self._aborted:
            raise self._died()
        try:
            self._channel.send(message, fds)
        except ConnectionError:
            raise self._died() from None
        except ValueError:
            raise RealmError(
                errors.SCHEMA_INVALID,
                "an argument has a type that cannot be sent to the daemon",
                "use strings, bytes, numbers, lists and dicts",
            ) from None

    def request(self, name: str, params: Mapping[str, Any], fds: Sequence[int] = ()) -> None:
        try:
            if self._channel:
                self.send((name, params), fds)
                return
        except RealmError as error:
            # A daemon that went away since the last request never saw this one.
            if error.code != errors.DAEMON_DIED or self._aborted:
                raise
        self.open(start=True)
        self.send((name, params), fds)

    def read(self) -> list[tuple[str, Any]]:
        """Read once, and give the messages that are now whole. A refusal is raised."""
        assert self._channel
        try:
            self._channel.fill()
        except EOFError, ConnectionError:
            raise self._died() from None
        messages = []
        for kind, body in iter(self._channel.take, None):
            if kind == "progress":
                self.caller.on_progress(*body)
                continue
            self.caller.on_progress(0, 0)
            if kind == "notice":
                self.caller.on_notice(body)
            elif kind == "error":
                raise RealmError.from_dict(body)
            else:
                messages.append((kind, body))
        return messages

    def call(self, name: str, /, **params: Any) -> dict[str, Any]:
        self.request(name, params)
        return self.reply()

    def reply(self) -> dict[str, Any]:
        while not (messages := self.read()):
            pass
        result: dict[str, Any] = messages[0][1]
        for notice in filter(None, [result.get("warning"), *result.get("notices", ())]):
            self.caller.on_notice(notice)
        return result

    def _died(self) -> RealmError:
        self.close()
        return RealmError(
            errors.DAEMON_DIED,
            "the daemon went away, and any command that it was running ended with it",
            "see what had been done so far, then try again: the next command starts a new daemon",
        )
