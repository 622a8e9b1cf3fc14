"""Frees the space of copies that are idle and have nothing unsent. The next command makes one."""

from pathlib import Path

from realm.folders import Folders
from realm.settings.model import HistorySettings
from realm.sync.place import FOLDER, unsent_command
from realm.workspace import removal, state
from realm.workspace.inventory import size_on_disk

_DAY = 86400


def due(folders: Folders, now: float) -> list[Path]:
    """The state folders whose copy is unused for `keep_days`, or for a day and over the budget."""
    found, defaults = [], HistorySettings()
    for copy in state.workspaces_folder(folders).glob(f"*/{FOLDER}"):
        record, idle = state.read_record(own := copy.parent), now - state.last_use(own)
        days = (record and record.keep_days) or defaults.keep_days
        budget = (record and record.max_store_mb) or defaults.max_store_mb
        is_over = idle > _DAY and size_on_disk(copy) + size_on_disk(own / "history") > budget << 20
        found += [own] * (idle > days * _DAY or is_over)
    return found


def evict(folders: Folders, state_folder: Path) -> None:
    """The copy must not be open. `empty_trash` then frees its space."""
    if (state_folder / FOLDER).exists() and not unsent_command(state_folder):
        removal.to_trash(folders, state_folder / FOLDER)
