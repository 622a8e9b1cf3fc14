"""What each path in a git folder is to git."""

import re
from enum import Enum

_HEX = "[0-9a-f]"


class Part(Enum):
    """The first pattern that matches decides. Whatever none matches is held."""

    LOCK = r".*\.lock"
    ALTERNATES = r"objects/info/alternates"
    OBJECT = (
        rf"objects/{_HEX}{{2}}/({_HEX}{{38}}|{_HEX}{{62}})|objects/pack/pack-{_HEX}+\.(pack|idx|promisor)"
        rf"|lfs/objects/{_HEX}{{2}}/{_HEX}{{2}}/{_HEX}{{64}}"
    )
    #: Each side keeps its own: caches, temporary files, and names that could pass for a repository.
    PRIVATE = (
        r"objects(/.*)?|lfs(/.*)?|gc\.(pid|log)|packed-refs\.new|index\.stash\..*|fsmonitor--daemon.*"
        r"|info/refs_\w+|(logs|rr-cache)(/.*)?/(config|config\.worktree|commondir|hooks(/.*)?)"
    )
    REF = r"packed-refs|refs(/.*)?"
    CONFIG = r"config(\.worktree)?"
    POINTER = r"commondir|gitdir"
    #: With the branch and the stash, these cross as one unit.
    STATE = (
        r"index|HEAD|(MERGE|CHERRY_PICK|REVERT|REBASE)_HEAD|MERGE_(MODE|RR|AUTOSTASH)|BISECT_[A-Z_]+"
        r"|logs/refs/stash|(rebase-merge|rebase-apply|sequencer)(/(?!config|commondir|hooks)[\w.-]+)?"
    )
    #: Data of which the user's version simply wins.
    MINOR = (
        r"logs(/.*)?|rr-cache(/.*)?|(ORIG|FETCH)_HEAD|AUTO_MERGE|[A-Z_]+_(EDIT)?MSG|EDIT_DESCRIPTION"
        rf"|sharedindex\.{_HEX}+|info/refs|hooks/[\w-]+\.sample"
    )
    DATA = (
        r"|description|shallow|locked|branches|hooks|modules|worktrees|info"
        r"|info/(exclude|attributes|sparse-checkout)|reftable(/(tables\.list|0x[\w-]+\.(ref|log)))?"
    )
    UNKNOWN = r".*"


_PARTS = re.compile("|".join(f"(?P<{one.name}>{one.value})" for one in Part), re.DOTALL | re.ASCII)


def part_of(name: str) -> Part:
    """`name` is relative to its git folder."""
    found = _PARTS.fullmatch(name)
    return Part[str(found.lastgroup)] if found else Part.UNKNOWN
