"""Everything that a driver or plugin implements, each stated as a contract.

All of it runs under trio. Deadlines are cancel scopes that the caller sets, so a cancelled call
must close its sockets and end its children. Raise `RealmError` with a `Code` of your own for a
failure that you can explain; anything else becomes `DRIVER_FAILED` and goes to the daemon's log.
"""

import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Protocol,
    get_type_hints,
    runtime_checkable,
)

from pydantic import AfterValidator, BaseModel, ConfigDict
lazy import trio

from realm.kernel.errors import Code as Code
from realm.kernel.errors import RealmError as RealmError


class Model(BaseModel):
    """The base for settings and parameters: frozen, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise ValueError("it should be an absolute path")
    return path


#: For a path in the settings: the daemon has no current folder that one could be relative to.
AbsolutePath = Annotated[str, AfterValidator(_absolute)]


@dataclass(frozen=True)
class Context:
    """What a plugin knows of the host. It never reads `os.environ`."""

    #: The mark of the state folder. Every session id starts with it.
    owner: str
    #: A private folder for the plugin's own files, `runtime/` in the state folder.
    folder: Path
    #: The caller's `PATH`, `HOME` and XDG variables, and those in `Plugin.variables`. `PATH` is
    #: without the folders that a sandbox can write, so what is found there may run on the host.
    env: Mapping[str, str]
    #: Where an earlier daemon reached this driver; empty unless cleaning up after one.
    endpoint: str = ""


class Plugin(ABC):  # noqa: B024
    """A driver, runtime or bridge. Making one does no I/O, and each start makes a new one."""

    #: The model of this plugin's `[drivers.NAME]` table.
    Settings: ClassVar[type[Model]] = Model
    #: More of the caller's variables for `Context.env`. They are stored, so name no secret.
    variables: ClassVar[tuple[str, ...]] = ()

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings = settings
        self.context = context

    def private_files(self) -> list[str]:
        """Files with this plugin's credentials. Nothing starts that would show one to a command."""
        return []


# Processes


@dataclass(frozen=True)
class Terminal:
    """A request for a terminal inside the sandbox, joined to the caller by two pipes."""

    rows: int
    columns: int
    #: The caller's `termios.tcgetattr`, if it has one.
    modes: list[Any] | None
    #: Read keystrokes from this descriptor, and write the terminal's output to `screen`.
    keys: int
    screen: int
    #: Call when the command is stopped, or wants the keyboard though stdin is something else.
    notify: Callable[[Literal["suspended", "raw"]], None]


@dataclass(frozen=True)
class Command:
    """What to run. The descriptors are pipe ends, or a file for stdin, lent until it has ended.

    A stream that is None is the terminal if there is one, and otherwise /dev/null.
    """

    argv: list[str]
    cwd: str
    env: Mapping[str, str]
    stdin: int | None = None
    stdout: int | None = None
    stderr: int | None = None
    terminal: Terminal | None = None
    umask: int = 0o022


@dataclass(frozen=True)
class Exit:
    #: As a shell gives it: 128+N after signal N, 126 if not runnable, 127 if not found.
    status: int
    #: Whether the command ended by itself and left processes in the background.
    lingering: bool = False


class Process(ABC):
    """A command and every process that descends from it."""

    @abstractmethod
    async def wait(self) -> Exit:
        """Wait for the command itself. All that it wrote is in the pipes by then.

        Raises `COMMAND_NOT_STARTED` only if it surely never ran: it is then sent again.
        """

    async def launched(self) -> bool:
        """Before `wait`, wait for the program to start. False if it is known to have ended."""
        return True

    async def wait_for_all(self) -> None:  # noqa: B027
        """After a lingering exit, wait for the last background process."""

    @abstractmethod
    def signal(self, number: int) -> None:
        """Signal the command's process group, without blocking."""

    def resize(self, rows: int, columns: int) -> None:  # noqa: B027
        """Resize the terminal, without blocking."""

    @abstractmethod
    async def end(self) -> None:
        """End all that is left of the tree and nothing else. Called last, on every process."""


