"""What the SDK's calls give back."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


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


class Output(NamedTuple):
    """A piece of what a command wrote."""

    stream: Literal["stdout", "stderr"]
    data: bytes
