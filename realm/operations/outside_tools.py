"""For an agent whose own tools run on the host: may it do this, and here is what it did."""

import os
import stat

from realm.folders import within
from realm.guard import access
from realm.history.store import Cause
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.operations.call import Call
from realm.operations.parameters import PathParams
from realm.policy import secrets
from realm.ports import Model, operation
from realm.protocol import results
from realm.workspace import files
from realm.workspace.tree import Tree

_MAX_NAMES = 500


class MayWriteParams(PathParams):
    #: The new contents, where they are known.
    data: bytes = b"?"


class WroteParams(PathParams):
    tool: str


def _inside(call: Call, tree: Tree, given: str, *, write: bool) -> str | None:
    """The path in the workspace, or None for another that commands may use in that way."""
    try:
        return files.resolve(tree, call.workspace.path, given)
    except RealmError:
        real = os.path.realpath(os.path.join(call.workspace.path, given))
        holders = [mount for mount in call.policy.spec.mounts if within(real, mount.target)]
        nearest = max(holders, key=lambda mount: len(mount.target), default=None)
        kinds = ("write",) if write else ("read", "write")
        allowed = nearest and nearest.source == nearest.target and nearest.kind in kinds
        # Not git's shared folder, nor a folder around the workspace: both hold what is guarded.
        if not allowed or any(
            within(real, root) or within(root, real) for root in call.policy.rules.roots
        ):
            raise
        return None


@operation(mutation="command", step="none")
async def may_run(call: Call, _: Model) -> results.Reply:
    """The gate is all that this asks."""
    return {}


@operation(mutation=None, needs="files")
async def may_read(call: Call, params: PathParams) -> results.Unreadable:
    """For a folder, gives how the paths in it end that must not be read."""
    keeper, root = call.keeper, call.workspace.path
    with files.map_errors(params.path), Tree(root) as tree:
        path = _inside(call, tree, params.path, write=False)
        if path is None or not (found := tree.lstat(path) if path else os.stat(root)):
            return {"unreadable": []}
    if stat.S_ISREG(found.st_mode):
        access.require_readable(keeper, path, found)
    folder = os.path.join(root, path).rstrip("/")
    names = {_tail(one, folder) for one in keeper.hiding.hidden if within(one, folder)}
    if configs := [one for one in keeper.redacted if within(one, folder)]:
        if "/.git/" in f"/{path}/" or folder in configs:
            reason = f"{path} holds git's config, which has credentials in it"
            raise RealmError(errors.CREDENTIAL_PATH_DENIED, reason, "read it with a command")
        names.update(".git" if "/.git/" in one else _tail(one, folder) for one in configs)
    if len(names) > _MAX_NAMES:
        reason = f"{path or 'the workspace'} holds too many hidden files to leave out of a search"
        raise RealmError(errors.CREDENTIAL_PATH_DENIED, reason, "search with a command")
    return {"unreadable": sorted(names)}


def _tail(path: str, folder: str) -> str:
    """A name such as `config` needs its folder's too, or a search would miss its namesakes."""
    *above, name = path[len(folder) + 1 :].split("/")
    return name if secrets.has_secret_name(name) else "/".join([*above[-1:], name])


@operation(mutation="write", step="none", needs="files")
async def may_write(call: Call, params: MayWriteParams) -> results.Reply:
    """Also makes the checkpoint that the write can be undone to."""
    keeper = call.keeper
    with files.map_errors(params.path), Tree(call.workspace.path) as tree:
        if (path := _inside(call, tree, params.path, write=True)) is None:
            return {}
        if old := tree.lstat(path) if path else os.stat(call.workspace.path):
            files.require_file(path, old)
            access.require_readable(keeper, path, old)
        access.require_writable(keeper, tree, path)
        access.admit_contents(keeper, path, params.data, exists=old is not None)
    await call.workspace.history.catch_up(call.policy.settings.history, call.progress)
    return {}


@operation(mutation=None, needs="files")
async def wrote(call: Call, params: WroteParams) -> results.Recorded:
    """Only that file counts as the step: the user may have saved others at the agent's prompt."""
    workspace = call.workspace
    real = os.path.realpath(os.path.join(workspace.path, params.path))
    if not call.policy.settings.history.enabled or not within(real, workspace.path):
        return {"id": None}
    path = real[len(workspace.path) + 1 :]
    cause = Cause("command", f"{params.tool} {path}")
    made = await workspace.history.use(
        call.policy.settings.history, lambda recorder, _: recorder.capture_only(cause, path)
    )
    return {"id": made}