# Sandboxes

#: `host-tools`: wants the host's system and the caller's toolchains in `SandboxSpec.mounts`.
#: `shows-copy`: shows `SandboxSpec.copy` at the path `SandboxSpec.workspace`.
#: `terminal`: honours `Command.terminal`.
#: `protect-paths` has no effect: the copy does that for every driver.
Capability = Literal["host-tools", "shows-copy", "terminal", "protect-paths"]
#: Whether a write is refused while the session is not active, or goes ahead with a warning.
Mode = Literal["fail-closed", "advisory"]


@dataclass(frozen=True)
class Mount:
    """One entry of the sandbox's file tree.

    `read` and `write` show the host's `source` at `target`; `link` is a symlink whose text is
    `source`; `hide` covers `target` with an empty read-only folder.
    """

    kind: Literal["read", "write", "link", "hide"]
    target: str
    source: str = ""


@dataclass(frozen=True)
class Needs:
    """What a runtime asks of the sandbox that it runs in."""

    mounts: tuple[Mount, ...] = ()
    memory_bytes: int = 0


@dataclass(frozen=True)
class SandboxSpec:
    #: The path at which commands work. A driver without `shows-copy` gets the copy's own path here,
    #: to show writable, and one more of `mounts` that shows it at the user's path too.
    workspace: Path
    #: The host folder that is this workspace's lasting home. Show it at `policy.inside.HOME`.
    home: Path
    #: What else to show, parents first: git's settings and objects, the dependency folders within
    #: the workspace, and with `host-tools` much more.
    mounts: tuple[Mount, ...] = ()
    #: Always empty. What must not be written is among `mounts`.
    protected: tuple[str, ...] = ()
    #: The variables that commands get, for a runtime to start with.
    env: Mapping[str, str] = field(default_factory=dict)
    needs: Needs = Needs()
    #: `memory_mb`, `processes` and `cpus`, for all commands together. Absent means no limit.
    limits: Mapping[str, float] = field(default_factory=dict)
    #: Hosts and ports, for a driver with a network policy of its own. `*.a.b` is any name beneath.
    allowed: Collection[tuple[str, int]] = frozenset()
    #: The host folder to show, writable, at `workspace`. None is that folder itself.
    copy: Path | None = None


class Sandbox(ABC):
    #: The driver's own name for it, kept in the session's record.
    id: str
    spec: SandboxSpec
    #: The limits that are really in force. The start stops if one that the user set is not here.
    limits: Mapping[str, float] = MappingProxyType({})

    @abstractmethod
    async def spawn(self, command: Command) -> Process:
        """Run `command` inside, with `command.env` and no variable of the host's."""

    @abstractmethod
    async def wait(self) -> str:
        """Return only when the sandbox is no longer alive, saying what became of it."""


@runtime_checkable
class Refreshable(Protocol):
    """A sandbox that can take on a later caller's toolchains."""

    async def refresh(self, spec: SandboxSpec) -> None:
        """Put the `read` and `link` entries of `spec.mounts` in force, beside what already is."""


@runtime_checkable
class Mounting(Protocol):
    """A sandbox that can be given a dependency folder while it runs. Any other is restarted."""

    async def mount(self, wanted: Sequence[Mount]) -> None:
        """Each is `read` or `write`. Its target exists: follow no symlink on the way there."""


@runtime_checkable
class Browsable(Protocol):
    """A sandbox whose own files the host can reach, so that `read` and `write` work in its /tmp."""

    def root_on_host(self) -> str: ...


@dataclass(frozen=True)
class Layer:
    """A folder in which commands see the host's `lower`, and whose changes stay in `upper`."""

    target: str
    #: None if the host has no such folder.
    lower: str | None
    upper: str
    #: An empty folder beside `upper`.
    work: str


