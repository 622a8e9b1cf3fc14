"""The operations on what Realm keeps for a workspace: deleting it, and taking it over."""

from pathlib import Path

import trio

from realm.history import journal, service
from realm.history.recorder import FOLDER
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.operations.call import Call
from realm.operations.parameters import CString
from realm.ports import Model, operation
from realm.protocol import results
from realm.workspace import claims, location, removal, state
from realm.workspace.inventory import Inventory, Kept

# These say what was going on in the earlier folder, and must not be acted on in another.
_UNFINISHED = (f"{FOLDER}/{service.FORMAT_1_RUNNING}", f"{FOLDER}/{journal.FORMAT_1_FILE}")


class ForgetParams(Model):
    #: Ids, or absolute paths. With none, and not `gone`, the caller's workspace.
    names: list[CString] = []  # noqa: RUF012
    #: Also each workspace whose folder is gone.
    gone: bool = False
    dry_run: bool = False


class AdoptParams(Model):
    #: An id or an absolute path. By default, the earlier folder at the workspace's path.
    name: CString | None = None


# The audit log is part of what goes.
@operation(mutation=None, audit="none", needs="nothing")
async def forget(call: Call, params: ForgetParams) -> results.Forgotten:
    folders = call.daemon.folders

    def choose() -> tuple[list[Kept], list[results.KeptWorkspace]]:
        inventory = Inventory(folders, [call.client.workspace, *params.names])
        names = params.names or ([] if params.gone else [call.client.workspace])
        found = [*map(inventory.find, names)]
        found += [one for one in inventory if one.presence == "gone"] if params.gone else []
        chosen = list({one.state_folder: one for one in found}.values())
        return chosen, [one.describe() for one in chosen]

    chosen, described = await trio.to_thread.run_sync(choose, abandon_on_cancel=True)
    if not params.dry_run:
        for one in chosen:
            await call.daemon.workspaces.close([one.state_folder], "`realm forget` stopped it")
            if one.state_folder.exists():
                removal.discard(folders, one)
        await call.daemon.cleanup.empty_trash()
    return {"workspaces": described}


# It is audited by hand, in the log that it takes over.
@operation(mutation=None, audit="none", needs="nothing")
async def adopt(call: Call, params: AdoptParams) -> results.Adopted:
    folders, path, workspaces = call.daemon.folders, call.client.workspace, call.daemon.workspaces
    location.check(path, call.client.folders)
    own = state.state_folder(folders, path)
    chosen = await trio.to_thread.run_sync(_to_adopt, call, own, params.name)
    replaced = None
    if chosen != own:
        await workspaces.close([own, chosen], "`realm adopt` stopped the session")
        for name in _UNFINISHED:
            (chosen / name).unlink(missing_ok=True)
        replaced = claims.transfer(folders, path, chosen)
        with (await workspaces.open(call.client)).lend() as workspace:
            workspace.audit.note("adopted", workspace=path)
    return {"id": chosen.name, "replaced": replaced.name if replaced else None}


def _to_adopt(call: Call, own: Path, name: str | None) -> Path:
    folders, path = call.daemon.folders, call.client.workspace
    listed = "name the id that `realm workspaces` lists for it"
    if name is None:
        if not (earlier := state.predecessor(folders, path, own)):
            reason = f"Realm keeps nothing for an earlier folder at {path}"
            raise RealmError(errors.WORKSPACE_MISSING, reason, f"for another folder's, {listed}")
        return earlier
    found = Inventory(folders).find(name)
    in_use = found.presence == "present" and not (found.record and found.record.path != found.path)
    if in_use and found.state_folder != own:
        reason = f"that belongs to {found.path}, which is still there"
        raise RealmError(errors.WORKSPACE_REFUSED, reason, "move or delete that folder first")
    return found.state_folder
