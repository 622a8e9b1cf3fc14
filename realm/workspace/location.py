"""Which folder is the workspace, and which folders may never be one. On the fast path."""

import os

from realm.folders import Folders, account_home, within
from realm.kernel import errors
from realm.kernel.errors import RealmError

# Folders that the sandbox makes for itself or that hold the system: not one, nor a parent of one.
_SYSTEM = ("/dev/null", "/etc/passwd", "/run/realm", "/usr/bin", "/usr/lib", "/usr/local/bin")
_KERNELS = ("/proc", "/sys", "/run/realm")
PATH_MAX = 4096
_CHOOSE = "change to a project's folder, or name one with `realm -C DIR`"


def current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        raise RealmError(
            errors.WORKSPACE_MISSING, "the current folder has been deleted", _CHOOSE
        ) from None


def locate(chosen: str | None, folders: Folders) -> str:
    """`chosen`, else the enclosing git work tree, else the current folder."""
    if chosen is not None:
        if not chosen or "\0" in chosen:
            raise RealmError(errors.SCHEMA_INVALID, "the workspace's path is not a path", _CHOOSE)
        return os.path.realpath(os.path.join("/" if chosen[0] == "/" else current_folder(), chosen))
    start = folder = current_folder()
    # A home folder that is a repository of dotfiles does not make all beneath it one project.
    while folder != "/" and not _same(folder, folders.home):
        if is_work_tree(folder):
            return folder
        folder = os.path.dirname(folder)
    return start


def _same(one: str, other: str) -> bool:
    return os.path.exists(other) and os.path.samefile(one, other)


def is_work_tree(folder: str) -> bool:
    try:
        # As for git itself, another user's `.git` in a shared folder such as /tmp does not count.
        return os.lstat(folder + "/.git").st_uid in (os.geteuid(), os.stat(folder).st_uid)
    except OSError:
        return False


def private_folders(folders: Folders) -> dict[str, str]:
    """What no sandbox may see, by real path, with a description of each."""
    return {
        os.path.realpath(folders.state): "Realm's state",
        os.path.dirname(os.path.realpath(folders.config_file)): "Realm's settings",
        os.path.realpath(folders.config): "Realm's settings",
        os.path.realpath(account_home()): "your home folder",
        os.path.realpath(folders.home): "your home folder",
    }


def missing(workspace: str) -> RealmError:
    what = "is not a folder" if os.path.lexists(workspace) else "does not exist"
    return RealmError(errors.WORKSPACE_MISSING, f"the workspace {workspace} {what}", _CHOOSE)


def check(workspace: str, folders: Folders) -> None:
    """Refuse a real path that cannot be made a sandbox's writable folder."""
    if not os.path.isdir(workspace):
        raise missing(workspace)
    objection = off_limits(workspace, folders)
    if not os.access(workspace, os.R_OK | os.X_OK) or not os.stat(workspace).st_mode & 0o111:
        objection = objection or "its permissions do not let you in"
    if objection:
        raise RealmError(
            errors.WORKSPACE_REFUSED, f"{workspace} cannot be a workspace: {objection}", _CHOOSE
        )


def off_limits(workspace: str, folders: Folders) -> str | None:
    """Why no sandbox may be given this real path, if there is a reason."""
    if any(within(path, workspace) for path in _SYSTEM) or any(
        within(workspace, path) for path in _KERNELS
    ):
        return "it is a system folder"
    for path, what in reversed(private_folders(folders).items()):
        if within(path, workspace):
            return f"it {'is' if path == workspace else 'holds'} {what}"
    if within(workspace, os.path.realpath(folders.state)):
        return "it is part of Realm's state"
    for path in (folders.state, folders.config_file):
        if any(within(link, workspace) for link in trace(path)[0]):
            return "it holds a symlink that leads to Realm's state or settings"
    return None


def trace(path: str) -> tuple[dict[str, str], str]:
    """Resolve an absolute path, and give each symlink on the way with its text.

    A result that is too long for any program to open is cut short.
    """
    links: dict[str, str] = {}
    real, names, steps, beyond = "/", path.split("/")[::-1], 0, 0
    while names:
        name = names.pop()
        if len(real) > PATH_MAX and (beyond or name != ".."):
            beyond += -1 if name == ".." else name not in ("", ".")
            continue
        step = os.path.normpath(os.path.join(real, name))
        try:
            text = os.readlink(step)
        except OSError:
            real = step
            continue
        if (steps := steps + 1) > 40:
            return links, step
        links[step] = text
        real = "/" if text.startswith("/") else real
        names += text.split("/")[::-1]
    return links, real
