"""What sync does for commands, done for file operations. Paths are relative and resolved."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from realm.history.entries import FILE
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.rules import LAUNCHERS
from realm.sync import notices
from realm.sync.base import SECRET
from realm.sync.copy import Copy
from realm.workspace import files
from realm.workspace.tree import Tree

_AT_THE_TOP = (".git/config", ".git/hooks", *(one[1:] for one in LAUNCHERS))
_GITS = re.compile(r"(.*/)?\.git(/(.+/)?(config|config\.worktree|commondir|hooks/.*))?", re.DOTALL)
_CONFIG = re.compile(r"(.*/)?\.git/(.+/)?config(\.worktree)?", re.DOTALL)


@contextmanager
def as_commands_see_it(copy: Copy, workspace: str, given: str) -> Iterator[tuple[Tree, str]]:
    """The copy with the folders that are mounted in it, and a path resolved there."""
    grafts = {path: f"{workspace}/{path}" for path in list(copy.mounts.current)}
    with Tree(str(copy.place.files), grafts) as tree:
        path = files.resolve(tree, workspace, given)
        if path not in grafts:
            yield tree, path
            return
    # A shared file has no folder of its own to graft.
    with Tree(workspace) as tree:
        yield tree, path


def is_hidden(copy: Copy, path: str) -> bool:
    row = copy.base.marked.get(path)
    return bool(row and row.role & SECRET)


def hidden_paths(copy: Copy) -> list[str]:
    return sorted(path for path, row in list(copy.base.marked.items()) if row.role & SECRET)


def protected_paths(copy: Copy) -> list[str]:
    """Those that exist, among the names at the workspace's top and the paths that settings name."""
    host_run = copy.host_run()
    top = set(os.listdir(workspace := host_run.rules.workspace))
    paths = (one for one in (*_AT_THE_TOP, *host_run.paths) if one.partition("/")[0] in top)
    found = {
        one for one in paths if os.access(f"{workspace}/{one}", os.F_OK, follow_symlinks=False)
    }
    return sorted(one for one in found if not host_run.rules.is_exposed(one))


def is_git_config(path: str) -> bool:
    return _CONFIG.fullmatch(path) is not None and "/refs/" not in path


def require_readable(copy: Copy, path: str) -> None:
    if is_hidden(copy, path):
        raise notices.hidden(path)


def is_protected(copy: Copy, path: str) -> bool:
    """Whether or not it exists."""
    host_run = copy.host_run()
    is_gits = _GITS.fullmatch(path.casefold()) and not host_run.rules.is_exposed(path)
    return bool(is_gits or host_run.objection(path, FILE))


def require_writable(copy: Copy, path: str) -> None:
    require_readable(copy, path)
    if is_protected(copy, path):
        reason = f"{path} is protected: it is set read-only, or the host would act on it"
        fix = f"change it outside the sandbox, or: {notices.allow_line(path)}"
        raise RealmError(errors.POLICY_DENIED, reason, fix)
