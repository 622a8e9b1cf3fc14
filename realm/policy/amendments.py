"""Changes to the settings that commands of the CLI make. Comments and layout are kept."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from realm.folders import Folders, make_private
from realm.kernel import atomic, errors
from realm.kernel.errors import RealmError
from realm.policy import selection, settings

TEMPLATE = b"""\
# Realm's settings for this project. After a change, `realm trust` shows and accepts them.

# pass_env = ["DATABASE_URL"]     # variables that commands get from yours
# shell = false                   # refuse a line of shell from the SDK and MCP

[network]
# allow = ["pypi", "api.example.com", "localhost:5432"]

[files]
# read_only = ["../shared-lib"]   # more to read; in the project, a path that must not change
# writable = ["~/datasets"]       # more to write; undo does not cover it
# hide = ["config/prod.yml"]      # more secrets
# expose = [".env.test"]          # files that are no secret

[limits]
# memory_mb = 4096
# processes = 1024
# cpus = 2
"""


def init(folders: Folders, workspace: str) -> Path:
    path = Path(workspace, settings.PROJECT_FILE)
    try:
        with open(path, "xb") as file:
            file.write(TEMPLATE)
    except FileExistsError:
        fix = "edit it, then run `realm trust`"
        raise RealmError(errors.SCHEMA_INVALID, f"{path} exists already", fix) from None
    _store(settings.trusted_copy(folders, workspace), TEMPLATE)
    return path


def trust(folders: Folders, workspace: str, expect: str | None, dry_run: bool) -> dict[str, Any]:
    """`expect` is the hash that a dry run gave: the user accepts what they saw, or nothing."""
    user, project, own = settings.files(folders, workspace)
    if (data := settings.read(project)) is None:
        raise RealmError(errors.SCHEMA_INVALID, f"there is no {project}", "run `realm init`")
    if expect not in (None, atomic.digest(data)):
        reason = f"{project} changed since it was shown, and is not trusted"
        raise RealmError(errors.LOCK_CONFLICT, reason, "run `realm trust` again")
    selection.select(
        settings.load({user: settings.read(user), project: data, own: settings.read(own)})
    )
    copy = settings.trusted_copy(folders, workspace)
    before = dict(settings.leaves(settings.parse(copy, settings.read(copy))))
    grants = [
        {"key": ".".join(key), "value": value, "new": before.get(key) != value}
        for key, value in settings.leaves(settings.parse(project, data))
        if value != {}
    ]
    if not dry_run:
        _store(copy, data)
    trusted = settings.read(copy) == data
    return {"path": str(project), "hash": atomic.digest(data), "grants": grants, "trusted": trusted}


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
    import tomlkit

    own = settings.files(folders, workspace)[-1]
    settings.load({own: (data := settings.read(own))})
    document, changed = tomlkit.parse((data or b"").decode("utf-8-sig")), []
    section = document.setdefault(table, tomlkit.table())
    for name, entry in itertools.product(lists, entries):
        if (entry in section.get(name, ())) == remove:
            changed.append(entry)
            listed = section.setdefault(name, tomlkit.array())
            while entry in listed:
                listed.remove(entry)
            if not remove:
                listed.append(entry)
    if remove and (absent := [entry for entry in entries if entry not in changed]):
        reason = f"{', '.join(absent)} is not among what `realm allow` saved for this workspace"
        raise RealmError(errors.SCHEMA_INVALID, reason, "`realm config` shows what is, and where")
    settings.load({own: (text := tomlkit.dumps(document).encode())})
    _store(own, text)
    return changed


def _store(path: Path, data: bytes) -> None:
    make_private(path.parent)
    atomic.write(Path(os.path.realpath(path)), data)
