"""Refuses an undo or a restore that could not come out right, before anything is written."""

from collections.abc import Mapping

from realm.history import codes, writer
from realm.history.entries import FILE, Change, kind_of
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.protocol.results import GitChange
from realm.text import abbreviate
from realm.workspace.tree import Tree

LOGS = ("-wal", "-journal")


def database_files(path: str) -> list[str]:
    """If the path is a SQLite database or its log: all those, which only make sense together."""
    database = path.rpartition("-")[0] if path.endswith(LOGS) else path
    return [database, *(database + ending for ending in LOGS)]


def require_none(tree: Tree, moves: Mapping[str, Change]) -> None:
    files = {path for path, move in moves.items() if kind_of(move.before) == FILE}
    databases = {database_files(path)[0] for path in moves if path.endswith(LOGS)}
    if in_use := [path for path in sorted(files | databases) if writer.is_in_use(tree, path)]:
        reason = f"a program has {abbreviate(in_use)} open for writing, so nothing was done"
        raise RealmError(errors.LOCK_CONFLICT, reason, "stop that program, and try again")
    for log in (path + ending for path in sorted(files) for ending in LOGS):
        if log not in moves and _has_contents(tree, log):
            reason = f"{log} holds changes that are not in its database yet, so nothing was done"
            fix = "open the database and close it, which takes them in; then try again"
            raise RealmError(errors.LOCK_CONFLICT, reason, fix)


def require_commits(in_git: list[GitChange], moves: Mapping[str, Change]) -> None:
    """A branch must not come back without its commit."""
    missing = next(filter(None, (change["missing"] for change in in_git)), None)
    if missing and not any("/objects/" in path and move.after for path, move in moves.items()):
        reason = f"git has since removed commit {missing[:7]}, so nothing was done"
        fix = "`realm restore` to a checkpoint before that step brings git's objects back too"
        raise RealmError(codes.UNDO_CONFLICT, reason, fix)


def _has_contents(tree: Tree, path: str) -> bool:
    try:
        return bool((found := tree.lstat(path)) and found.st_size)
    except OSError:
        return False
