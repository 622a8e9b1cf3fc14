"""Keeps Realm's own code out of a sandbox's reach: the host runs it, unconfined."""

import os
import sys
from collections.abc import Iterable

from realm.folders import within
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.workspace.location import trace

_MOVE = "install Realm outside the project, for example with pipx, then run `realm down --all`"


def own_roots() -> list[str]:
    """The folders that make up this process's Python and its copy of Realm."""
    roots = [sys.prefix, sys.base_prefix, sys.base_exec_prefix, sys.executable]
    for name, module in list(sys.modules.items()):
        if name.startswith("realm") and "." not in name:
            roots += getattr(module, "__path__", [])
        elif name.startswith("__editable__") and "realm" in name:
            # An editable install, with the drivers that are not loaded yet.
            roots += getattr(module, "MAPPING", {}).values()
    return roots


def protected(workspace: str, roots: Iterable[str], search_path: Iterable[str]) -> tuple[str, ...]:
    """The `roots` that lie in the workspace. Refuses what cannot be protected.

    Python imports whatever appears on its `search_path`, so no other entry may lie there.
    """
    found: list[str] = []

    def exposed(path: str) -> bool:
        return within(path, workspace) and not any(within(path, outer) for outer in found)

    traces = [trace(path) for path in roots]
    for real in sorted({real for _, real in traces if os.path.exists(real)}):
        if real == workspace or (_is_environment(real) and within(workspace, real)):
            raise _refusal(workspace, f"Realm itself is installed in {real}", _MOVE)
        if exposed(real):
            found.append(real)
    for link in (link for links, _ in traces for link in links if exposed(link)):
        raise _refusal(workspace, f"Realm itself is loaded through the symlink {link}", _MOVE)
    for entry in filter(os.path.isabs, search_path):
        links, real = trace(entry)
        if any(map(exposed, [*links, real])):
            fix = (
                f"if that is PYTHONPATH, unset it and use `realm run -e PYTHONPATH=…`; else {_MOVE}"
            )
            raise _refusal(workspace, f"Realm's own Python imports from {entry}", fix)
    return tuple(found)


def _is_environment(folder: str) -> bool:
    """False for a prefix such as /usr, which has room for projects beside its Python."""
    return any(os.path.exists(f"{folder}/{name}") for name in ("pyvenv.cfg", "__init__.py"))


def _refusal(workspace: str, why: str, fix: str) -> RealmError:
    reason = f"{workspace} cannot be a workspace: {why}, and a command could plant code there"
    return RealmError(errors.WORKSPACE_REFUSED, reason, fix)
