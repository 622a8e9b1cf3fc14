"""What the daemon sends in answer to a request: a tag, and what goes with that tag.

Types only, so the client imports it under `TYPE_CHECKING`.
"""

from collections.abc import Mapping
from typing import Any, Literal

#: `raw` and `suspended` are a terminal's. After `lingering` the daemon waits for an answer.
CommandEvent = Literal["raw", "suspended", "lingering"]
#: Any number of these come before the reply.
Interim = (
    tuple[Literal["notice"], str]
    | tuple[Literal["progress"], tuple[int, int]]
    | tuple[Literal["event"], CommandEvent]
)
Reply = tuple[Literal["ok"], Mapping[str, Any]] | tuple[Literal["error"], Mapping[str, Any]]
