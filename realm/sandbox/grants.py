"""The further paths that the settings open to a sandbox."""

import os
from collections.abc import Iterable
from contextlib import suppress

from realm.folders import Folders, within
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.dependencies import NAMES
from realm.policy.patterns import is_pattern
from realm.policy.secrets import in_credential_folder, looks_secret
from realm.ports import Mount
from realm.sandbox.system import is_system
from realm.settings.model import FileSettings
from realm.workspace import claims, location
from realm.workspace.stamps import FileStamps
from realm.workspace.state import in_a_workspace
from realm.workspace.tree import ancestors

_MAX_FOLDERS = 20_000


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


def to_show(chosen: FileSettings, workspace: str, folders: Folders) -> list[str]:
    """The real paths of `files.show`, but for those that are gone."""
    found = []
    for given in chosen.show:
        links, real = location.trace(absolute(given, workspace, folders))
        if os.path.exists(real):
            objection = _objection(links, real, workspace, folders, "show", [])
            if objection or within(workspace, real) or within(real, workspace):
                reason = f"cannot show {given}: {objection or 'it is not apart from the workspace'}"
                raise RealmError(errors.SCHEMA_INVALID, reason, "name another path in files.show")
            found.append(real)
    return found


def without_secrets(top: str, stamps: FileStamps) -> list[Mount]:
    """Show a path read-only, but not its `.git` nor any file with a secret's name.

    A folder that holds one is shown entry by entry. So is the top, where one may yet be saved.
    """
    if not os.path.isdir(top):
        return [Mount("read", top, top)]
    listed: dict[str, list[os.DirEntry[str]]] = {}
    split, pending = {top}, [top]
    while pending:
        listed[folder := pending.pop()] = []
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if _is_private(entry):
                    split.update(up for up in (folder, *ancestors(folder)) if within(up, top))
                    continue
                listed[folder].append(entry)
                if entry.is_dir(follow_symlinks=False) and entry.name not in NAMES:
                    pending.append(entry.path)
        if len(listed) > _MAX_FOLDERS:
            reason = (
                f"cannot show {top}: it has over {_MAX_FOLDERS:,} folders to search for secrets"
            )
            raise RealmError(errors.LIMIT_EXCEEDED, reason, "name a part, or use files.read_only")
    for folder in split:
        stamps.note(folder)
    parts = (entry for folder in split for entry in listed[folder] if entry.path not in split)
    return [
        Mount("link", one.path, os.readlink(one))
        if one.is_symlink()
        else Mount("read", one.path, one.path)
        for one in parts
    ]


def _is_private(entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink() or entry.name == ".git":
        return entry.name == ".git"
    is_secret = looks_secret(entry.name) or in_credential_folder(entry.path)
    return not entry.is_dir() and (is_secret or not entry.is_file())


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
