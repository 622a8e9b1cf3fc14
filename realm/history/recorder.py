"""One workspace's history, kept up with its files. It blocks, and takes one caller at a time."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from realm.history import codes, database, entries, plans
from realm.history.coverage import Coverage, IsHidden
from realm.history.entries import LEFT_OUT, REASONS, TOO_LARGE, UNREADABLE, Change, Seen, Written
from realm.history.planner import CapturePlan, Planner
from realm.history.restore_plan import is_chosen
from realm.history.seal import Seal
from realm.history.store import Cause, CheckpointStore, is_loss
from realm.kernel import pruner
from realm.settings.model import HistorySettings
from realm.text import abbreviate
from realm.workspace.tree import Tree, ancestors
from realm.workspace.watcher import Hints, Watcher

#: Gets the bytes read so far and in all. It may raise, to stop the work.
Progress = Callable[[int, int], None]
FOLDER = "history"
_PROGRESS_SECONDS = 0.2
_NONE: Mapping[str, Written] = {}


class Recorder:
    def __init__(
        self, watcher: Watcher, state_folder: Path, settings: HistorySettings, is_hidden: IsHidden
    ) -> None:
        self.workspace = watcher.root
        self.folder = state_folder / FOLDER
        self._plans = state_folder / pruner.FOLDER
        self.coverage = Coverage(settings, is_hidden)
        self.store = CheckpointStore(database.connect(self.folder))
        self.watcher = watcher.listen()
        self._hints = Hints()
        self.progress: Progress = lambda done, total: None
        #: What the user should hear of, until someone takes it.
        self.notices: list[str] = []
        #: Whether an undo or a restore may have been left half done.
        self.interrupted = True
        self._done = self._total = 0
        self._next_report = 0.0

    def close(self) -> None:
        self.watcher.close()
        self.store.db.close()

    def use(self, settings: HistorySettings) -> None:
        if settings != self.coverage.settings:
            self.coverage = Coverage(settings, self.coverage.is_hidden)
            self.watcher.give(Hints(everything=True))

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
        self._done, self._total, self._next_report = 0, 0, time.monotonic() + _PROGRESS_SECONDS
        try:
            with Tree(self.workspace) as tree:
                self._hints = hints
                planner = Planner(tree, self.store, self.coverage, self.watcher, self.advance)
                yield tree, planner.plan(hints)
        except BaseException:
            self.watcher.give(hints)
            raise

    def _seal(
        self,
        tree: Tree,
        plan: CapturePlan,
        cause: Cause,
        *,
        strict: bool,
        written: Mapping[str, Written] = _NONE,
    ) -> int | None:
        self._total = sum(seen.size for seen in plan.paths.values() if seen)
        seal = Seal(tree, self.store, self.advance, strict=strict, watched=not self.watcher.blind)
        made, changes = seal.run(plan, cause, self.folder, written)
        self._note_left_out(changes, cause)
        return made

    def _note_left_out(self, changes: dict[str, Change], cause: Cause) -> None:
        out = {p: c.after.mode for p, c in changes.items() if c.after and c.after.kind == LEFT_OUT}
        lost = [path for path, change in changes.items() if is_loss(path, change)]
        if lost and cause.kind == "command":
            self.notices.append(f"undo cannot bring back {abbreviate(lost)}: it was not covered")
        for reason, fix in ((TOO_LARGE, "; name it in include under [history]"), (UNREADABLE, "")):
            if paths := [path for path, why in out.items() if why == reason]:
                self.notices.append(
                    f"undo does not cover {abbreviate(paths)}: {REASONS[reason]}{fix}"
                )

    def capture(
        self,
        cause: Cause,
        *,
        scan: bool = False,
        reread: Iterable[str] = (),
        written: Mapping[str, Written] = _NONE,
    ) -> int | None:
        """Make a checkpoint if anything changed, or if one is asked for."""
        with self._planned(Hints(scan, written=set(reread))) as (tree, plan):
            # Realm writes under another name, so an event for this one is someone else's.
            ours = {} if self._hints.everything else written.keys() - self._hints.written
            return self._seal(
                tree, plan, cause, strict=False, written={p: written[p] for p in ours}
            )

    def capture_only(self, cause: Cause, path: str) -> int | None:
        """Leave whatever else has changed for the next checkpoint."""
        with self._planned(Hints(paths={path})) as (tree, plan):
            self.watcher.give(self._hints)
            return self._seal(tree, _narrowed(plan, [path]), cause, strict=False)

    def plan(self, only: Sequence[str]) -> tuple[str, CapturePlan]:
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
