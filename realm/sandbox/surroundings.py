"""What must not change in a workspace, for a reason that lies outside it.

`realm -C tests` makes a workspace of a part of a project. What the project protects stays so.
"""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from realm.folders import Folders, within
from realm.git.hooks import Hooks
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.patterns import Patterns, is_pattern
from realm.policy.rules import HOOKS, LAUNCHERS, Lists, UsersGit
from realm.sandbox.grants import absolute
from realm.settings.loading import Enclosing, Loaded
from realm.workspace.location import trace
from realm.workspace.stamps import FileStamps

_HOST_RUNS = "the host runs what is in"
_READ_ONLY = "the project's files.read_only names"


def with_hooks(git: UsersGit, hooks: Hooks, workspace: str) -> UsersGit:
    def leads_in(path: str) -> bool:
        links, real = trace(path)
        return any(within(step, workspace) for step in (*links, real))

    enclosing = (folder for folder, _ in hooks.enclosing if leads_in(folder))
    return replace(
        git,
        hooks_paths=tuple(dict.fromkeys([*hooks.everywhere, *enclosing])),
        prefixes=hooks.prefixes,
        files=tuple(dict.fromkeys(filter(leads_in, hooks.files))),
    )


def hide(workspace: str, projects: Sequence[Enclosing]) -> Lists:
    return tuple(
        (os.path.relpath(workspace, project.root), tuple(listed))
        for project in projects
        if (listed := project.loaded.settings.files.hide)
    )


def read_only_patterns(workspace: str, loaded: Loaded) -> Lists:
    """The workspace's own and the enclosing projects'. Refuses it if one matches all of it."""
    lists = []
    for project in (Enclosing(workspace, loaded), *loaded.enclosing):
        way = workspace[len(project.root) + 1 :]
        if listed := tuple(filter(is_pattern, project.loaded.settings.files.read_only)):
            if way and (matched := Patterns(listed).match(way, True)):
                raise _refusal(workspace, f"{_READ_ONLY} {project.root}/{matched}", project.root)
            lists.append((way, listed))
    return tuple(lists)


def read_only(workspace: str, projects: Sequence[Enclosing], folders: Folders) -> list[str]:
    """What their `files.read_only` names in the workspace. Refuses it if that is all of it."""
    return [
        path
        for project in projects
        for given in project.loaded.settings.files.read_only
        for path in _part(
            workspace, absolute(given, project.root, folders), project.root, _READ_ONLY
        )
    ]


def host_runs(
    workspace: str,
    projects: Sequence[Enclosing],
    hooks: Hooks,
    folders: Folders,
    stamps: FileStamps,
) -> tuple[str, ...]:
    """The paths in the workspace that their hooks and tools' settings are symlinks to.

    Refuses a workspace of which the host would run all.
    """
    _require_no_protected_name(workspace, os.path.realpath(folders.home))
    paths = []
    for project in projects:
        for path in (project.root + launcher for launcher in LAUNCHERS):
            # One that is no symlink is known by its name.
            linked = [path] * (os.path.realpath(path) != path) + _links_in(path, stamps)
            paths += [(one, project.root) for one in linked]
    for folder, tree in hooks.enclosing:
        # The guard protects one that is only a part of the workspace, as it does any hooks folder.
        _part(workspace, real := os.path.realpath(folder), tree, _HOST_RUNS)
        if real.endswith("/.husky/_"):
            paths.append((os.path.dirname(real), tree))
        links = _links_in(folder, stamps) if real != tree else []
        paths += [(link, tree) for link in links if os.path.basename(link) in HOOKS]
    return tuple(one for path, root in paths for one in _part(workspace, path, root, _HOST_RUNS))


def _part(workspace: str, path: str, project: str, why: str) -> list[str]:
    """What of the workspace a protected path of `project` leads through and to."""
    links, real = trace(path)
    # A path that holds the whole project protects nothing in it.
    if within(workspace, real) and not within(project, real):
        raise _refusal(workspace, f"{why} {real}", project)
    return [one for one in (*links, real) if within(one, workspace)]


def _links_in(folder: str, stamps: FileStamps) -> list[str]:
    if os.path.isdir(folder):
        stamps.note(folder)
        with suppress(OSError), os.scandir(folder) as entries:
            return [entry.path for entry in entries if entry.is_symlink()]
    return []


def _require_no_protected_name(workspace: str, home: str) -> None:
    for name in ("/.git", *LAUNCHERS):
        project, found, _ = f"{workspace}/".partition(f"{name}/")
        # The home folder is no project, so there would be no other way to work on a skill there.
        if found and (project != home or name == "/.git"):
            why = "git's own files are in" if name == "/.git" else _HOST_RUNS
            raise _refusal(workspace, f"{why} {project}{name}", project)


def _refusal(workspace: str, why: str, project: str) -> RealmError:
    return RealmError(
        errors.WORKSPACE_REFUSED,
        f"{workspace} cannot be a workspace: it is protected, since {why}",
        f"work from the project's top: realm -C {shlex.quote(project)} …",
    )
