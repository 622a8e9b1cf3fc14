"""Works out what an undo or a restore has to write. It touches no file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from realm.history import codes
from realm.history.entries import FOLDER, LEFT_OUT, Change, Entry, is_missed, kind_of
from realm.history.ledger import Ledger
from realm.kernel.errors import RealmError
from realm.text import some
from realm.workspace.tree import ancestors, parent_of

_GIT_OBJECTS = re.compile(r"(?:.*/)?\.git/(?:modules/.+/)?objects(?:/.*)?", re.DOTALL)


@dataclass
class Route:
    #: From what each path is now to what it will be.
    moves: dict[str, Change] = field(default_factory=dict)
    #: What cannot be brought back or removed, because it is or was left out.
    not_covered: list[str] = field(default_factory=list)
    #: Paths that are in the way, or that have changed since the step.
    conflicts: list[str] = field(default_factory=list)


def is_chosen(path: str, only: Sequence[str]) -> bool:
    return not only or any(not one or f"{path}/".startswith(f"{one}/") for one in only)


def _route(ledger: Ledger, wanted: Mapping[str, Entry | None], only: Sequence[str]) -> Route:
    route, now = Route(), ledger.entries(wanted)
    untouchable = {path for path, entry in wanted.items() if kind_of(entry) == LEFT_OUT}
    untouchable.update(ledger.left_out())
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
            route.not_covered.append(path)
        # The user may have built on those commits.
        elif move.after or not _GIT_OBJECTS.fullmatch(path):
            route.moves[path] = move
    _keep_folders_in_use(ledger, route)
    for parent in {parent_of(path) for path, move in route.moves.items() if move.after} - {""}:
        will_be = route.moves[parent].after if parent in route.moves else ledger.entry(parent)
        if kind_of(will_be) != FOLDER:
            route.conflicts.append(parent)
    return route


def _keep_folders_in_use(ledger: Ledger, route: Route) -> None:
    """A folder goes only if all that is in it goes."""
    going = {
        path
        for path, move in route.moves.items()
        if kind_of(move.before) == FOLDER and kind_of(move.after) != FOLDER
    }
    tops = (path for path in going if parent_of(path) not in going)
    staying = [
        path for top in tops for path in ledger.stamps_beneath(top) if path not in route.moves
    ]
    # It may have come along in a folder that was moved.
    stranded = {path for path in staying if is_missed(path, ledger.entry(path))}
    route.not_covered = sorted(stranded.union(route.not_covered))
    for folder in going.intersection(up for path in staying for up in ancestors(path)):
        if route.moves.pop(folder).after:
            route.conflicts.append(folder)


def to_checkpoint(ledger: Ledger, checkpoint: int, only: Sequence[str]) -> Route:
    since = ledger.changes(checkpoint + 1, ledger.latest()) if checkpoint < ledger.latest() else {}
    for path in (one for one in only if one and one not in since and not ledger.entry(one)):
        reason = f"history knows no {path}, now or at checkpoint {checkpoint}"
        raise RealmError(codes.CHECKPOINT_NOT_FOUND, reason, "check the path, and see `realm log`")
    return _route(ledger, {path: change.before for path, change in since.items()}, only)


def back_from(ledger: Ledger, step: Mapping[str, Any], only: Sequence[str]) -> Route:
    done = step.get("undone_paths")
    changes = {
        p: c for p, c in ledger.changes(step["id"]).items() if not done or not is_chosen(p, done)
    }
    route = _route(ledger, {path: change.before for path, change in changes.items()}, only)
    route.conflicts += [p for p, move in route.moves.items() if move.before != changes[p].after]
    return route


def require_clear(route: Route, doing: str, fix: str) -> None:
    if route.conflicts:
        reason = f"cannot {doing}: changed since: {some(sorted(set(route.conflicts)))}"
        raise RealmError(codes.UNDO_CONFLICT, reason, fix)
