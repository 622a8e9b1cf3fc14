"""Makes and accepts a project's `realm.toml`."""

from pathlib import Path
from typing import Any

from realm.folders import Folders
from realm.kernel import atomic, errors
from realm.kernel.errors import RealmError
from realm.settings import loading, selection
from realm.settings.editing import store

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
    path = Path(workspace, loading.PROJECT_FILE)
    try:
        with open(path, "xb") as file:
            file.write(TEMPLATE)
    except FileExistsError:
        fix = "edit it, then run `realm trust`"
        raise RealmError(errors.SCHEMA_INVALID, f"{path} exists already", fix) from None
    store(loading.trusted_copy(folders, workspace), TEMPLATE)
    return path


def accept(folders: Folders, workspace: str, expect: str | None, dry_run: bool) -> dict[str, Any]:
    """`expect` is the hash that a dry run gave: the user accepts what they saw, or nothing."""
    user, project, own = loading.files(folders, workspace)
    if (data := loading.read(project)) is None:
        raise RealmError(errors.SCHEMA_INVALID, f"there is no {project}", "run `realm init`")
    if expect not in (None, atomic.digest(data)):
        reason = f"{project} changed since it was shown, and is not trusted"
        raise RealmError(errors.LOCK_CONFLICT, reason, "run `realm trust` again")
    selection.select(
        loading.load({user: loading.read(user), project: data, own: loading.read(own)})
    )
    copy = loading.trusted_copy(folders, workspace)
    before = dict(loading.leaves(loading.parse(copy, loading.read(copy))))
    grants = [
        {"key": ".".join(key), "value": value, "new": before.get(key) != value}
        for key, value in loading.leaves(loading.parse(project, data))
        if value != {}
    ]
    if not dry_run:
        store(copy, data)
    trusted = loading.read(copy) == data
    return {"path": str(project), "hash": atomic.digest(data), "grants": grants, "trusted": trusted}