@runtime_checkable
class Layering(Protocol):
    """A sandbox that can be shown the host's package caches. Any other starts with empty ones."""

    async def layer(self, wanted: Sequence[Layer]) -> None:
        """Follow no symlink on the way to a target. If need be, show `upper` alone."""


@dataclass(frozen=True)
class Cover:
    """Realm sends none. A driver that names this type still loads."""

    kind: Literal["mask", "protect", "pin", "lift"]
    path: str
    folder: int
    source: str = ""


class Coverable(Protocol):
    async def cover(self, covers: list[Cover]) -> list[str]: ...


@runtime_checkable
class Metered(Protocol):
    """A sandbox that can tell when its limits are hit."""

    def breaches(self) -> Mapping[str, int]:
        """How often `memory_mb` and `processes` were hit so far. Called for every command."""

    async def end_largest(self, at_least: int) -> None:
        """End the command with the most threads, if so many. Its `wait` raises `COMMAND_LOST`."""


@runtime_checkable
class Wired(Protocol):
    """A sandbox with no network but its loopback, on which Realm may listen and dial."""

    async def sockets(self, kinds: Sequence[tuple[int, int, int]]) -> list[socket.socket]:
        """Up to 8 new non-blocking sockets of its network, by family, type and protocol."""


@runtime_checkable
class Allowing(Protocol):
    """A sandbox that enforces `SandboxSpec.allowed` by itself, and can take a new list."""

    async def allow(self, allowed: Collection[tuple[str, int]]) -> None: ...


class SandboxDriver(Plugin):
    """Entry-point group `realm.sandboxes`."""

    #: `__init__` may narrow these to suit the settings.
    capabilities: frozenset[Capability] = frozenset()

    @property
    def endpoint(self) -> str:
        """Where this driver's sandboxes live. It comes back in `Context.endpoint`."""
        return self.context.endpoint

    @abstractmethod
    async def probe(self) -> None:
        """Raise the reason why no sandbox could be made here, if there is one."""

    @abstractmethod
    async def create(self, session: str, spec: SandboxSpec) -> Sandbox:
        """Start the session's sandbox, marked with `context.owner`, or return the one it has."""

    @abstractmethod
    async def list(self) -> list[str]:
        """The sessions of all sandboxes with this owner's mark, whichever process made them."""

    @abstractmethod
    async def remove(self, session: str) -> None:
        """Destroy the session's sandbox, so that every wait on it ends. Absent is a success."""


class Runtime(Plugin):
    """Entry-point group `realm.runtimes`: a layer in the sandbox that commands go through."""

    #: Whether `spawn` honours `Command.terminal`.
    terminal: ClassVar[bool] = False
    #: Whether `Process.end` also reaches a process that has detached itself from its parent.
    ends_detached: ClassVar[bool] = True
    #: The code to report after five failures in a row.
    crash_loop: ClassVar[Code]

    def needs(self) -> Needs:
        return Needs()

    @abstractmethod
    async def start(self, sandbox: Sandbox, tasks: trio.Nursery) -> None:
        """Return once ready. A task in `tasks` that raises counts as a crash."""

    @abstractmethod
    async def alive(self) -> bool: ...

    @abstractmethod
    async def stop(self) -> None:
        """Undo `start`, also one that failed halfway. `tasks` is already cancelled."""

    @abstractmethod
    async def spawn(self, command: Command) -> Process: ...


# Bridges


@dataclass(frozen=True)
class BridgeEvent:
    kind: Literal["up", "down", "mismatch"]
    #: Seconds since the epoch.
    at: float
    code: Code | None = None
    reason: str = ""
    #: For a mismatch: what the user should change before `realm retry`.
    fix: str = ""


