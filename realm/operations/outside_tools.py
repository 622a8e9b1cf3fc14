"""For an agent whose own tools run on the host: may it do this, and here is what it did."""

import os
import stat
from contextlib import suppress

from realm.folders import within
from realm.git import keys as git_keys
from realm.history.entries import FILE, Seen
from realm.history.recorder import Recorder
from realm.history.store import Cause
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.operations import places
from realm.operations.call import Call
from realm.operations.parameters import PathParams
from realm.policy import secrets
from realm.ports import Model, operation
from realm.protocol import results
from realm.sync import access
from realm.sync.base import HELD
from realm.workspace import files
from realm.workspace.tree import Tree

_MAX_NAMES = 500


class MayWriteParams(PathParams):
    #: The new contents, where they are known.
    data: bytes | None = None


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
            if places.sandboxes_own(given, call.workspace.path):
                reason = f"{given} is the host's, and commands have a /tmp and a home of their own"
                raise RealmError(errors.PATH_ESCAPE, reason, "use a command, such as cat") from None
            raise
        return None


@operation(mutation="command", step="none")
async def may_run(call: Call, _: Model) -> results.Reply:
    """The gate is all that this asks."""
    return {}


@operation(mutation=None, needs="files")
async def may_read(call: Call, params: PathParams) -> results.Unreadable:
    """For a folder, gives how the paths in it end that must not be read."""
    copy, root = await call.copy(), call.workspace.path
    with files.map_errors(params.path), Tree(root) as tree:
        if (path := _inside(call, tree, params.path, write=False)) is None:
            return {"unreadable": [], "held": None}
        is_file = bool(path and (found := tree.lstat(path)) and not stat.S_ISDIR(found.st_mode))
    access.require_readable(copy, path)
    prefix = path and f"{path}/"
    names = {
        _tail(one[len(prefix) :]) for one in access.hidden_paths(copy) if one.startswith(prefix)
    }
    landmarks = (
        [path] if is_file else [one for one in list(copy.base.marked) if one.startswith(prefix)]
    )
    if configs := [one for one in landmarks if _has_credentials(f"{root}/{one}")]:
        if "/.git/" in f"/{path}/" or is_file:
            reason = f"{path} holds git's config, which has credentials in it"
            raise RealmError(errors.CREDENTIAL_PATH_DENIED, reason, "read it with a command")
        names.update(
            ".git" if "/.git/" in f"/{one}" else _tail(one[len(prefix) :]) for one in configs
        )
    if len(names) > _MAX_NAMES:
        reason = f"{path or 'the workspace'} holds too many hidden files to leave out of a search"
        raise RealmError(errors.CREDENTIAL_PATH_DENIED, reason, "search with a command")
    row = copy.base.marked.get(path)
    said = (
        f"commands see another version of {path}, which is held until the user runs `realm accept`"
    )
    return {"unreadable": sorted(names), "held": said if row and row.role & HELD else None}


def _has_credentials(file: str) -> bool:
    if access.is_git_config(file):
        with suppress(OSError), open(file, "rb") as opened:
            return git_keys.without_credentials(data := opened.read()) != data
    return False


def _tail(path: str) -> str:
    """A name such as `config` needs its folder's too, or a search would miss its namesakes."""
    *above, name = path.split("/")
    return name if secrets.has_secret_name(name) else "/".join([*above[-1:], name])


@operation(mutation="write", step="none", needs="files")
async def may_write(call: Call, params: MayWriteParams) -> results.Reply:
    """Also saves the version that the write can be undone to."""
    copy, sync = await call.copy(), call.workspace.sync
    with files.map_errors(params.path), Tree(call.workspace.path) as tree:
        if (path := _inside(call, tree, params.path, write=True)) is None:
            return {}
        if old := tree.lstat(path) if path else os.stat(call.workspace.path):
            files.require_file(path, old)
    access.require_writable(copy, path)

    def save(recorder: Recorder) -> None:
        if params.data is not None and sync.secrets.is_suspect(path):
            sync.secrets.learn(params.data)
        if recorder.coverage.settings.enabled:
            recorder.keep({path: old and Seen.of(old)}, Cause(), [path])

    await call.workspace.history.use(call.policy.settings.history, save)
    sync.reserved = {*list(sync.reserved)[-_MAX_NAMES:], path}
    return {}


@operation(mutation=None)
async def wrote(call: Call, params: WroteParams) -> results.Recorded:
    """Only that file counts as the step: the user may have saved others at the agent's prompt."""
    workspace, sync = call.workspace, call.workspace.sync
    real = os.path.realpath(os.path.join(workspace.path, params.path))
    if not within(real, workspace.path):
        return {"id": None}
    path, policy = real[len(workspace.path) + 1 :], await workspace.policy_for(call.client)

    def record(recorder: Recorder) -> int | None:
        with recorder.tree() as tree:
            seen = (found := tree.lstat(path)) and Seen.of(found)
        # `may_write` has found it to be no secret, so the agent has read all of it.
        if seen and seen.kind == FILE and path in sync.reserved and sync.secrets.is_suspect(path):
            sync.secrets.learn_file(path)
        if not recorder.coverage.settings.enabled:
            return None
        return recorder.keep({path: seen}, Cause("command", f"{params.tool} {path}"), [path])[0]

    made = await sync.use_history(policy, record)
    sync.reserved.discard(path)
    return {"id": made}
