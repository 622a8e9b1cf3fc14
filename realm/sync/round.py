"""One round of sync: the paths that changed, and what is to be done about each."""

import errno
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from realm.history import writer
from realm.history.entries import FILE, FOLDER, Seen, kind_of, seen_in
from realm.history.recorder import Recorder
from realm.history.store import Cause
from realm.history.writer import How, NotNow
from realm.kernel.errors import OUT_OF_RESOURCES
from realm.policy.rules import Rules
from realm.sync.base import HELD, LANDMARK, NO_ROW, Base, Row
from realm.sync.side import Side

#: The kind of a dependency folder or a shared path, and of its mount point in the copy.
MOUNTED = b"m"
#: In seconds. A file that a job keeps rewriting must not hold up every command.
A_MOMENT = 0.25


@dataclass(frozen=True)
class Moment:
    """When a round takes place."""

    #: What is sent out is recorded under this.
    cause: Cause
    #: On the timer, and not at the start or the end of a command.
    live: bool = False
    #: Whether anything may be running in the sandbox.
    busy: bool = False
    #: Whether the changes may be those of a command that someone is waiting for.
    attended: bool = False
    #: The command's latest checkpoint so far, which gets its status once that is known.
    latest: int | None = None
    #: Whether each file that goes out is synced to disk.
    durable: bool = False
    #: The paths whose change in the folder is not the user's edit.
    reserved: frozenset[str] = frozenset()


@dataclass(slots=True, eq=False)
class Pair:
    """A path on both sides."""

    path: str
    row: Row
    folder: Seen | None
    copy: Seen | None
    folder_changed: bool
    copy_changed: bool
    #: For its next row.
    role: int = 0
    note: bytes = b""
    #: The folder's contents, where only the very bytes that were judged may cross.
    data: bytes | None = None
    #: Whether it is git's, and is known to be data. A conflict over a `minor` one holds nothing.
    vetted: bool = False
    minor: bool = False
    #: Whether only the whole file may cross, never a part of one that is growing.
    exact: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def overrule(self) -> None:
        """The copy's version counts for nothing."""
        self.folder_changed, self.copy_changed = True, False


class Crossing(NamedTuple):
    #: The kind, mode, size and time. None is a deletion.
    seen: Seen | None
    #: By default, those of the same path on the other side.
    contents: bytes | None = None
    how: How = "replace"
    #: Otherwise it is stamped on arrival.
    keeps_time: bool = False
    #: The file in Realm's scratch folder that has the contents.
    scratch: str | None = None


def of_bytes(data: bytes, mode: int = 0o644) -> Crossing:
    return Crossing(Seen(FILE, mode, len(data)), data)


class Hold(NamedTuple):
    path: str
    version: Crossing
    reason: str
    #: Whether the sandbox goes on seeing it.
    in_force: bool


@dataclass(eq=False)
class Unit:
    """Paths that cross together, after all others and under git's locks."""

    paths: list[str] = field(default_factory=list)
    #: Nothing of it goes out unless these have.
    needs: list[str] = field(default_factory=list)
    folder_locks: list[str] = field(default_factory=list)
    copy_locks: list[str] = field(default_factory=list)
    #: Called if all of it has crossed.
    on_success: list[Callable[[], None]] = field(default_factory=list)


