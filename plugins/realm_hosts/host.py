"""What Realm must know of an agent host, to install into it and to judge that install."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from realm_hosts.documents import Document, Edits
from realm_hosts.hook import LOCATIONS

#: How long a host should wait for one call. A command's own timeout ends it sooner.
CALL_SECONDS = 3600
APPROVE_TOOLS = "approve-tools"
TOOLS = "what it does through Realm's MCP tools"
FILE_TOOLS = "its own file tools, which can read secrets and write anywhere that it permits"


@dataclass(frozen=True)
class Target:
    """Where an install goes, and what the user has agreed to."""

    workspace: str
    home: str
    env: Mapping[str, str]
    #: The path of `realm`.
    program: str
    #: The names of the questions that were answered with yes.
    agreed: frozenset[str] = frozenset()
    #: The files as an install that is not yet written will leave them.
    planned: Mapping[Path, bytes | None] = field(default_factory=dict)

    @property
    def locations(self) -> dict[str, str]:
        """Hosts pass on few of the user's variables, and a desktop launcher sets none."""
        return {name: self.env[name] for name in LOCATIONS if self.env.get(name)}

    def server(self, *, pinned: bool) -> dict[str, Any]:
        arguments = ["-C", self.workspace, "mcp"] if pinned else ["mcp"]
        env = {"env": self.locations} if self.locations else {}
        return {"command": self.program, "args": arguments} | env

    def contents(self, file: Path) -> bytes | None:
        if file in self.planned:
            return self.planned[file]
        return file.read_bytes() if os.path.isfile(file) else None

    def settings(self, file: Path) -> dict[str, Any]:
        """What a JSON or TOML file holds: nothing, if it is absent."""
        return Document(file, self.contents(file)).values


class Question(NamedTuple):
    """A change to the host's own settings, which Realm makes only if the user agrees."""

    #: The option that agrees to it, without its dashes.
    name: str
    text: str
    #: The host's files show that the user has agreed before.
    is_settled: bool
    #: Nothing works without it, so there is no install unless the user agrees.
    is_required: bool = False


class Obstacle(NamedTuple):
    """Why a host would not run its commands in the sandbox."""

    reason: str
    fix: str
    #: It affects only some uses of the host, so an install still does good.
    is_partial: bool = False


@dataclass(frozen=True)
class Host:
    files: Callable[[Target], dict[Path, Edits]]
    confined: str
    unconfined: str
    #: Reads the host's settings from every place where it looks for them.
    obstacles: Callable[[Target], Iterable[Obstacle]]
    questions: Callable[[Target], Iterable[Question]] = lambda _: ()
    #: Asks the host's own program, found on this PATH. It takes a second or so.
    objections: Callable[[Target, str], Iterable[Obstacle]] = lambda _, __: ()
    #: Its files are in the home folder, and count in every project.
    is_global: bool = False
