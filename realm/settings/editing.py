"""Changes to the settings that commands of the CLI make. Comments and layout are kept."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

lazy import tomlkit

from realm.folders import Folders, make_private
from realm.kernel import atomic, errors
from realm.kernel.errors import RealmError
from realm.policy.patterns import ODD_BYTE
from realm.settings import loading


def amend(
    folders: Folders,
    workspace: str,
    table: str,
    lists: Sequence[str],
    entries: Sequence[str],
    remove: bool,
) -> list[str]:
    """Add entries to lists in the user's file for this workspace, or take them out.

    Gives the entries for which that changed something.
    """
    own = loading.files(folders, workspace)[-1]
    data = loading.read_own(own)
    document, changed = tomlkit.parse((data or b"").decode("utf-8-sig")), []
    section = document.setdefault(table, tomlkit.table()) if table else document
    for name, entry in itertools.product(lists, entries):
        listed = section.get(name, [])
        same = [one for one in listed if _is_same(one, entry)]
        if bool(same) == remove:
            changed.append(entry)
        for one in same:
            listed.remove(one)
        if not remove:
            # At the end even if it was there, so that it wins over a `!`.
            section.setdefault(name, tomlkit.array()).append(loading.as_allowed(entry))
    if remove and (absent := [entry for entry in entries if entry not in changed]):
        reason = f"{', '.join(absent)} is not among what `realm allow` saved for this workspace"
        raise RealmError(errors.SCHEMA_INVALID, reason, "`realm config` shows what is, and where")
    loading.load({own: (text := tomlkit.dumps(document).encode())}, own)
    store(own, text)
    return changed


def inherit(folders: Folders, workspace: str, main: str) -> None:
    """Give a linked worktree the grants of its main checkout, but not that one's ports."""
    if data := loading.read_own(loading.files(folders, main)[-1]):
        document = tomlkit.parse(data.decode("utf-8-sig"))
        document.get("network", {}).pop("forward", None)
        store(loading.files(folders, workspace)[-1], tomlkit.dumps(document).encode())
    if trusted := loading.read(loading.trusted_copy(folders, main)):
        store(loading.trusted_copy(folders, workspace), trusted)


def _is_same(stored: str, entry: str) -> bool:
    """Realm 0.1 saved a byte that is not UTF-8 as `?`."""
    entry = loading.as_allowed(entry)
    return loading.as_allowed(stored) in (entry, entry.replace(ODD_BYTE, "?"))


def store(path: Path, data: bytes) -> None:
    make_private(path.parent)
    atomic.write(Path(os.path.realpath(path)), data)