class Round:
    """Each step of a round takes the pairs that it knows about out of `open`."""

    def __init__(
        self, folder: Side, copy: Side, base: Base, recorder: Recorder, rules: Rules, moment: Moment
    ) -> None:
        self.folder, self.copy, self.base = folder, copy, base
        self.recorder, self.rules, self.moment = recorder, rules, moment
        #: Whether the copy is being made.
        self.first = "policy" not in base.notes
        #: Its files that need no judging, and have no pairs.
        self.plain: dict[str, Seen] = {}
        top = base.notes.get("borrowed")
        self._borrowed = (f"{top}/objects", f"{top}/lfs/objects") if top else ()
        self.pairs: dict[str, Pair] = {}
        self.open: dict[str, Pair] = {}
        self._looked_at: set[str] = set()
        self.outward: dict[str, Crossing] = {}
        self.inward: dict[str, Crossing] = {}
        #: Those whose row is written, unless their crossing fails.
        self.settled: dict[str, Pair] = {}
        self.holds: list[Hold] = []
        self.units: list[Unit] = []
        #: Paths that stay in the folder, and so need their folders though the copy lacks them.
        self.staying: list[str] = []
        #: Work that is no plain crossing, each with its path. It is done before the crossings.
        self.actions: list[tuple[str, Callable[[], None]]] = []
        #: The paths in the folder that those have changed, for the step.
        self.rewritten: list[str] = []
        self.moved: list[tuple[str, str]] = []
        #: The dependency folders whose packages a command has changed, and those that it has made.
        self.touched: set[str] = set()
        self.adopted: set[str] = set()
        #: For the next round: with what to tell the user, if anything, and with an error.
        self.waiting: dict[str, str] = {}
        self.failed: dict[str, OSError] = {}
        #: How many seconds a command's barrier waits for each, and those that need a fresh scan.
        self.patience: dict[str, float] = {}
        self.again: set[str] = set()
        self.notices: list[str] = []
        #: The work trees whose files are held, because both sides changed git's state.
        self.overruled: list[str] = []
        #: Whether a folder has crossed as a rename.
        self.has_renamed = False
        #: Whether the copy is in the middle of a burst of deletions.
        self.deleting = False
        #: The latest checkpoint that this round made for the sandbox's changes.
        self.step: int | None = moment.cause.extends

    def add(self, folder: dict[str, Seen | None], copy: dict[str, Seen | None]) -> None:
        """Take in the changes that a scan of each side has found."""
        paths = [path for path in {**folder, **copy} if path not in self.pairs]
        rows = {} if self.first else self.base.rows(paths)
        for path in paths:
            row, in_folder, in_copy = rows.get(path, NO_ROW), path in folder, path in copy
            self.pairs[path] = self.open[path] = Pair(
                path,
                row,
                folder[path] if in_folder else seen_in(row.folder),
                copy[path] if in_copy else seen_in(row.copy),
                in_folder,
                in_copy,
            )

    def include(self, paths: Iterable[str]) -> list[Pair]:
        """The pairs for these. One that no scan has reported is as the base has it."""
        paths = list(paths)
        missing = [path for path in paths if path not in self.pairs]
        rows = self.base.rows(missing)
        for path in missing:
            row = rows.get(path, NO_ROW)
            pair = Pair(path, row, seen_in(row.folder), seen_in(row.copy), False, False)
            self.pairs[path] = self.open[path] = pair
        return [self.pairs[path] for path in paths]

    def fresh(self, path: str) -> Pair:
        """The pair as both sides are at this moment, or were at the round's first such call.

        A later look would pass off what has been read of it since as still current.
        """
        (pair,) = self.include([path])
        if path in self._looked_at:
            return pair
        self._looked_at.add(path)
        pair.folder, pair.copy = self.folder.look(path), self.copy.look(path)
        pair.folder_changed |= (pair.folder and pair.folder.stamp()) != pair.row.folder
        pair.copy_changed |= (pair.copy and pair.copy.stamp()) != pair.row.copy
        return pair

    def ends(self, pair: Pair) -> list[tuple[Side, Seen]]:
        """The sides that have it."""
        both = (self.folder, pair.folder), (self.copy, pair.copy)
        return [(side, seen) for side, seen in both if seen]

    def settle(self, pair: Pair) -> None:
        self.open.pop(pair.path, None)
        self.settled[pair.path] = pair

    def leave(self, pair: Pair) -> None:
        """Nothing crosses, and its row keeps its role."""
        pair.role, pair.note = pair.row.role & ~LANDMARK, pair.row.note
        self.settle(pair)

    def send(self, pair: Pair, crossing: Crossing) -> None:
        self.settle(pair)
        self.outward[pair.path] = crossing

    def bring(self, pair: Pair, crossing: Crossing) -> None:
        self.settle(pair)
        self.inward[pair.path] = crossing

    def hold(self, pair: Pair, reason: str, version: Crossing | None = None) -> None:
        """Keep the copy's version out of the folder, and in force inside."""
        pair.role |= HELD
        self.settle(pair)
        self.holds.append(Hold(pair.path, version or Crossing(pair.copy), reason, True))

    def set_aside(self, pair: Pair, reason: str, version: Crossing | None = None) -> None:
        """Hold the copy's version, because the user's is about to replace it."""
        version = version or Crossing(pair.copy)
        if kind_of(version.seen) not in (FOLDER, MOUNTED):
            self.holds.append(Hold(pair.path, version, reason, False))

    def wait(self, path: str, why: str = "", *, patience: float = 0) -> None:
        for planned in (self.open, self.settled, self.outward, self.inward):
            planned.pop(path, None)
        self.waiting[path] = why
        if patience:
            self.patience[path] = patience

    def rescan(self, path: str) -> None:
        """Start over with this path and all beneath it, in a round that follows at once."""
        self.wait(path)
        self.again.add(path)

    def trouble(self, path: str, error: OSError) -> None:
        if isinstance(error, NotNow):
            self.wait(path, str(error.strerror), patience=A_MOMENT * (error.errno == errno.ESTALE))
        else:
            self.wait(path, str(error.strerror))
            self.failed[path] = error

    def is_borrowed(self, path: str) -> bool:
        """Whether it is among the user's objects, which the sandbox is shown as they are."""
        return path.startswith(self._borrowed)

    def save_first(self, paths: list[str]) -> None:
        """Put these of the folder's paths in the history, before an action changes them."""
        if self.recorder.coverage.settings.enabled:
            self.recorder.keep({path: self.folder.look(path) for path in paths}, Cause(), paths)

    def move_in_folder(self, old: str, new: str) -> None:
        """Rename what never crosses, because a command has renamed the folder around it."""
        self.save_first([old])
        self.folder.make_parents(new)
        writer.move_path(self.folder.tree, old, new)
        self.rewritten += [old, new]
        self.moved.append((old, new))

    def each(self, pairs: Iterable[Pair], handle: Callable[[Pair], object]) -> None:
        """One that changes meanwhile, or cannot be read, waits for the next round."""
        for pair in list(pairs):
            try:
                if pair.path in self.open:
                    handle(pair)
            except FileNotFoundError, NotADirectoryError:
                self.wait(pair.path, patience=A_MOMENT)
            except OSError as error:
                if error.errno in OUT_OF_RESOURCES:
                    raise
                self.trouble(pair.path, error)
