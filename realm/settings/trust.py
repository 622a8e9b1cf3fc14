"""Makes and accepts a project's `realm.toml`."""

import json
import os
import shutil
from contextlib import suppress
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
# env = { NODE_ENV = "test" }     # variables that they always get
# shell = false                   # refuse a line of shell from the SDK and MCP

[network]
# allow = ["pypi", "api.example.com", "localhost:5432"]

[files]
# read_only = ["../shared-lib"]   # more to read; in the project, a path that must not change
# writable = ["~/datasets"]       # more to write; undo does not cover it
# shared = ["tmp/sockets"]        # parts of the project that are mounted, not copied
# hide = ["config/prod.yml"]      # more secrets, as patterns like those of .gitignore
# expose = [".env.test"]          # files that are no secret

[limits]
# memory_mb = 4096
# processes = 1024
# cpus = 2
"""


def init(folders: Folders, workspace: str) -> Path:
    path = Path(workspace, loading.PROJECT_FILE)
    if os.path.lexists(loading.trusted_copy(folders, workspace)) and not os.path.lexists(path):
        reason = f"{path} was deleted, and the version that you trusted is still in force"
        fix = "bring it back, or first accept that it is gone with `realm trust`"
        raise RealmError(errors.SCHEMA_INVALID, reason, fix)
    try:
        with open(path, "xb") as file:
            file.write(TEMPLATE)
    except FileExistsError:
        fix = "edit it, then run `realm trust`"
        raise RealmError(errors.SCHEMA_INVALID, f"{path} exists already", fix) from None
    store(loading.trusted_copy(folders, workspace), TEMPLATE)
    return path


def accept(folders: Folders, workspace: str, expect: str | None, dry_run: bool) -> dict[str, Any]:
    """Trust the file as it is now, or accept that it is gone.

    `expect` is the hash that a dry run gave: the user accepts what they saw, or nothing.
    """
    user, project, own = loading.files(folders, workspace)
    copy, data = loading.trusted_copy(folders, workspace), loading.read(project)
    if data is None and not os.path.lexists(copy):
        raise RealmError(errors.SCHEMA_INVALID, f"there is no {project}", "run `realm init`")
    digest = "deleted" if data is None else atomic.digest(data)
    if expect not in (None, digest):
        reason = f"{project} changed since it was shown, and is not trusted"
        raise RealmError(errors.LOCK_CONFLICT, reason, "run `realm trust` again")
    selection.select(
        loading.load({user: loading.read(user), project: data, own: loading.read_own(own)}, own)
    )
    before, trusted, now = {}, False, _values(project, data)
    # This is how a damaged copy is mended.
    with suppress(RealmError):
        trusted = loading.is_copy(accepted := loading.read(copy), data)
        before = _values(copy, accepted)
    if not dry_run:
        _keep(copy, data)
    return {
        "path": str(project),
        "hash": digest,
        "grants": [{"key": k, "value": v, "new": before.get(k) != v} for k, v in now.items()],
        "dropped": [{"key": k, "value": v} for k, v in before.items() if now.get(k) != v],
        "deleted": data is None,
        "trusted": trusted or not dry_run,
    }


def _values(path: Path, data: bytes | None) -> dict[str, Any]:
    found = loading.leaves(loading.parse(path, data))
    # Through JSON, since a damaged copy may hold a date.
    return {".".join(k): json.loads(json.dumps(v, default=str)) for k, v in found if v != {}}


def _keep(copy: Path, data: bytes | None) -> None:
    if copy.is_dir() and not copy.is_symlink():
        shutil.rmtree(copy)
    elif data is None or copy.is_symlink():
        copy.unlink()
    if data is not None:
        store(copy, data or loading.EMPTY_COPY)
