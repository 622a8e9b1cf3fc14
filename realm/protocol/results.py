"""The result of each operation. They are plain dicts: the client imports this only for types."""

from typing import Any, Literal, NotRequired, TypedDict


class Reply(TypedDict):
    #: What Realm has to say beside the result.
    notices: NotRequired[list[str]]
    #: From the gate, when `mode = "advisory"` let a write through.
    warning: NotRequired[str]


# Commands and jobs

Ending = Literal["exited", "killed", "timed out", "lost"]


class Ran(Reply):
    exit_code: int | None
    ending: Ending | None
    reason: str
    job: int | None


class JobInfo(Reply):
    id: int
    argv: list[str]
    state: Ending | Literal["running", "background"] | None
    exit_code: int | None
    started: float
    detached: bool


class JobList(Reply):
    jobs: list[JobInfo]


class JobLog(Reply):
    data: bytes
    dropped: int
    offset: int
    done: bool


class Delivery(Reply):
    delivered: bool


# Sessions


class StateInfo(TypedDict):
    state: str
    reason: str
    code: str | None
    since: str | None


class Events(Reply):
    events: list[StateInfo]
    count: int


class Forward(TypedDict):
    host_port: int
    port: int


class SessionStatus(Reply, StateInfo):
    workspace: str
    session: str | None
    driver: str
    runtime: str
    bridge: str
    terminal: bool | None
    peer: dict[str, Any] | None
    jobs: int
    read_only: list[str]
    hidden: list[str]
    hidden_count: int
    protected: list[str]
    limits: dict[str, float] | None
    allowed: list[str]
    forwards: list[Forward]
    untrusted: str | None
    history_bytes: int | None
    not_covered: list[str]
    #: The paths that commands write directly, with no filter and no undo.
    shared: list[str]
    dependencies: list[str]
    #: How many paths have a held change.
    held: int
    #: What has not crossed yet, each with why.
    pending: dict[str, str]
    #: Why each command has to scan the whole workspace, if it has to.
    unwatched: str | None
    #: The id of the state that an earlier folder at this path left, for `adopt`.
    previous: str | None
    daemon_pid: int | None


class Stopped(Reply):
    sessions_stopped: int
    #: The client adds this.
    daemon_stopped: NotRequired[bool]


class Reaping(Reply):
    sandboxes_removed: int
    records_deleted: int
    failures: list[dict[str, Any]]


# Files


class FileData(Reply):
    path: str
    data: bytes
    size: int
    hash: str | None


class FileEntry(TypedDict):
    name: str
    kind: str
    size: int | None
    mode: str
    hidden: bool


class Listing(Reply):
    path: str
    entries: list[FileEntry]
    more: int


class FileWritten(Reply):
    path: str
    size: int
    hash: str


class Unreadable(Reply):
    unreadable: list[str]
    #: What to tell the agent, if commands see another version of the path.
    held: str | None


class Recorded(Reply):
    id: int | None


# Grants


class Allowed(Reply):
    entries: list[str]
    allowed: list[str]


class Forwarded(Reply, Forward):
    forwards: list[Forward]


class Exposed(Reply):
    paths: list[str]
    exposed: bool
    expose: list[str]


class Shared(Reply):
    paths: list[str]
    shared: list[str]


class ProjectFile(Reply):
    path: str


class Setting(TypedDict):
    key: str
    value: Any


class Grant(Setting):
    new: bool


class Trusted(ProjectFile):
    hash: str
    grants: list[Grant]
    #: What the version that was trusted before sets, and this one does not.
    dropped: list[Setting]
    deleted: bool
    trusted: bool


# History


class Checkpoint(Reply):
    id: int
    at: float
    kind: str
    undone: bool
    command: str | None
    mixed: bool
    label: str | None
    counts: dict[str, int]
    #: Made by `checkpoint` or `seal`.
    asked_for: NotRequired[bool]
    undone_paths: NotRequired[list[str]]


class CheckpointList(Reply):
    checkpoints: list[Checkpoint]
    left_out: dict[str, str]


class PlannedCapture(Reply):
    token: str
    paths: list[str]
    full: bool


class ChangedPath(TypedDict):
    path: str
    change: str
    kind: str
    git: bool
    #: Only in a diff.
    modes: NotRequired[list[str | None]]
    patch: NotRequired[str | None]


class ChangeList(Reply):
    paths: list[ChangedPath]
    more: int
    counts: dict[str, int]


class Diff(ChangeList):
    checkpoint: Checkpoint


class Restored(ChangeList):
    not_covered: list[str]
    fingerprint: str
    #: The checkpoint from just before, and the one that this made.
    saved: int
    id: int | None
    failed: dict[str, str]
    #: What `undo` takes back, or where `restore` goes.
    step: NotRequired[Checkpoint]
    checkpoint: NotRequired[Checkpoint]


class Collected(Reply):
    evicted: int
    freed_bytes: int
    history_bytes: int


# Held changes


class HeldChange(ChangedPath):
    reason: str
    #: Whether commands still see it.
    in_force: bool
    command: str | None
    at: float
    #: A commit made inside that carries these bytes.
    commit: str | None


class Review(Reply):
    held: list[HeldChange]
    more: int
    #: For `expect`, to settle exactly what was shown.
    fingerprint: str


class Settled(Review):
    #: The checkpoint that `accept` made, and what it could not write.
    id: int | None
    failed: dict[str, str]


# Workspaces

#: `unknown` is for a folder whose disk is not mounted, or whose path was never recorded.
Presence = Literal["present", "gone", "unknown"]


class KeptWorkspace(TypedDict):
    id: str
    path: str | None
    presence: Presence
    gone: bool
    bytes: int
    last_used: float


class Forgotten(Reply):
    workspaces: list[KeptWorkspace]


class Adopted(Reply):
    id: str
    #: The id of the state that the folder had until now, which is kept until it expires.
    replaced: str | None