class Bridge(Plugin):
    """Entry-point group `realm.bridges`: a service on the host's side that a session needs."""

    #: The code to report when the start-up deadline passes without a handshake.
    unreachable: ClassVar[Code]

    @abstractmethod
    def subscribe(self, listener: Callable[[BridgeEvent], None]) -> None:
        """Send all events to `listener`. Called before `connect`."""

    @abstractmethod
    async def connect(self, deadline: float, tasks: trio.Nursery) -> None:
        """Retry until the first handshake or `deadline`, then keep watch from `tasks`."""

    @abstractmethod
    def snapshot(self) -> Mapping[str, Any]:
        """Plain data about the peer, for `realm status`."""

    @abstractmethod
    async def close(self) -> None: ...


# Doctor checks


@dataclass(frozen=True)
class Finding:
    status: Literal["pass", "warn", "fail", "skip"]
    detail: str
    fix: str | None = None
    #: What `realm doctor --fix` calls. Offer it only if it needs no privilege and loses nothing.
    repair: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        if self.status in ("warn", "fail") and not self.fix:
            raise ValueError(f"a finding that is a {self.status} needs a fix")

    @classmethod
    def of(cls, error: RealmError) -> Finding:
        return cls("fail", str(error), error.fix)


class Examination(Protocol):
    """What a check may look at. There is no daemon."""

    @property
    def context(self) -> Context: ...

    @property
    def state_folder(self) -> Path: ...

    @property
    def workspace(self) -> str: ...

    @property
    def variables(self) -> Mapping[str, str]:
        """The caller's whole environment. To start a program, use `context.env`."""

    def settings_files(self) -> list[Path]:
        """The files that apply here. Raises if one of them is invalid."""

    def selected(self, name: str) -> Plugin | None:
        """The driver, runtime or bridge called `name`, if the settings choose it."""

    def limits(self) -> Mapping[str, float]:
        """Those that are set under `[limits]`. A start stops if one of them cannot be enforced."""

    def trial_spec(self, driver: SandboxDriver, folder: Path) -> SandboxSpec:
        """A sandbox to try `driver` with, whose empty workspace and home are made in `folder`."""

    def damaged_state(self) -> list[RealmError]:
        """An error for each of this workspace's state files that cannot be used. It may be slow."""

    def broken_plugins(self) -> list[RealmError]: ...


#: Entry-point group `realm.checks`. A `RealmError` that it raises is a failed check.
Check = Callable[[Examination], Awaitable[Finding]]


# Operations


class Call(Protocol):
    """What an operation may use of the session that it was called on."""

    @property
    def workspace(self) -> Path: ...

    @property
    def bridge(self) -> Bridge | None: ...

    async def spawn(self, command: Command) -> Process: ...


#: How the gate treats an operation. None is for reads, which are not gated.
Mutation = Literal["command", "write"]
#: `required`: it is refused unless the audit log takes it. `attempted`: it goes ahead anyway, as
#: what frees a full disk must. `none`: for what is polled and changes nothing.
Auditing = Literal["required", "attempted", "none"]
#: `whole`: the call is one step of the history, which `undo` takes back. `own`: the handler opens
#: its step itself, as a command does that may outlive its call. An ungated call is never a step.
Stepping = Literal["whole", "own", "none"]
#: What must be ready before the handler runs. `nothing`: only the daemon. `session`: the workspace
#: if it is open. `workspace`: it is opened. `files`: its policy is also read, and the folder has
#: all that commands have changed.
Readiness = Literal["nothing", "session", "workspace", "files"]


@dataclass(frozen=True)
class Operation[P: Model]:
    """Entry-point group `realm.operations`: one more row in the daemon's table."""

    params: type[P]
    #: Gets a `Call`. Returns plain data: dicts, lists, strings, bytes, numbers and None.
    perform: Callable[[Any, P], Awaitable[Mapping[str, Any]]]
    mutation: Mutation | None = "command"
    #: For a model. With one, `realm mcp` offers it as a tool, so it must not widen any policy.
    description: str = ""
    audit: Auditing = "required"
    step: Stepping = "whole"
    needs: Readiness = "workspace"
    #: For an operation that passes the gate only with certain parameters.
    gated_if: Callable[[P], bool] | None = None
    #: For a gated operation that changes nothing: `realm mcp` tells its host so.
    read_only: bool = False


