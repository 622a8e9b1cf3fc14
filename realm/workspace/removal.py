"""Deletes a workspace's state: when the user asks, or some days after its folder has gone."""

import itertools
import os
import time
from contextlib import suppress
from pathlib import Path

from realm.folders import Folders, make_private
from realm.workspace import claims, state
from realm.workspace.inventory import Inventory, Kept

_GONE = "gone"
_DAY = 86400


def expired(folders: Folders, default_days: int) -> list[Kept]:
    """Those whose folder has been gone for `keep_days`. It notes when each was first missed."""
    found = []
    for kept in Inventory(folders):
        marker = kept.state_folder / _GONE
        days = (kept.record and kept.record.keep_days) or default_days
        with suppress(OSError):
            if kept.presence != "gone":
                marker.unlink(missing_ok=True)
            elif not marker.exists():
                marker.touch(0o600)
            elif state.last_use(kept.state_folder) > marker.stat().st_mtime:
                # It came back and went again.
                marker.touch()
            elif time.time() - marker.stat().st_mtime > days * _DAY:
                found.append(kept)
    return found


def discard(folders: Folders, kept: Kept) -> None:
    """Take the state out of use in one step. `empty_trash` then frees its space."""
    to_trash(folders, kept.state_folder)
    # What a sandbox wrote in a folder is no more to be trusted because its history is gone.
    if kept.path and os.path.isdir(kept.path):
        claims.mark_writable(folders, kept.path)
    elif kept.presence == "unknown":
        make_private(kept.state_folder)
    elif kept.path:
        links = [state.link_by_path(folders, kept.path)]
        links += [state.link_by_identity(folders, kept.record.identity)] if kept.record else []
        for link in links:
            with suppress(OSError):
                if os.path.basename(os.readlink(link)) == kept.state_folder.name:
                    os.unlink(link)


def to_trash(folders: Folders, path: Path) -> None:
    make_private(trash := Path(folders.state, "trash"))
    path.rename(trash / os.urandom(8).hex())


def empty_trash(folders: Folders) -> None:
    """A sandbox's home may hold read-only folders, nested to any depth.

    So each is unlocked and moved up into the trash itself, and no path ever grows long.
    """
    trash = Path(folders.state, "trash")
    pending = list(map(str, trash.glob("*")))
    names = (f"{trash}/{batch}-{n}" for batch in [os.urandom(8).hex()] for n in itertools.count())
    while pending:
        for entry in list(os.scandir(folder := pending.pop())):
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry, 0o700)
                os.rename(entry, moved := next(names))
                pending.append(moved)
            else:
                os.unlink(entry)
        os.rmdir(folder)
