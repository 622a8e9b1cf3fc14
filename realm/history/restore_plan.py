"""Works out what has to be written to bring paths back. It touches no file."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from realm.folders import within
from realm.history import codes
from realm.history.entries import FOLDER, LEFT_OUT, TOO_DEEP, Change, Entry, is_missed, kind_of
from realm.history.store import CheckpointStore, is_loss
from realm.kernel.errors import RealmError
from realm.text import abbreviate
from realm.workspace.tree import ancestors, parent_of

# The user may have built on those commits.
_NEVER_DELETED = re.compile(
    r"(?:.*/)?\.git/(?:modules/.+/)?(?:objects|refs/realm)(?:/.*)?", re.DOTALL
)
_TOO_DEEP = Entry(LEFT_OUT, TOO_DEEP)


@dataclass
class RestorePlan:
    #: From what each path is now to what it will be.
    moves: dict[str, Change] = field(default_factory=dict)
    #: What cannot be brought back or removed, because it is or was left out.
    not_covered: list[str] = field(default_factory=list)
    #: Paths that are in the way, or that have changed since the step.
    conflicts: list[str] = field(default_factory=list)
    #: For an undo: folders that go back whole, each with where to.
    folders: dict[str, str] = field(default_factory=dict)
    #: What is not covered and was moved, such as a secret in a renamed folder: where it goes back.
    carried: dict[str, str] = field(default_factory=dict)
    #: git's files whose moves were worked out from the values of its refs.
    by_value: set[str] = field(default_factory=set)
    #: The files that keep their later changes, and the logs that a job is still adding to.
    merged: list[str] = field(default_factory=list)
    growing: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        """Whether there is anything to write, or to resolve first."""
        return bool(self.moves or self.folders or self.carried or self.conflicts)


def is_chosen(path: str, only: Sequence[str]) -> bool:
    return not only or any(not one or f"{path}/".startswith(f"{one}/") for one in only)


def toward(
    store: CheckpointStore,
    wanted: Mapping[str, Entry | None],
    only: Sequence[str],
    renames: Sequence[Sequence[str]],
    step: int = 0,
) -> RestorePlan:
    """`renames` are those to reverse, latest first. `step` is the one to take back, for an undo."""
    plan, now, left_out = RestorePlan(), store.entries(wanted), store.left_out()
    plan.carried = _carried(store, left_out, wanted, only, renames)
    untouchable = {path for path, entry in wanted.items() if kind_of(entry) == LEFT_OUT}
    untouchable.update(left_out)
    is_barred = cache(lambda folder: not untouchable.isdisjoint([folder, *ancestors(folder)]))
    chosen = {path for path in wanted if is_chosen(path, only)}
    # The folders that a chosen path needs come back with it.
    needed = {up for path in chosen if only and wanted[path] for up in ancestors(path)}
    chosen.update(up for up in needed & wanted.keys() if kind_of(now[up]) != FOLDER)
    for path in sorted(chosen):
        move = Change(now[path], wanted[path])
        if move.before == move.after or is_barred(parent_of(path)):
            continue
        if path in untouchable:
            plan.not_covered += [path] * (path not in plan.carried.values())
        elif move.after or ".git/" not in path or not _NEVER_DELETED.fullmatch(path):
            plan.moves[path] = move
    _keep_folders_in_use(store, plan, step)
    for parent in {parent_of(path) for path, move in plan.moves.items() if move.after} - {""}:
        will_be = plan.moves[parent].after if parent in plan.moves else store.entry(parent)
        if kind_of(will_be) != FOLDER:
            plan.conflicts.append(parent)
    return plan


def _carried(
    store: CheckpointStore,
    left_out: Iterable[str],
    wanted: Mapping[str, Entry | None],
    only: Sequence[str],
    renames: Sequence[Sequence[str]],
) -> dict[str, str]:
    def has_room(path: str) -> bool:
        parent = parent_of(path)
        will_be = kind_of(wanted[parent] if parent in wanted else store.entry(parent))
        is_clear = all(kind_of(store.entry(up)) in (FOLDER, None) for up in ancestors(path))
        return is_clear and not (store.entry(path) or (parent and will_be != FOLDER))

    found: dict[str, str] = {}
    for path in left_out if renames else ():
        before = path
        for old, new in renames:
            before = old + before[len(new) :] if within(before, new) else before
        is_wanted = is_chosen(before, only) and is_missed(path, store.entry(path))
        if before != path and is_wanted and has_room(before) and before not in found.values():
            found[path] = before
    return found


def _keep_folders_in_use(store: CheckpointStore, plan: RestorePlan, step: int) -> None:
    """A folder goes only if all that is in it goes."""
    going = {
        path
        for path, move in plan.moves.items()
        if kind_of(move.before) == FOLDER and kind_of(move.after) != FOLDER
    }
    tops = (path for path in going if parent_of(path) not in going)
    inside = (path for top in tops for path in store.stamps_beneath(top))
    staying = [path for path in inside if path not in plan.moves and path not in plan.carried]
    deep = {path for path in staying if store.entry(path) == _TOO_DEEP}
    # The rest of a tree that the step made goes too, unless something unsaved may have moved there.
    if step and deep and not _has_losses(store, step):
        plan.moves |= dict.fromkeys(sorted(deep), Change(_TOO_DEEP, None))
        staying = [path for path in staying if path not in deep]
    # It may have come along in a folder that was moved.
    stranded = {path for path in staying if is_missed(path, store.entry(path))}
    plan.not_covered = sorted(stranded.union(plan.not_covered))
    for folder in going.intersection(up for path in staying for up in ancestors(path)):
        if plan.moves.pop(folder).after:
            plan.conflicts.append(folder)


def _has_losses(store: CheckpointStore, since: int) -> bool:
    steps = (store.changes(number) for number in range(since, store.latest() + 1))
    return any(is_loss(path, change) for changes in steps for path, change in changes.items())


def to_checkpoint(store: CheckpointStore, checkpoint: int, only: Sequence[str]) -> RestorePlan:
    since = store.changes(checkpoint + 1, store.latest()) if checkpoint < store.latest() else {}
    store.require_known(only)
    later = store.checkpoints("id > ?", checkpoint)
    renames = [pair for one in later for pair in reversed(one.get("renames", []))]
    return toward(store, {path: change.before for path, change in since.items()}, only, renames)


def require_clear(plan: RestorePlan, doing: str, fix: str) -> None:
    if plan.conflicts:
        reason = f"cannot {doing}: in the way: {abbreviate(sorted(set(plan.conflicts)))}"
        raise RealmError(codes.UNDO_CONFLICT, reason, fix)
