"""Which folders git would take for a repository."""

from collections.abc import Collection, Iterable
from functools import cache

from realm.sync.base import LANDMARK
from realm.sync.round import Round
from realm.workspace.tree import ancestors, parent_of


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
