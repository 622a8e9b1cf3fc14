"""Which folders git would take for a repository, and what each path in one is."""

import re
from collections.abc import Collection, Iterable
from enum import Enum
from functools import cache

from realm.sync.base import LANDMARK
from realm.sync.round import Round
from realm.workspace.tree import ancestors, parent_of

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


def is_bare(names: Collection[str]) -> bool:
    folded = {name.casefold() for name in names} if "HEAD" in names or "head" in names else set()
    return "head" in folded and ("commondir" in folded or {"objects", "refs"} <= folded)


def common_of(folder: str) -> str:
    """The repository whose linked worktree has this git folder, or else the folder itself."""
    above, _, kind = parent_of(folder).rpartition("/")
    return above if kind == "worktrees" and "/.git/" in f"/{folder}" else folder


def _may_be_nested(way: str) -> bool:
    first, _, rest = way.partition("/")
    return bool(rest) and (first == "modules" or (first == "worktrees" and "/" not in rest))


class GitFolders:
    """Those on either side, as this round finds them."""

    def __init__(self, current: Round) -> None:
        marks = [*current.base.with_role(LANDMARK), *current.pairs]
        self._heads = {parent_of(path) for path in marks if path[-4:].casefold() == "head"}
        self._round = current
        self.of = cache(self._find)

    def all(self) -> Iterable[str]:
        return (folder for folder in sorted(self._heads) if self.of(folder) == folder)

    def _find(self, folder: str) -> str | None:
        """The git folder that `folder` is or lies in."""
        outer = self.of(parent_of(folder)) if folder else None
        if outer is not None:
            way = folder[len(outer) :].lstrip("/")
            is_own = _may_be_nested(way) and (folder in self._heads or way.startswith("worktrees/"))
            return folder if is_own else outer
        if folder.rpartition("/")[2] == ".git":
            return folder
        if folder in self._heads:
            try:
                names = [*self._round.folder.names(folder), *self._round.copy.names(folder)]
            except PermissionError:
                return folder
            return folder if is_bare(names) else None
        return None

    def within_one(self, path: str) -> bool:
        return any(self.of(up) is not None for up in ancestors(path)[:1])
