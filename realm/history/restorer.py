"""Undo and restore: save the present, check the store, write a journal, and then write files."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from realm.history import codes, journal, patch, restore_plan
from realm.history.database import transaction
from realm.history.entries import FOLDER, LEFT_OUT, Change, Entry, Seen, kind_of, seen_in
from realm.history.journal import Journal
from realm.history.objects import Damaged, Reader, digest_of
from realm.history.recorder import Recorder
from realm.history.restore_plan import RestorePlan
from realm.history.store import Cause
from realm.history.writer import Move, Outcome, Writer
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.dependencies import CACHES
from realm.protocol.results import Checkpoint, Restored
from realm.text import abbreviate
from realm.workspace.tree import parent_of

# So much of what is checked before the writing need not be unpacked again for it.
_KEPT_BYTES = 64 << 20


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
        screen: Callable[[Checkpoint, Iterable[str]], None] = lambda step, paths: None,
    ) -> Restored:
        """`screen` may refuse the step, with the paths that would be written."""
        self._recorder.capture(Cause())
        step, plan = self._last_step(only, number)
        plan = self._settled(plan, lambda: restore_plan.back_from(self._store, step, only))
        screen(step, plan.moves)
        before = next(self._store.checkpoints("kind != 'gap' AND id < ?", step["id"]), None)
        fix = "undo other paths with `realm undo PATH…`"
        if before:
            fix += f", or give up the later edits with `realm restore {before['id']} PATH…`"
        restore_plan.require_clear(plan, f"undo step {step['id']}", fix)
        rest = (
            only and restore_plan.back_from(self._store, step, []).moves.keys() - plan.moves.keys()
        )
        work = Journal(Cause("undo", f"undo {step['id']}"), step["id"], list(only) if rest else [])
        return {**self.write(plan, work, dry_run, expect), "step": step}

    def _last_step(self, only: Sequence[str], number: int | None) -> tuple[Checkpoint, RestorePlan]:
        for step in self._store.steps():
            if number in (None, step["id"]):
                plan = restore_plan.back_from(self._store, step, only)
                if plan.moves or plan.conflicts or plan.not_covered:
                    return step, plan
        what = f"no step changed {abbreviate(list(only))}" if only else "there is no step to undo"
        what = f"{number} is not a step with anything left to undo" if number else what
        raise RealmError(codes.NOTHING_TO_UNDO, what, "see `realm log`, and `realm restore`")

    def restore(
        self, name: int | str, only: Sequence[str], dry_run: bool, expect: str | None
    ) -> Restored:
        target = self._store.find(name)
        # A preview has just scanned.
        self._recorder.capture(Cause(), scan=not expect)

        def find() -> RestorePlan:
            return restore_plan.to_checkpoint(self._store, target["id"], only)

        plan = self._settled(find(), find)
        restore_plan.require_clear(
            plan, f"restore {target['id']}", "move it away, or restore other paths"
        )
        work = Journal(Cause("restore", f"restore {target['id']}"))
        return {**self.write(plan, work, dry_run, expect), "checkpoint": target}

    def _settled(self, plan: RestorePlan, find: Callable[[], RestorePlan]) -> RestorePlan:
        """Read again every file that would be overwritten: the watcher and stat can both miss."""
        read: set[str] = set()
        while unread := plan.moves.keys() - read:
            read |= unread
            if self._recorder.capture(Cause(), reread=unread):
                plan = find()
        return plan

    def write(
        self, plan: RestorePlan, work: Journal, dry_run: bool, expect: str | None
    ) -> Restored:
        """Carry out a plan, whose moves start from what the store has for each path."""
        fingerprint = digest_of(ascii((work.cause, sorted(plan.moves.items()))).encode()).hex()
        if expect and expect != fingerprint:
            reason = "the files or the history changed since the preview, and nothing was written"
            raise RealmError(errors.LOCK_CONFLICT, reason, "run it again")
        listed = patch.listing(plan.moves)
        report: Restored = {
            "paths": listed["paths"],
            "more": listed["more"],
            "counts": listed["counts"],
            "not_covered": plan.not_covered[: patch.MAX_PATHS],
            "fingerprint": fingerprint,
            "saved": self._store.latest(),
            "id": None,
            "failed": {},
        }
        if dry_run:
            return report
        self._verify(plan.moves)
        moves = self._with_locked_parents(plan.moves)
        work.begin(self._store, moves, self._recorder.root, durable=True)
        outcome = self._apply(moves, work)
        if full := outcome.out_of_room:
            back = {path: Change(moves[path].after, moves[path].before) for path in outcome.done}
            outcome.done |= self._apply(back, work, outcome.done).done
            moves = back
        report["id"], report["failed"] = self._conclude(moves, work, outcome)
        if full:
            raise errors.from_os_error(full, "write the files, so this was rolled back")
        return report

    def _verify(self, moves: dict[str, Change]) -> None:
        """Both ends: what will be written, and the copy of what that replaces."""
        objects, whole = self._objects, set[bytes]()
        for path, move in moves.items():
            try:
                for digest in (part for entry in move if entry for part in objects.parts(entry)):
                    if digest not in whole:
                        objects.get(digest)
                        whole.add(digest)
                        self._recorder.advance()
            except Damaged:
                what = f"a copy of {path} does not match its hash, so nothing was written"
                raise codes.damaged(what, self._recorder.folder) from None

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
                moves[path] = Move(
                    now[path], new, "purge" if kind_of(before) == LEFT_OUT else "replace"
                )
        with self._recorder.tree() as tree:
            writer = Writer(tree, work.temporary, CACHES.__contains__)
            return writer.apply(moves, deletions_first=True)

    def _conclude(
        self, changes: dict[str, Change], work: Journal, outcome: Outcome
    ) -> tuple[int | None, dict[str, str]]:
        """Gives the checkpoint that this made, and why each path that failed did."""
        failed = outcome.failed
        entries = {path: change.after for path, change in changes.items()}
        with transaction(self._store.db):
            made = self._recorder.record_written(work.cause, entries, outcome.done)
            if work.undoes and not failed and work.only:
                self._store.mark_partly_undone(work.undoes, work.only)
            elif work.undoes and not failed:
                self._store.mark_undone(work.undoes)
            journal.end(self._store)
        with self._recorder.tree() as tree:
            self._recorder.watcher.dismiss(outcome.explains(tree))
        self._recorder.interrupted = False
        reasons = {path: str(failed[path].strerror) for path in list(failed)[: patch.MAX_PATHS]}
        return made, reasons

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
            p: m for p, m in saved.items() if before[p] == m.before and _is_on_its_way(now[p], m)
        }
        seen = {path: one and seen_in(one[1]) for path, one in found.items()}
        left = {p: Change(now[p], move.after) for p, move in ours.items() if now[p] != move.after}
        outcome = self._apply(left, work, seen)
        outcome.done |= {path: seen[path] for path in ours.keys() - left.keys()}
        failed = self._conclude(ours, work, outcome)[1]
        but = f", but for {abbreviate(list(failed))}" if failed else ""
        self._recorder.notices.append(f"finished writing the changes of: {work.cause.command}{but}")


def _is_dropped(move: Change) -> bool:
    """Whether the old entry had to go before the new one could be tried."""
    return FOLDER in map(kind_of, move)


def _is_on_its_way(now: Entry | None, move: Change) -> bool:
    """Whether a path is as the interrupted work, and nobody since, may have left it."""
    return now in move or (_is_dropped(move) and kind_of(now) in (None, FOLDER))
