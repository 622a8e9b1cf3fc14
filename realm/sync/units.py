"""Writes the paths of a unit together, under git's own locks."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from realm.history import writer
from realm.history.entries import FILE, FOLDER, kind_of
from realm.history.journal import LOCK_TEXT
from realm.history.writer import Move, NotNow, Outcome
from realm.sync.round import Round, Unit
from realm.sync.side import Side
from realm.workspace.tree import ancestors


def by_path(current: Round, moves: Mapping[str, Move]) -> dict[str, Unit]:
    """The unit of each move that is in one."""
    found = {path: unit for unit in current.units for path in unit.paths if path in moves}
    # A folder that takes a ref's place, or that a unit's files empty, has to go with them.
    return found | {
        up: unit
        for path, unit in found.items()
        for up in ancestors(path)
        if up in moves and _involves_a_removal(moves[up])
    }


def hold_back(current: Round) -> None:
    """If a path of a unit has to wait, or one that it needs, then all of the unit does."""
    for unit in current.units:
        if cause := next((p for p in (*unit.paths, *unit.needs) if p in current.waiting), None):
            patience = current.patience.get(cause, 0)
            for path in unit.paths:
                current.wait(path, current.waiting.get(path, ""), patience=patience)
            unit.on_success.clear()


def write(
    current: Round, side: Side, unit: Unit, moves: Mapping[str, Move], temporary: str
) -> Outcome:
    """Nothing is written unless all of the unit is still as the round found it on that side."""
    is_folder = side is current.folder
    pairs = (current.pairs[path] for path in unit.paths)
    expected = {pair.path: pair.folder if is_folder else pair.copy for pair in pairs}
    expected |= {path: move.before for path, move in moves.items()}
    try:
        with _locked(side, unit.folder_locks if is_folder else unit.copy_locks):
            for path, seen in expected.items():
                is_stale = kind_of(seen) != FOLDER and side.look(path) != seen
                if is_stale and not _is_beneath_a_file(path, moves):
                    raise writer.changed()
            return side.write(moves, temporary)
    except OSError as error:
        return Outcome(failed=dict.fromkeys(moves, error))


def _involves_a_removal(move: Move) -> bool:
    return move.before is not None and kind_of(move.before) != (move.after and move.after.kind)


def _is_beneath_a_file(path: str, moves: Mapping[str, Move]) -> bool:
    return any(up in moves and kind_of(moves[up].before) == FILE for up in ancestors(path))


@contextmanager
def _locked(side: Side, locks: list[str]) -> Iterator[None]:
    """Take git's locks as git does. One whose folder is not there yet has no rival."""
    taken = []
    try:
        for path in dict.fromkeys(locks):
            try:
                folder, name = side.tree.at(path)
                fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
            except FileNotFoundError, NotADirectoryError:
                continue
            except FileExistsError:
                raise NotNow(errno.ESTALE, f"git holds {path}") from None
            taken.append(path)
            with open(fd, "wb", buffering=0) as file, suppress(OSError):
                file.write(LOCK_TEXT)
        yield
    finally:
        for path in taken:
            with suppress(FileNotFoundError, NotADirectoryError):
                folder, name = side.tree.at(path)
                os.unlink(name, dir_fd=folder)