def operation[P: Model](
    *,
    mutation: Mutation | None,
    description: str = "",
    audit: Auditing = "required",
    step: Stepping = "whole",
    needs: Readiness = "workspace",
    gated_if: Callable[[Any], bool] | None = None,
    read_only: bool = False,
) -> Callable[[Callable[[Any, P], Awaitable[Mapping[str, Any]]]], Operation[P]]:
    """Make an `Operation` of a handler. Its second argument's type is the parameters' model."""

    def declare(handler: Callable[[Any, P], Awaitable[Mapping[str, Any]]]) -> Operation[P]:
        params = get_type_hints(handler)[handler.__code__.co_varnames[1]]
        return Operation(
            params, handler, mutation, description, audit, step, needs, gated_if, read_only
        )

    return declare


# Tools. In their paths, `~` is the user's home. One with a `$NAME` that is not set is passed over.


@dataclass(frozen=True)
class ToolSettings:
    """A settings file. The sandbox's home gets a copy that has only these `keys`."""

    #: Its place in the sandbox's home.
    name: str
    #: `lines` are `key=value`, `words` are `key value`, and `versions` are one word each.
    format: Literal["lines", "words", "versions", "ini", "toml", "yaml", "xml"]
    #: Patterns such as `source.*.registry`. Each brings all that is beneath it.
    keys: Sequence[str]
    #: The files to take it from, of which a later one wins. By default, `~/NAME`.
    paths: Sequence[str] = ()


@dataclass(frozen=True)
class ToolFolder:
    """A folder that the sandbox is shown read-only, at the same path."""

    #: The first that is not passed over counts.
    paths: Sequence[str]
    #: The variable that tells the tool inside where it is.
    variable: str = ""
    #: Patterns for what to show of it.
    parts: Sequence[str] = ("",)


@dataclass(frozen=True)
class ToolCache:
    """A cache that commands can use and add to, while the host's stays as it is."""

    #: The first that is not passed over counts.
    paths: Sequence[str]
    #: Its place in the sandbox's home. With none, it has the same path as on the host.
    name: str = ""
    #: Text to add to files in the sandbox's home, in which `{}` is the cache's path.
    named_in: Mapping[str, str] = field(default_factory=dict)
    #: Patterns for the folders in it that stay out.
    without: Sequence[str] = ()
    #: Patterns for its files that list URLs. If one has a credential, the whole cache stays out.
    listings: Sequence[str] = ()
    #: The variable that tells the tool inside where it is.
    variable: str = ""


@dataclass(frozen=True)
class Tool:
    """What one of the user's tools needs, to work in the sandbox as it does outside."""

    #: Patterns for the variables that cross, without any credential in them.
    variables: Sequence[str] = ()
    #: The variables and keys that name a file of certificates. Only the certificates cross.
    certificates: Sequence[str] = ()
    #: Variables that are always set. `{workspace}` is the workspace's path.
    sets: Mapping[str, str] = field(default_factory=dict)
    settings: Sequence[ToolSettings] = ()
    #: Files that the tool looks for in each folder above the project. A `name` is the file's.
    above: Sequence[ToolSettings] = ()
    folders: Sequence[ToolFolder] = ()
    #: Variables that list folders of headers or libraries. They cross, and the folders are shown.
    search_paths: Sequence[str] = ()
    caches: Sequence[ToolCache] = ()
    #: If any are given, `sets` and `caches` count only when one of them is on `PATH`.
    programs: Sequence[str] = ()
    #: Tools with the same word here read each other's settings, as those for npm's registry do.
    family: str = ""
