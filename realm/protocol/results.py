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


class Passed(Reply):
    names: list[str]
    pass_env: list[str]


class Hints(Reply):
    hints: list[str]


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


class GitCommit(TypedDict):
    id: str
    subject: str


class DroppedTip(TypedDict):
    ref: str
    commit: str


class GitChange(TypedDict):
    #: Such as "2 commits on main".
    text: str
    #: The first ten.
    commits: list[GitCommit]
    git_folder: str
    #: If it takes commits off a branch, or drops a stash.
    dropped: DroppedTip | None
    #: A commit that it puts on a branch, and that the repository no longer has.
    missing: str | None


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
    #: What an undo of it could not bring back.
    left: NotRequired[list[str]]
    #: Not there while the command runs, or for a write.
    exit_code: NotRequired[int]
    job: NotRequired[bool]
    #: The dependency folders in which the command added or removed packages.
    dependencies: NotRequired[list[str]]
    #: What was renamed as a whole: each old path with the new one.
    renames: NotRequired[list[list[str]]]
    #: For an undo, its step.
    undoes: NotRequired[int]
    by_agent: NotRequired[bool]
    #: Only in a log.
    git: NotRequired[list[GitChange]]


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
    #: For a change that is `renamed`.
    from_path: NotRequired[str]


class ChangeList(Reply):
    paths: list[ChangedPath]
    more: int
    counts: dict[str, int]


class Diff(ChangeList):
    #: For a range, the last one. `since` is then the one that it starts from.
    checkpoint: Checkpoint
    since: int | None
    git: list[GitChange]


class Restored(ChangeList):
    git: list[GitChange]
    #: The refs that keep the commits which this takes off a branch.
    kept_refs: list[str]
    #: What goes back whole, each with where to.
    moved_back: dict[str, str]
    #: Files that keep their later changes, and logs that are left to the job that writes them.
    merged: list[str]
    growing: list[str]
    not_covered: list[str]
    fingerprint: str
    #: The checkpoint from just before, and the one that this made.
    saved: int
    id: int | None
    failed: dict[str, str]
    #: What `undo` takes back, or where `restore` goes.
    step: NotRequired[Checkpoint]
    checkpoint: NotRequired[Checkpoint]
    step_before: NotRequired[int | None]
    #: Only if `undo` discards the copy: its changes that could not be written to the folder.
    unsent: NotRequired[list[str]]


class Collected(Reply):
    evicted: int
    freed_bytes: int
    history_bytes: int
    #: For all workspaces: why each that could not be collected could not, by its folder.
    failed: NotRequired[dict[str, str]]


# Held changes


class HeldChange(ChangedPath):
    reason: str
    #: Whether commands still see it.
    in_force: bool
    command: str | None
    at: float
    #: A commit made inside that carries these bytes.
    commit: str | None
    #: What to know before accepting it.
    warning: str | None


class Summary(ChangeList):
    """What the sandbox has done since a checkpoint. `paths` has the first few."""

    since: int | None
    #: When the user last looked, if that is where it starts.
    looked_at: float | None
    steps: int
    failed_steps: int
    #: How many of the steps have been evicted. Only their paths are still known.
    evicted_steps: int
    git: list[GitChange]
    dependencies: list[str]
    hosts: list[str]
    #: As `why` gives them.
    refusals: list[dict[str, Any]]


class Review(Reply):
    held: list[HeldChange]
    more: int
    #: For `expect`, to settle exactly what was shown.
    fingerprint: str
    summary: NotRequired[Summary]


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
