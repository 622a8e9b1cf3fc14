"""The operations by which the user widens or narrows a workspace's policy."""

import glob
import os
import re
from typing import Any

from realm.daemon.call import Call
from realm.daemon.history import Paths, relative
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy import amendments
from realm.ports import Model

Result = dict[str, Any]


class Trust(Model):
    dry_run: bool = False
    expect: str | None = None


class Expose(Paths):
    remove: bool = False


async def init(call: Call, _: Model) -> Result:
    return {"path": str(amendments.init(call.caller.folders, call.place.path))}


async def trust(call: Call, params: Trust) -> Result:
    return amendments.trust(call.caller.folders, call.place.path, params.expect, params.dry_run)


def _pattern(path: str, root: str) -> str:
    """Anchored. A name with wildcards is a pattern, unless there is a file of just that name."""
    if not path:
        reason = "that would expose the whole workspace"
        raise RealmError(errors.SCHEMA_INVALID, reason, "name a file or a folder in it")
    # TOML cannot hold a byte that is not UTF-8.
    return "/" + re.sub(
        "[\udc80-\udcff]", "?", glob.escape(path) if os.path.lexists(f"{root}/{path}") else path
    )


async def expose(call: Call, params: Expose) -> Result:
    place, paths = call.place, relative(call, params)
    patterns = [_pattern(path, place.path) for path in paths]
    amendments.amend(call.caller.folders, place.path, ("files", "expose"), patterns, params.remove)
    keeper = await place.guarded(call.caller)
    return {"paths": paths, "exposed": not params.remove, "expose": list(keeper.rules.expose)}
