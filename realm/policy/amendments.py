"""Changes to the settings that commands of the CLI make. Comments and layout are kept."""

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
    folders: Folders, workspace: str, key: tuple[str, str], entries: Sequence[str], remove: bool
) -> None:
    """Add entries to a list in the user's file for this workspace, or take them out."""
    import tomlkit

    own = settings.files(folders, workspace)[-1]
    settings.load({own: (data := settings.read(own))})
    document = tomlkit.parse((data or b"").decode("utf-8-sig"))
    table, name = key
    listed = document.setdefault(table, tomlkit.table()).setdefault(name, tomlkit.array())
    if remove and (absent := [entry for entry in entries if entry not in listed]) == list(entries):
        reason = f"{', '.join(absent)} is not among the {table}.{name} that `realm allow` saved"
        raise RealmError(errors.SCHEMA_INVALID, reason, "`realm config` shows which file lists it")
    for entry in entries:
        while remove and entry in listed:
            listed.remove(entry)
        if not remove and entry not in listed:
            listed.append(entry)
    settings.load({own: (changed := tomlkit.dumps(document).encode())})
    _store(own, changed)


def _store(path: Path, data: bytes) -> None:
    make_private(path.parent)
    atomic.write(Path(os.path.realpath(path)), data)
