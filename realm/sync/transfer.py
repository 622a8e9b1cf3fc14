"""Carries out a round: saves what will be replaced, writes both sides, and records the step."""

import errno
import itertools
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from realm.history import database, journal, summary, writer
from realm.history.database import transaction
from realm.history.entries import (
    FILE,
    FOLDER,
    LEFT_OUT,
    Change,
    Entry,
    kind_of,
)
from realm.history.journal import Journal
from realm.history.objects import CHUNK, Reader
from realm.history.store import Cause
from realm.history.writer import Fill, Move, New, NotNow, Outcome
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.sync import first_copy, held, units
from realm.sync.base import HELD, Row
from realm.sync.copier import copy_bytes
from realm.sync.round import Crossing, Hold, Pair, Round
from realm.sync.saving import Saving, contents_of
from realm.sync.side import Side
from realm.workspace.tree import ancestors, parent_of

# A step between arrival times that every file system and tool can tell apart.
_STEP_NS = 1000


class Transfer:
    """`edits` is the checkpoint that the user's edits may join."""

    def __init__(self, current: Round, edits: Cause) -> None:
        self._round = current
        self._recorder = current.recorder
        self._store = current.recorder.store
        self._edits = edits
        self._history = current.recorder.coverage.settings.enabled
        self.saving = Saving(current)
        self.has_released = False
        self.edits: int | None = edits.extends
        self.sent, self.brought = Outcome(), Outcome()

    def run(self) -> None:
        current = self._round
        self.saving.hold(current.holds)
        self._act()
        changes = self._save() if self._history else {}
        if current.outward:
            self._send(changes)
        if self._history and (current.touched or current.adopted):
            self._record_dependencies()
        units.hold_back(current)
        if current.first:
            self._fill_first()
        elif current.inward:
            moves = self._moves(current.inward, current.folder, {})
            self.brought = self._write(current.copy, moves, writer.temporary_name(), False)
        units.hold_back(current)
        self._conclude()

    @property
    def _cause(self) -> Cause:
        return replace(self._round.moment.cause, extends=self._round.step)

    def _act(self) -> None:
        current = self._round
        for path, action in current.actions:
            try:
                if path in current.settled:
                    action()
            except OSError as error:
                current.trouble(path, error)
        # An action makes the folders that it needs.
        above = {up for path, _ in current.actions for up in ancestors(path)}
        for pair in filter(None, map(current.pairs.get, above)):
            if not pair.folder and (made := current.folder.look(pair.path)):
                pair.folder = made
                current.rewritten.append(pair.path)
            pair.copy = pair.copy or current.copy.look(pair.path)
        if current.rewritten and self._history:
            now = {path: current.folder.look(path) for path in current.rewritten}
            cause = replace(self._cause, renames=tuple(current.moved))
            step, _ = self._recorder.keep(now, cause, current.rewritten)
            current.step = step or current.step

    def _save(self) -> dict[str, Change]:
        current = self._round
        try:
            with database.map_errors(self._recorder.folder):
                made, known = self.saving.save_the_users(self._edits)
                self.edits = made or self.edits
                return self.saving.save_outgoing(known) if current.outward else {}
        except RealmError as error:
            if error.code != errors.DISK_FULL or not current.outward:
                raise
        # Commands go on, since one may delete what does not fit.
        for path in list(current.outward):
            current.trouble(path, OSError(errno.ENOSPC, "there is no room to save it for undo"))
        return {}

    def _moves(
        self, crossings: Mapping[str, Crossing], source: Side, stored: Mapping[str, Change]
    ) -> dict[str, Move]:
        current, moves = self._round, {}
        # A later change is stamped on arrival, so that `make` sees it, in the order that it had.
        times = sorted({one.seen.mtime_ns for one in crossings.values() if one.seen})
        arrivals = dict(zip(times, itertools.count(time.time_ns(), _STEP_NS)))
        for path, crossing in list(crossings.items()):
            pair, new = current.pairs[path], None
            if seen := crossing.seen:
                keeps_time = crossing.keeps_time or current.first
                mtime = _signed(seen.mtime_ns) if keeps_time else arrivals[seen.mtime_ns]
                mode = seen.mode & (0o777 if seen.kind == FILE else 0o3777)
                entry = stored[path].after if path in stored and crossing.how != "touch" else None
                try:
                    new = New(seen.kind, mode, self._contents(source, pair, crossing, entry), mtime)
                except NotNow as error:
                    current.trouble(path, error)
                    continue
                if entry and entry.size > CHUNK and not pair.exact:
                    new = new._replace(patch=journal.patch_for(self._objects, stored[path]))
            if (before := pair.folder if source is current.copy else pair.copy) or new:
                moves[path] = Move(before, new, crossing.how)
        return moves

    def _contents(
        self, source: Side, pair: Pair, crossing: Crossing, stored: Entry | None
    ) -> bytes | Fill:
        """What has been stored goes out from the store, so that the step has the very bytes."""
        current, path, seen = self._round, pair.path, crossing.seen
        assert seen
        if source is current.copy and path in self.saving.kept:
            return self.saving.kept[path]
        if stored and stored.kind != LEFT_OUT:
            return journal.from_store(self._objects, stored).contents
        if crossing.contents is not None or seen.kind != FILE:
            return (
                b""
                if seen.kind == FOLDER
                else b"".join(contents_of(current, source, path, crossing))
            )
        if crossing.scratch:
            return partial(self._from_scratch, crossing.scratch, seen.size)
        original = pair.copy if source is current.copy else pair.folder
        assert original
        return source.fill(path, original, growing=not pair.exact)

    @cached_property
    def _objects(self) -> Reader:
        return Reader(self._store.db)

    def _from_scratch(self, file: str, size: int, target: int, offset: int) -> None:
        with open(file, "rb") as source:
            copy_bytes(source.fileno(), target, offset, size, self._recorder.advance)

    def _send(self, changes: Mapping[str, Change]) -> None:
        current, recorder = self._round, self._recorder
        units.hold_back(current)
        moves = self._moves(current.outward, current.copy, changes)
        whole = {
            p: one for p, one in changes.items() if p in moves and LEFT_OUT not in map(kind_of, one)
        }
        folders = sorted(set(map(parent_of, moves.keys() - whole.keys())))
        locks = [lock for unit in current.units for lock in unit.folder_locks]
        work = Journal(self._cause, folders=folders, locks=locks)
        replaces = any(one.before and one.before.kind != FOLDER for one in whole.values())
        work.begin(self._store, whole, recorder.root, durable=recorder.unsynced and replaces)
        recorder.unsynced &= not replaces
        recorder.interrupted = True
        self.sent = self._write(current.folder, moves, work.temporary, current.moment.durable)
        entries = {path: change.after for path, change in changes.items()}
        with transaction(self._store.db):
            if entries and (step := recorder.record_written(self._cause, entries, self.sent.done)):
                current.step = step
            journal.end(self._store)
        recorder.interrupted = False

    def _record_dependencies(self) -> None:
        """A step that says so keeps `undo` from passing over the damage to an earlier one."""
        current = self._round
        summary.note_dependencies(self._store, current.touched | current.adopted)
        if current.touched:
            cause = replace(self._cause, dependencies=tuple(sorted(current.touched)))
            current.step = self._store.record(cause, {})[0]

    def _fill_first(self) -> None:
        current = self._round
        plain, others = dict(current.plain), {}
        for path, one in current.inward.items():
            is_special = one.contents is not None or one.scratch or current.pairs[path].copy
            if one.seen and one.seen.kind == FILE and not is_special:
                plain[path] = one.seen
            else:
                others[path] = one
        moves = self._moves(others, current.folder, {})
        self.brought = first_copy.write(current.folder, current.copy, moves, plain, self._recorder)
        for pair in current.include(self.brought.failed.keys() & current.plain.keys()):
            pair.folder = current.plain[pair.path]
            current.bring(pair, Crossing(pair.folder))
        self._note_failures(self.brought, current.copy)

    def _write(self, side: Side, moves: dict[str, Move], temporary: str, durable: bool) -> Outcome:
        """First all that is in no unit, and then each unit."""
        current = self._round
        unit_of = units.by_path(current, moves)
        single = {path: move for path, move in moves.items() if path not in unit_of}
        outcome = side.write(single, temporary, durable=durable)
        self._note_failures(outcome, side)
        for unit in current.units:
            own = {path: moves[path] for path, one in unit_of.items() if one is unit}
            if not own or any(path in current.waiting for path in (*unit.needs, *unit.paths)):
                for path in own:
                    current.wait(path)
                continue
            part = units.write(current, side, unit, own, temporary)
            self._note_failures(part, side)
            outcome.done |= part.done
            outcome.failed |= part.failed
        return outcome

    def _note_failures(self, outcome: Outcome, side: Side) -> None:
        current, out = self._round, side is self._round.folder
        planned = current.outward if out else current.inward
        for path, error in outcome.failed.items():
            is_kept = error.errno == errno.ENOTEMPTY and not planned[path].seen
            unsettled = (*current.waiting, *outcome.failed) if is_kept else ()
            is_refused = isinstance(error, PermissionError)
            if any(one.startswith(f"{path}/") for one in unsettled):
                current.wait(path)
            elif is_kept:
                # What is in it never crosses, or is new and brings the folder back.
                del planned[path]
            elif out and isinstance(error, NotNow) and _is_special(side, path):
                current.pairs[path].role |= HELD
                reason = "you have a socket or a FIFO at this path"
                self.saving.hold([Hold(path, planned.pop(path), reason, True)])
            elif not out and is_refused and not _can_read(current.folder, path):
                del planned[path]
                current.notices.append(
                    f"Realm cannot read {path}, so commands do not see it as it is"
                )
            else:
                current.trouble(path, error)

    def _conclude(self) -> None:
        current, rows = self._round, {}
        withdrawn: list[str] = []
        overruled: list[str] = []
        sent, brought = self.sent.done, self.brought.done
        for path, pair in current.settled.items():
            folder, copy = sent.get(path, pair.folder), brought.get(path, pair.copy)
            if folder and current.is_borrowed(path):
                folder = None
            row = Row(folder and folder.stamp(), copy and copy.stamp(), pair.role, pair.note)
            if row != pair.row:
                rows[path] = row
            if pair.row.role & HELD and not pair.role & HELD:
                (overruled if path in brought and not pair.row.note else withdrawn).append(path)
        for path in current.plain.keys() & brought.keys():
            rows[path] = Row(current.plain[path].stamp(), (copy := brought[path]) and copy.stamp())
        self.has_released = bool(withdrawn or overruled)
        if self.has_released:
            with transaction(self._store.db):
                held.overrule(self._store, overruled)
                held.withdraw(self._store, withdrawn)
        if rows or current.units:
            with transaction(current.base.db):
                current.base.put(rows)
                for done in (call for unit in current.units for call in unit.on_success):
                    done()


def _signed(nanoseconds: int) -> int:
    return nanoseconds - (1 << 64) if nanoseconds >> 63 else nanoseconds


def _is_special(side: Side, path: str) -> bool:
    with suppress(OSError):
        return side.tree.lstat(path) is not None and side.look(path) is None
    return False


def _can_read(side: Side, path: str) -> bool:
    try:
        seen = side.look(path)
        if seen and seen.kind == FILE:
            with side.opened(path, seen):
                return True
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True
