"""The further paths that the settings open to a sandbox."""

import os
from collections.abc import Iterable

from realm.folders import Folders, within
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.patterns import is_pattern
from realm.ports import Mount
from realm.sandbox.system import is_system
from realm.settings.model import FileSettings
from realm.workspace import claims, location
from realm.workspace.state import in_a_workspace


def absolute(given: str, root: str, folders: Folders) -> str:
    return os.path.join(root, folders.home + given[1:] if f"{given}/".startswith("~/") else given)


def resolve(
    chosen: FileSettings, workspace: str, folders: Folders, own_code: Iterable[str]
) -> tuple[frozenset[Mount], list[str]]:
    """The mounts, and the paths in the workspace itself that are to be read-only."""
    mounts, read_only = set(), []
    code = [os.path.realpath(path) for path in own_code if chosen.writable and os.path.isabs(path)]
    for key, paths in (("writable", chosen.writable), ("read_only", chosen.read_only)):
        for given in paths:
            links, real = location.trace(absolute(given, workspace, folders))
            if objection := _objection(links, real, workspace, folders, key, code):
                reason = f"cannot use {given} in files.{key}: {objection}"
                raise RealmError(errors.SCHEMA_INVALID, reason, "correct it, or remove it")
            if within(real, workspace):
                if key == "read_only" and "*" in given and not is_pattern(given):
                    reason = f"cannot use {given} in files.{key}: a pattern must be relative"
                    raise RealmError(errors.SCHEMA_INVALID, reason, "write it as in .gitignore")
                read_only += [real] if key == "read_only" else []
                continue
            if key == "writable":
                # From now on, programs and symlinks there are a sandbox's and not to be trusted.
                claims.mark_writable(folders, real)
            mounts.add(Mount("write" if key == "writable" else "read", real, real))
            mounts.update(Mount("link", path, text) for path, text in links.items())
    return frozenset(mounts), read_only


def shared(chosen: FileSettings, workspace: str) -> tuple[str, ...]:
    """The paths in the workspace that commands write directly. One within another adds nothing."""
    paths: list[str] = []
    for given in sorted(chosen.shared, key=len):
        links, real = location.trace(os.path.join(workspace, given))
        if links or real == workspace or not within(real, workspace):
            why = "a symlink is on the way to it" if links else "it is no part of the workspace"
            reason = f"cannot use {given} in files.shared: {why}"
            raise RealmError(errors.SCHEMA_INVALID, reason, "correct it, or remove it")
        paths += [] if any(within(real, outer) for outer in paths) else [real]
    return tuple(paths)


def _objection(
    links: Iterable[str], real: str, workspace: str, folders: Folders, key: str, code: list[str]
) -> str | None:
    for link in links:
        if within(link, workspace) or in_a_workspace(folders, os.path.dirname(link)):
            return f"a command could point the symlink {link} anywhere"
    if within(real, workspace):
        return "it is the workspace" if real == workspace and key == "read_only" else None
    if not os.path.exists(real):
        return "it does not exist"
    if key == "writable":
        if within(workspace, real):
            return "it holds the workspace"
        if is_system(real) or any(within(real, path) or within(path, real) for path in code):
            return "it holds code that Realm runs on the host"
    return location.off_limits(real, folders)
