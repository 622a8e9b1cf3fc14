"""Undo and restore: save the present, check the store, write a journal, and then write files."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from realm.history import (
    codes,
    git_words,
    journal,
    kept_refs,
    moved_folders,
    obstacles,
    patch,
    restore_plan,
    undo_plan,
)
from realm.history.database import transaction
from realm.history.entries import FOLDER, LEFT_OUT, Change, Entry, Seen, kind_of, seen_in
from realm.history.journal import Journal
from realm.history.objects import CHUNK, Damaged, Reader, digest_of
from realm.history.recorder import Recorder
from realm.history.restore_plan import RestorePlan
from realm.history.store import Cause, counts
from realm.history.undo_plan import UndoPlanner
from realm.history.writer import How, Move, Outcome, Writer, move_path
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.dependencies import CACHES
from realm.protocol.results import Checkpoint, Restored
from realm.text import abbreviate
from realm.workspace.files import make_parents
from realm.workspace.tree import parent_of

# So much of what is checked before the writing need not be unpacked again for it.
_KEPT_BYTES = 64 << 20
# For a larger file, stat and the watcher have to do.
_REREAD_BYTES = 64 << 20


class Restorer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._store = recorder.store
        self._objects = Reader(self._store.db, _KEPT_BYTES)

    def undo(
        self,
        only: Sequence[str],
        dry_run: bool,
        expect: str | None,
        number: int | None = None,
        *,
        screen: Callable[[Checkpoint, Iterable[str]], None] | None = None,
        is_open_inside: Callable[[str], bool] = lambda path: False,
    ) -> Restored:
        """`screen` is for an agent's undo. It may refuse a step, given the paths to be written."""
        self._recorder.capture(Cause())
        only = self._with_whole_databases(only)
        planner = UndoPlanner(self._recorder, is_open_inside)
        step, plan = self._last_step(planner, only, number, with_jobs=not screen)
        plan = self._settled(plan, lambda: planner.plan(step, only))
        if screen:
            screen(step, self._paths_of(plan))
        if plan.conflicts:
            raise planner.conflict(step, plan.conflicts)
        rest = (
            only
            and (whole := planner.plan(step, []))
            and (whole.folders or whole.moves.keys() - plan.moves.keys())
        )
        cause = Cause("undo", f"undo {step['id']}", undoes=step["id"], by_agent=bool(screen))
        work = Journal(cause, step["id"], list(only) if rest else [], left=plan.not_covered)
        earlier = next((one["id"] for one in self._store.steps() if one["id"] < step["id"]), None)
        return {**self.write(plan, work, dry_run, expect), "step": step, "step_before": earlier}

    def _with_whole_databases(self, only: Sequence[str]) -> list[str]:
        others = {one for path in filter(None, only) for one in obstacles.database_files(path)}
        return [*only, *filter(self._store.knows, sorted(others - {*only}))]

    def _paths_of(self, plan: RestorePlan) -> Iterator[str]:
        yield from (*plan.moves, *plan.carried, *plan.carried.values())
        for now, to in plan.folders.items():
            for path in (now, *self._store.stamps_beneath(now)):
                yield from (path, to + path[len(now) :])

    def _last_step(
        self, planner: UndoPlanner, only: Sequence[str], number: int | None, *, with_jobs: bool
    ) -> tuple[Checkpoint, RestorePlan]:
        for step in self._store.steps():
            is_wanted = number == step["id"] if number else with_jobs or not step.get("job")
            if is_wanted and self._store.touches(step, only):
                plan = planner.plan(step, only)
                if plan or (
                    plan.not_covered and (number or not undo_plan.is_passed(self._store, step))
                ):
                    return step, plan
        what = f"no step changed {abbreviate(list(only))}" if only else "there is no step to undo"
        what = f"{number} is not a step with anything left to undo" if number else what
        raise RealmError(codes.NOTHING_TO_UNDO, what, "see `realm log`, and `realm restore`")

    def restore(
        self, name: int | str, only: Sequence[str], dry_run: bool, expect: str | None
    ) -> Restored:
        target, only = self._store.find(name), self._with_whole_databases(only)
        # The watcher misses a write through a hard link that lies outside.
        self._recorder.capture(Cause(), scan=only)

        def find() -> RestorePlan:
            return restore_plan.to_checkpoint(self._store, target["id"], only)

        plan = self._settled(find(), find)
        fix = "move it away, or restore other paths"
        restore_plan.require_clear(plan, f"restore {target['id']}", fix)
        work = Journal(Cause("restore", f"restore {target['id']}"))
        return {**self.write(plan, work, dry_run, expect), "checkpoint": target}

    def _settled(self, plan: RestorePlan, find: Callable[[], RestorePlan]) -> RestorePlan:
        """Look again at every path that would be written: the watcher and stat can both miss."""
        read: set[str] = set()
        while unread := {p: m.before for p, m in plan.moves.items() if p not in read}:
            read.update(unread)
            small = [path for path, one in unread.items() if one and one.size <= _REREAD_BYTES]
            if self._recorder.capture(Cause(), scan=unread, reread=small):
                plan = find()
        return plan

    def write(
        self, plan: RestorePlan, work: Journal, dry_run: bool, expect: str | None
    ) -> Restored:
        """Carry out a plan, whose moves start from what the store has for each path."""
        whole = work.cause, plan.moves, plan.folders, plan.carried
        fingerprint = digest_of(ascii(whole).encode()).hex()
        if expect and expect != fingerprint:
            reason = "the files or the history changed since the preview, and nothing was written"
            raise RealmError(errors.LOCK_CONFLICT, reason, "run it again")
        with self._recorder.tree() as tree:
            obstacles.require_none(tree, plan.moves)
        in_git = git_words.describe(self._recorder, plan.moves, self._store.latest())
        obstacles.require_commits(in_git, plan.moves)
        listed = patch.listing(plan.moves)
        report: Restored = {
            "paths": listed["paths"],
            "more": listed["more"],
            "counts": listed["counts"],
            "git": in_git,
            "kept_refs": list(kept := kept_refs.wanted(in_git)),
            "moved_back": plan.folders | plan.carried,
            "merged": plan.merged[: patch.MAX_PATHS],
            "growing": plan.growing[: patch.MAX_PATHS],
            "not_covered": plan.not_covered[: patch.MAX_PATHS],
            "fingerprint": fingerprint,
            "saved": self._store.latest(),
            "id": None,
            "failed": {},
        }
        if dry_run:
            return report
        self._verify(plan.moves)
        kept_refs.write(self._recorder, kept)
        moves = self._with_locked_parents(plan.moves)
        work.begin(self._store, moves, self._recorder.root, durable=True)
        carried, stuck = self._carry(plan.carried)
        outcome, folders = self._apply(moves, work), plan.folders
        outcome.failed |= stuck
        if full := outcome.out_of_room:
            back = {path: Change(moves[path].after, moves[path].before) for path in outcome.done}
            outcome.done |= self._apply(back, work, outcome.done).done
            moves, folders = back, {}
        report["id"], report["failed"] = self._conclude(moves, work, outcome, folders, carried)
        if full:
            raise errors.from_os_error(full, "write the files, so this was rolled back")
        return report

    def nothing(self) -> Restored:
        """The report of a plan with nothing in it."""
        return self.write(RestorePlan(), Journal(Cause("undo")), True, None)

    def _verify(self, moves: dict[str, Change]) -> None:
        """Both ends: what will be written, and the copy of what that replaces."""
        objects, whole = self._objects, set[bytes]()
        for path, move in moves.items():
            try:
                few = journal.differing_chunks(objects, move)
                ends = map(objects.parts, filter(None, move)) if few is None else few.values()
                for digest in itertools.chain(*ends):
                    if digest not in whole:
                        objects.get(digest)
                        whole.add(digest)
                        self._recorder.advance()
            except Damaged:
                what = f"a copy of {path} does not match its hash, so nothing was written"
                raise codes.damaged(what, self._recorder.folder) from None

    def _carry(self, paths: dict[str, str]) -> tuple[dict[str, str], dict[str, OSError]]:
        """Before the folders that they are in go. Gives those that were moved, and the others."""
        failed: dict[str, OSError] = {}
        with self._recorder.tree() as tree:
            for now, to in paths.items():
                try:
                    make_parents(tree, to, 0o022)
                    move_path(tree, now, to)
                except OSError as error:
                    failed[now] = error
        return {now: to for now, to in paths.items() if now not in failed}, failed

    def _with_locked_parents(self, moves: dict[str, Change]) -> dict[str, Change]:
        """A read-only folder is opened for a moment, so the journal must know its mode too."""
        parents = {up: self._store.entry(up) for up in set(map(parent_of, moves)) - moves.keys()}
        locked = {p: Change(e, e) for p, e in parents.items() if e and e.mode & 0o700 != 0o700}
        return moves | locked

    def _apply(
        self,
        changes: dict[str, Change],
        work: Journal,
        now: Mapping[str, Seen | None] | None = None,
    ) -> Outcome:
        """`now` is how the paths are, if they are not as the store has them."""
        self._recorder.interrupted = True
        if now is None:
            now = {p: one and seen_in(one[1]) for p, one in self._store.lookups(changes).items()}
        moves, mtime = {}, time.time_ns()
        for path, (before, after) in sorted(changes.items()):
            if kind_of(after) != LEFT_OUT:
                new = after and journal.from_store(self._objects, after, mtime)
                if new and before and before.size > CHUNK:
                    new = new._replace(patch=journal.patch_for(self._objects, changes[path]))
                how: How = "purge" if kind_of(before) == LEFT_OUT else "replace"
                moves[path] = Move(now[path], new, how)
        with self._recorder.tree() as tree:
            writer = Writer(tree, work.temporary, CACHES.__contains__)
            return writer.apply(moves, deletions_first=True)

    def _conclude(
        self,
        changes: dict[str, Change],
        work: Journal,
        outcome: Outcome,
        folders: dict[str, str],
        carried: dict[str, str],
    ) -> tuple[int | None, dict[str, str]]:
        """Move the `folders` too. Gives the checkpoint, and why each path that failed did."""
        failed, store = outcome.failed, self._store
        entries = {path: change.after for path, change in changes.items()}
        with self._recorder.tree() as tree, transaction(store.db):
            made = self._recorder.record_written(work.cause, entries, outcome.done)
            for now, to in (folders | carried).items():
                try:
                    if now in folders:
                        move_path(tree, now, to)
                except OSError as error:
                    failed[now] = error
                    continue
                made = made or store.add(work.cause.kind, work.cause, counts({}))
                moved_folders.record(store, made, now, to)
            if work.undoes and not failed:
                self._mark(work.undoes, work)
            journal.end(store)
            self._recorder.watcher.dismiss(outcome.explains(tree))
        self._recorder.interrupted = False
        reasons = {path: str(failed[path].strerror) for path in list(failed)[: patch.MAX_PATHS]}
        return made, reasons

    def _mark(self, step: int, work: Journal) -> None:
        """Until all of it is done, the next undo must not go on to the step before."""
        if work.only and not work.left:
            self._store.mark_partly_undone(step, work.only)
        elif not work.left:
            self._store.mark_undone(step)
        elif not work.only:
            self._store.amend(step, left=work.left)

    def finish_interrupted(self) -> None:
        """Finish the writing that a crash stopped, sparing any edit since."""
        work, saved = journal.unfinished(self._store, self._recorder.folder, self._recorder.root)
        if work:
            with self._recorder.tree() as tree:
                work.clean_up(tree, saved)
        if work and saved:
            self._finish(work, saved)
        elif saved:
            self._recorder.notices.append(
                "an interrupted undo or restore was left half done; see `realm log`"
            )
        if work or saved:
            journal.end(self._store)
        self._recorder.interrupted = False

    def _finish(self, work: Journal, saved: dict[str, Change]) -> None:
        before = self._store.entries(saved)
        found = self._recorder.read(saved)
        now = {path: one and one[0] for path, one in found.items()}
        ours = {
            p: m
            for p, m in saved.items()
            if before[p] == m.before and self._is_on_its_way(now[p], m)
        }
        seen = {path: one and seen_in(one[1]) for path, one in found.items()}
        left = {p: Change(now[p], move.after) for p, move in ours.items() if now[p] != move.after}
        outcome = self._apply(left, work, seen)
        outcome.done |= {path: seen[path] for path in ours.keys() - left.keys()}
        failed = self._conclude(ours, work, outcome, {}, {})[1]
        but = f", but for {abbreviate(list(failed))}" if failed else ""
        self._recorder.notices.append(f"finished writing the changes of: {work.cause.command}{but}")

    def _is_on_its_way(self, now: Entry | None, move: Change) -> bool:
        """Whether a path is as the interrupted work, and nobody since, may have left it."""
        # A folder has to go before anything can take its place, and the other way round.
        if now in move or (FOLDER in map(kind_of, move) and kind_of(now) in (None, FOLDER)):
            return True
        planned = journal.differing_chunks(self._objects, move)
        so_far = journal.differing_chunks(self._objects, Change(move.before, now))
        return bool(planned and so_far and so_far.items() <= planned.items())
