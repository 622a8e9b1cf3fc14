"""Who is at the other end of a connection. The daemon has no environment of its own to use."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from realm.folders import Folders
from realm.policy import environment
from realm.sandbox import tools
from realm.sandbox.resolution import PolicyKey


@dataclass
class Client:
    workspace: str
    env: Mapping[str, str]
    umask: int
    code: tuple[str, ...]
    search_path: tuple[str, ...]
    #: The folder from which the search for the workspace began.
    found_from: str
    may_start: bool
    alias: str | None
    key: PolicyKey = field(init=False)

    def __post_init__(self) -> None:
        env = frozenset((tools.relevant(self.env) | environment.relevant(self.env)).items())
        self.key = PolicyKey(env, self.code, self.search_path, self.alias)

    @property
    def folders(self) -> Folders:
        return Folders(dict(self.env))
