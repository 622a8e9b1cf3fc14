"""Decides which side's version of each path stands. It is pure, and touches no file."""

from collections.abc import Mapping
from enum import Enum

from realm.history.entries import FOLDER, Entry, kind_of
from realm.workspace.tree import parent_of

#: None is no such path.
Versions = Mapping[str, Entry | None]


class Verdict(Enum):
    AGREED = "both sides have the same"
    IN = "the folder's version goes to the copy"
    OUT = "the copy's version goes to the folder"
    CONFLICT = "the folder's version goes to the copy, and the copy's is held"


AGREED, IN, OUT, CONFLICT = Verdict


def reconcile(
    base: Versions, folder: Versions, copy: Versions, units: Mapping[str, str] | None = None
) -> dict[str, Verdict]:
    """All three have the same paths. Those with the same name in `units` cross together."""
    verdicts = {path: _verdict(base[path], folder[path], copy[path]) for path in base}
    differing = {path: unit for path, unit in (units or {}).items() if verdicts[path] is not AGREED}
    users = {unit for path, unit in differing.items() if folder[path] != base[path]}
    for path, unit in differing.items():
        if unit in users:
            verdicts[path] = IN if copy[path] == base[path] else CONFLICT
    if OUT in verdicts.values():
        _keep_the_tree_whole(verdicts, folder, copy)
    return verdicts


def _verdict(base: Entry | None, folder: Entry | None, copy: Entry | None) -> Verdict:
    if folder == copy:
        return AGREED
    if copy == base:
        return IN
    # An edit beats a deletion.
    if folder in (base, None):
        return OUT
    return IN if copy is None or folder.kind == copy.kind == FOLDER else CONFLICT


def _keep_the_tree_whole(verdicts: dict[str, Verdict], folder: Versions, copy: Versions) -> None:
    """Whatever stays needs its folder, and where a file is in that one's place the user's wins."""

    def result(path: str) -> Entry | None:
        return copy[path] if verdicts[path] is OUT else folder[path]

    def lacks_its_folder(path: str) -> bool:
        parent = parent_of(path)
        return parent in verdicts and kind_of(result(parent)) != FOLDER and result(path) is not None

    paths = sorted(verdicts)
    for path in filter(lacks_its_folder, reversed(paths)):
        parent = parent_of(path)
        if verdicts[path] is not OUT:
            verdicts[parent] = IN if copy[parent] is None else CONFLICT
        elif folder[parent] is None:
            verdicts[parent] = OUT
    for path in filter(lacks_its_folder, paths):
        verdicts[path] = CONFLICT
