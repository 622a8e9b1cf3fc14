"""Keeps Realm's own code out of a sandbox's reach: the host runs it, unconfined."""

import os
import sys
from collections.abc import Iterable

from realm.folders import within
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.workspaces import trace


def own_paths() -> list[str]:
    """Everywhere that this process loads code from."""
    packages = (
        module.__path__
        for name, module in list(sys.modules.items())
        if name.startswith("realm") and "." not in name and hasattr(module, "__path__")
    )
    # An editable install keeps its packages away from sys.path.
    editable = (
        path
        for name, module in list(sys.modules.items())
        if name.startswith("__editable__") and "realm" in name
        for path in getattr(module, "MAPPING", {}).values()
    )
    found = [sys.prefix, sys.executable, *sys.path, *editable, *(p for ps in packages for p in ps)]
    return [path for path in found if os.path.isabs(path)]


def protected(workspace: str, paths: Iterable[str]) -> tuple[str, ...]:
    """The parts of an installation that lie in the workspace. Refuses what cannot be protected."""
    traces = [trace(path) for path in paths]
    reals = sorted({real for _, real in traces if os.path.exists(real)})
    found: list[str] = []
    for real in reals:
        if real == workspace or (_is_environment(real) and within(workspace, real)):
            raise _refusal(workspace, f"Realm itself loads code from {real}")
        if within(real, workspace) and not any(within(real, outer) for outer in found):
            found.append(real)
    for links, _ in traces:
        for link in links:
            if within(link, workspace) and not any(within(link, outer) for outer in found):
                raise _refusal(workspace, f"Realm itself is loaded through the symlink {link}")
    return tuple(found)


def _is_environment(folder: str) -> bool:
    """False for a prefix such as /usr, which has room for projects beside its Python."""
    return os.path.basename(folder).startswith(("realm", "python3")) or (
        folder.endswith("-packages") or os.path.exists(f"{folder}/pyvenv.cfg")
    )


def _refusal(workspace: str, why: str) -> RealmError:
    return RealmError(
        errors.WORKSPACE_REFUSED,
        f"{workspace} cannot be a workspace: {why}, and a command could change it",
        "install Realm outside the project, for example with pipx, then run `realm down --all`",
    )
