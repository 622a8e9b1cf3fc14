"""One workspace's history, kept up with its files. It blocks, and takes one caller at a time."""

import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from realm.folders import within
from realm.history import codes, database, entries, plans
from realm.history.coverage import Coverage, IsHidden
from realm.history.database import transaction
from realm.history.entries import LEFT_OUT, REASONS, TOO_LARGE, UNREADABLE, Change, Entry, Seen
from realm.history.planner import CapturePlan, Planner
from realm.history.restore_plan import is_chosen
from realm.history.seal import Seal
from realm.history.store import Cause, CheckpointStore, Found, is_loss
from realm.kernel import pruner
from realm.settings.model import HistorySettings
from realm.text import abbreviate
from realm.workspace.identity import identity_of
from realm.workspace.tree import Tree, ancestors, parent_of
from realm.workspace.watcher import Hints, Watcher

#: Gets the bytes read so far and in all. It may raise, to stop the work.
Progress = Callable[[int, int], None]
FOLDER = "history"
_PROGRESS_SECONDS = 0.2
_FILLING = "filling"
_SLICE_BYTES, _SLICE_PATHS = 12 << 20, 1000
_TOO_LARGE = Seen(LEFT_OUT, TOO_LARGE)


class Recorder:
    def __init__(
        self, watcher: Watcher, state_folder: Path, settings: HistorySettings, is_hidden: IsHidden
    ) -> None:
        self.workspace = watcher.root
        self.root = identity_of(watcher.root)
        self.folder = state_folder / FOLDER
        self._plans = state_folder / pruner.FOLDER
        self.coverage = Coverage(settings, is_hidden)
        #: For what a command wrote, which is no secret.
        self._own = Coverage(settings, lambda *_: False)
        self.store = CheckpointStore(database.connect(self.folder))
        self.watcher = watcher.listen()
        self._hints = Hints()
        self.progress: Progress = lambda done, total: None
        #: What the user should hear of, until someone takes it.
        self.notices: list[str] = []
        #: Whether an undo or a restore may have been left half done.
        self.interrupted = True
        #: Whether the first checkpoint is still being filled in, and what it lacks, once known.
        self.filling = bool(self.store.note(_FILLING))
        self._unfilled: dict[str, Seen | None] | None = None
        #: Whether the store has versions of the user's that may not be on the disk itself yet.
        self.unsynced = False
        self.grafts: dict[str, str] = {}
        self._done = self._total = 0
        self._next_report = 0.0

    def tree(self) -> Tree:
        return Tree(self.workspace, self.grafts)

    def close(self) -> None:
        self.watcher.close()
        self.store.db.close()

    def use(self, settings: HistorySettings) -> None:
        if settings != self.coverage.settings:
            self.coverage = Coverage(settings, self.coverage.is_hidden)
            self._own = Coverage(settings, self._own.is_hidden)
            self.watcher.give(Hints(everything=True))

    def expect(self, size: int) -> None:
        """Start to report progress toward so many bytes."""
        self._done, self._total, self._next_report = 0, size, time.monotonic() + _PROGRESS_SECONDS

    def advance(self, size: int = 0) -> None:
        self._done += size
        if (now := time.monotonic()) > self._next_report:
            self._next_report = now + _PROGRESS_SECONDS
            self.progress(self._done, self._total)

    @contextmanager
    def _planned(self, more: Hints | None = None) -> Iterator[tuple[Tree, CapturePlan]]:
        """Unless the block ends well, what the watcher said is kept for the next plan."""
        hints = self.watcher.take()
        hints.add(more or Hints())
        self.expect(0)
        try:
            with self.tree() as tree:
                self._hints = hints
                planner = Planner(tree, self.store, self.coverage, self.watcher, self.advance)
                plan = planner.plan(hints)
                # A secret later in the scan may have shown an earlier file to be its link.
                for path, seen in plan.paths.items():
                    if seen and seen.kind == entries.FILE and path[0] != "/":
                        plan.paths[path] = self.coverage.judge(path, seen)
                yield tree, plan
        except BaseException:
            self.watcher.give(hints)
            raise

    def _read(
        self, tree: Tree, paths: Mapping[str, Seen | None], strict: bool = False
    ) -> dict[str, Found]:
        hidden, watched = self.coverage.is_hidden, not self.watcher.blind
        self.unsynced |= bool(paths)
        seal = Seal(tree, self.store, self.advance, hidden, strict=strict, watched=watched)
        return seal.read(paths, self.folder)

    def _seal(self, tree: Tree, plan: CapturePlan, cause: Cause, *, strict: bool) -> int | None:
        self._total = sum(seen.size for seen in plan.paths.values() if seen)
        made, changes = self.store.record(cause, self._read(tree, plan.paths, strict))
        self._note_left_out(changes, cause)
        return made

    def _note_left_out(self, changes: dict[str, Change], cause: Cause) -> None:
        out = {p: c.after.mode for p, c in changes.items() if c.after and c.after.kind == LEFT_OUT}
        moved = [old for old, _ in cause.renames]
        lost = [path for path, change in changes.items() if is_loss(path, change)]
        lost = [path for path in lost if not any(within(path, old) for old in moved)]
        if lost and cause.kind == "command":
            self.notices.append(f"undo cannot bring back {abbreviate(lost)}: it was not covered")
        for reason, fix in ((TOO_LARGE, "; name it in include under [history]"), (UNREADABLE, "")):
            if paths := [path for path, why in out.items() if why == reason]:
                self.notices.append(
                    f"undo does not cover {abbreviate(paths)}: {REASONS[reason]}{fix}"
                )

    def capture(
        self, cause: Cause, *, scan: Iterable[str] = (), reread: Iterable[str] = ()
    ) -> int | None:
        """Make a checkpoint if anything changed, or if one is asked for.

        `scan` are paths to look at whatever the watcher says, and `reread` whatever stat says.
        """
        self.finish_filling()
        paths = set(scan)
        with self._planned(Hints("" in paths, paths, set(reread))) as (tree, plan):
            return self._seal(tree, plan, cause, strict=False)

    def start_filling(self) -> None:
        """Open a first checkpoint that is filled in later. Until then, the folder has each file."""
        if not self.store.latest():
            with transaction(self.store.db):
                self.store.set_note(_FILLING, True)
                self.store.record(Cause(), {})
            self.filling = True

    def fill(self) -> None:
        """Add a slice of the folder to the first checkpoint."""
        if self._unfilled is None:
            with self._planned(Hints(everything=True)) as (_, plan):
                known = {path for path, entry in self.store.entries(plan.paths).items() if entry}
                self._unfilled = {p: seen for p, seen in plan.paths.items() if p not in known}
                self.watcher.give(Hints(paths=known))
            self._total = sum(seen.size for seen in self._unfilled.values() if seen)
            return
        part, size = {}, 0
        for path, seen in itertools.islice(self._unfilled.items(), _SLICE_PATHS):
            part[path], size = seen, size + (seen.size if seen else 0)
            if size > _SLICE_BYTES:
                break
        with self.tree() as tree:
            self.store.put(self._read(tree, part))
        self._filled(part)
        if not self._unfilled:
            self.store.set_note(_FILLING, False)
            self.filling, self._unfilled = False, None

    def finish_filling(self) -> None:
        while self.filling:
            self.fill()

    def _filled(self, paths: Iterable[str]) -> None:
        for path in paths if self._unfilled else ():
            self._unfilled.pop(path, None)  # type: ignore[union-attr]

    def read(self, paths: Iterable[str]) -> dict[str, Found]:
        """Store these as they are now, whatever their size, and make no checkpoint."""
        with self.tree() as tree:
            now = {path: self._look(tree, path, any_size=True) for path in sorted(paths)}
            return dict.fromkeys(now) | self._read(tree, now)

    def _look(self, tree: Tree, path: str, any_size: bool) -> Seen | None:
        try:
            found = tree.lstat(path)
        except PermissionError:
            return Seen(LEFT_OUT, UNREADABLE)
        return found and self.judge(path, Seen.of(found), any_size)

    def judge(self, path: str, seen: Seen, any_size: bool, *, own: bool = False) -> Seen:
        coverage = self._own if own else self.coverage
        judged = seen if path[0] == "/" else coverage.judge(path, seen)
        return seen if any_size and judged == _TOO_LARGE else judged

    def keep(
        self,
        now: Mapping[str, Seen | None],
        cause: Cause,
        any_size: Collection[str] = (),
        new: Collection[str] = (),
    ) -> tuple[int | None, dict[str, Found]]:
        """Bring the store up to date for just these paths, which are as in `now`.

        `new` are known to have been made since the first checkpoint began. Gives the checkpoint
        that this took, and what the store then has for the paths and their folders.
        """
        self.start_filling()
        parents = set(map(parent_of, now)) - {""}
        known = self.store.lookups({*now, *parents, *(up for p in parents for up in ancestors(p))})
        with self.tree() as tree:
            due = self._out_of_date(tree, known, now, any_size)
            found = self._read(tree, due) if due else {}
        if not found:
            return None, known

        def was_only_lacking(path: str) -> bool:
            if stored := known.get(path):
                return stored[1] == _TOO_LARGE.stamp() and path in any_size
            return path[0] == "/" or (self.filling and path not in new)

        with transaction(self.store.db):
            if cause.kind == "edits":
                self.store.put({path: one for path, one in found.items() if was_only_lacking(path)})
            made, changes = self.store.record(cause, found)
        self._filled(found)
        self._note_left_out(changes, cause)
        return made, known | found

    def _out_of_date(
        self,
        tree: Tree,
        known: Mapping[str, Found],
        now: Mapping[str, Seen | None],
        any_size: Collection[str],
    ) -> dict[str, Seen | None]:
        left_out: set[str] = set()
        due: dict[str, Seen | None] = {}
        for path in sorted(known):
            entry, stamp = known[path] or (None, None)
            was, seen = entries.kind_of(entry), now.get(path)
            if parent_of(path) in left_out:
                left_out.add(path)
                continue
            if (seen and seen.stamp() == stamp) or (path not in now and was == entries.FOLDER):
                continue
            if path in now:
                seen = seen and self.judge(path, seen, path in any_size)
            else:
                seen = self._look(tree, path, any_size=False)
            if entries.kind_of(seen) == entries.FOLDER and was == LEFT_OUT:
                # Only a scan sees the marker that it is left out for.
                seen = entries.seen_in(stamp)
            if entries.kind_of(seen) == LEFT_OUT:
                left_out.add(path)
            if (seen and seen.stamp()) != stamp:
                due[path] = seen
            if was == entries.FOLDER != entries.kind_of(seen):
                due |= dict.fromkeys(self.store.stamps_beneath(path))
        return due

    def record_written(
        self, cause: Cause, written: Mapping[str, Entry | None], done: Mapping[str, Seen | None]
    ) -> int | None:
        """Make the checkpoint of what Realm has just written, without reading it back."""
        found: dict[str, Found] = {}
        for path in done.keys() & written.keys():
            seen, entry = done[path], written[path]
            if seen and entry and entry.kind == LEFT_OUT:
                found[path] = entry, Seen(LEFT_OUT, entry.mode).stamp()
            elif seen and entry:
                found[path] = (
                    entry if entry.kind == entries.LINK else entry._replace(mode=seen.mode),
                    seen.stamp(),
                )
            else:
                found[path] = None
        made, changes = self.store.record(cause, found)
        self._filled(found)
        self._note_left_out(changes, cause)
        return made

    def plan(self, only: Sequence[str]) -> tuple[str, CapturePlan]:
        self.finish_filling()
        with self._planned() as (_, plan):
            self.watcher.give(self._hints)
        plan = _narrowed(plan, only)
        return plans.save(self._plans, plan, list(only)), plan

    def seal(self, token: str, cause: Cause) -> int | None:
        saved, only = plans.claim(self._plans, token)
        with self._planned() as (tree, whole):
            now = _narrowed(whole, only)
            if now.base != saved.base:
                raise codes.stale("another checkpoint was made since the plan")
            differing = [
                p for p in now.paths | saved.paths if now.paths.get(p, 0) != saved.paths.get(p, 0)
            ]
            if differing:
                raise codes.stale(f"{abbreviate(differing)} changed since the plan")
            if only:
                self.watcher.give(self._hints)
            return self._seal(tree, now, cause, strict=True)


def _narrowed(plan: CapturePlan, only: Sequence[str]) -> CapturePlan:
    """The part of a plan that is at, beneath or on the way to the paths in `only`."""
    above = {up for path in only for up in ancestors(path)}
    # If a folder on the way is one no longer, all that was in it goes with it.
    roots = [*only, *(up for up in above & plan.paths.keys() if not _is_folder(plan.paths[up]))]
    paths = {p: seen for p, seen in plan.paths.items() if p in above or is_chosen(p, roots)}
    return CapturePlan(plan.base, plan.full and not only, paths)


def _is_folder(seen: Seen | None) -> bool:
    return seen is not None and seen.kind == entries.FOLDER
