"""Refuses to share a path that holds anything which sync would have to filter."""

from collections.abc import Iterator

from realm.history.entries import FILE, FOLDER, Seen, is_gits
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.sync import git_folders, notices
from realm.sync.host_run import HostRun
from realm.sync.secrets import Secrets
from realm.sync.side import Side


def require_shareable(folder: Side, path: str, secrets: Secrets, host_run: HostRun) -> None:
    if why := next(_objections(folder, path, secrets, host_run), None):
        line = notices.allow_line(path, "--remove --share")
        fix = f"move that out of it, or stop sharing it: {line}"
        raise RealmError(errors.POLICY_DENIED, f"cannot share {path}: {why}", fix)


def _objections(folder: Side, top: str, secrets: Secrets, host_run: HostRun) -> Iterator[str]:
    if host_run.is_above_one(top):
        yield "it holds something that the host runs"
    pending = [top]
    while pending:
        if not (found := folder.tree.lstat(path := pending.pop())):
            continue
        seen = Seen.of(found)
        names = folder.names(path) if seen.kind == FOLDER else []
        pending += [f"{path}/{name}" for name in names]
        is_repository = is_gits(path.casefold()) or git_folders.is_bare(names)
        if is_repository or host_run.objection(path, seen.kind):
            yield f"the host runs {path}, or it is read-only"
        elif seen.kind == FILE and secrets.is_hidden(path, seen.inode, seen.size, seen.mtime_ns):
            yield f"{path} looks like a secret"
