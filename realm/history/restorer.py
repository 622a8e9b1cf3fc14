"""Undo and restore: save the present, check the store, write a journal, and then write files."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from realm.history import codes, patch, restore, restore_plan
from realm.history.database import transaction
from realm.history.entries import FOLDER, Change, Entry, Written, kind_of
from realm.history.objects import Damaged, Reader, digest_of
from realm.history.recorder import Recorder
from realm.history.restore_plan import RestorePlan
from realm.history.store import Cause
from realm.kernel import atomic, errors, state_files
from realm.kernel.errors import RealmError
from realm.protocol.results import Checkpoint, Restored
from realm.text import abbreviate
from realm.workspace.tree import Tree, parent_of
from realm.workspace.watcher import Hints

JOURNAL_FILE = "restoring.json"
# While files are being written, the moves are kept as the changes of this checkpoint number.
_JOURNAL = -1
# So much of what is checked before the writing need not be unpacked again for it.
_KEPT_BYTES = 64 << 20


@dataclass(frozen=True)
class RestoreJournal:
    """What a later daemon needs, beside the journal, to finish the work."""

    cause: Cause
    #: The step that this undoes: all of it, or `only` these paths.
    undoes: int | None = None
    only: list[str] = field(default_factory=list)
    temporary: str = field(default_factory=restore.temporary_name)


def read_journal(folder: Path) -> RestoreJournal | None:
    fix = "delete it: an interrupted undo then stays half done, and `realm restore` can finish it"
    return state_files.load(folder / JOURNAL_FILE, TypeAdapter(RestoreJournal).validate_python, fix)


class Restorer:
    """`present` is the cause to record for whatever changed since the latest checkpoint."""

    def __init__(self, recorder: Recorder, present: Cause) -> None:
        self._recorder = recorder
        self._store = recorder.store
        self._present = present
        self._journal_file = recorder.folder / JOURNAL_FILE
        self._objects = Reader(self._store.db, _KEPT_BYTES)
        self._written: dict[str, Written] = {}

    def undo(
        self,
        only: Sequence[str],
        dry_run: bool,
        expect: str | None,
        number: int | None = None,
        screen: Callable[[Checkpoint, Iterable[str]], None] = lambda step, paths: None,
    ) -> Restored:
        """`screen` may refuse the step, with the paths that would be written."""
        self._recorder.capture(self._present)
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
        journal = RestoreJournal(
            Cause("undo", f"undo {step['id']}"), step["id"], list(only) if rest else []
        )
        return {**self._go(plan, journal, dry_run, expect), "step": step}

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
        self._recorder.capture(self._present, scan=not expect)

        def find() -> RestorePlan:
            return restore_plan.to_checkpoint(self._store, target["id"], only)

        plan = self._settled(find(), find)
        restore_plan.require_clear(
            plan, f"restore {target['id']}", "move it away, or restore other paths"
        )
        journal = RestoreJournal(Cause("restore", f"restore {target['id']}"))
        return {**self._go(plan, journal, dry_run, expect), "checkpoint": target}

    def _settled(self, plan: RestorePlan, find: Callable[[], RestorePlan]) -> RestorePlan:
        """Read again every file that would be overwritten: the watcher and stat can both miss."""
        read: set[str] = set()
        while unread := plan.moves.keys() - read:
            read |= unread
            if self._recorder.capture(self._present, reread=unread):
                plan = find()
        return plan

    def _go(
        self, plan: RestorePlan, journal: RestoreJournal, dry_run: bool, expect: str | None
    ) -> Restored:
        fingerprint = digest_of(ascii((journal.cause, sorted(plan.moves.items()))).encode()).hex()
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
        atomic.write(self._journal_file, json.dumps(asdict(journal)).encode())
        self._save_moves(moves)
        failed = self._apply(moves, journal)
        full = next((one for one in failed.values() if one.errno in errors.OUT_OF_RESOURCES), None)
        if full:
            back = {path: Change(move.after, move.before) for path, move in moves.items()}
            self._apply(
                {p: m for p, m in back.items() if p not in failed or _is_dropped(m)}, journal
            )
        report["id"], report["failed"] = self._conclude(moves, journal, failed)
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

    def _save_moves(self, moves: dict[str, Change]) -> None:
        db = self._store.db
        # The present must be on the disk itself before anything overwrites it.
        db.execute("PRAGMA synchronous = FULL")
        try:
            with transaction(db):
                self._store.put_changes(_JOURNAL, moves)
        finally:
            db.execute("PRAGMA synchronous = NORMAL")

    def _apply(self, moves: dict[str, Change], journal: RestoreJournal) -> dict[str, OSError]:
        self._recorder.interrupted = True
        with Tree(self._recorder.workspace) as tree:
            return restore.apply(tree, self._objects, moves, journal.temporary, self._written)

    def _conclude(
        self, paths: Iterable[str], journal: RestoreJournal, failed: dict[str, OSError]
    ) -> tuple[int | None, dict[str, str]]:
        """Gives the checkpoint that this made, and why each path that failed did."""
        self._recorder.watcher.give(Hints(paths=set(paths)))
        made = self._recorder.capture(journal.cause, written=self._written)
        with transaction(self._store.db):
            if journal.undoes and not failed and journal.only:
                self._store.mark_partly_undone(journal.undoes, journal.only)
            elif journal.undoes and not failed:
                self._store.mark_undone(journal.undoes)
            self._store.put_changes(_JOURNAL, {})
        self._recorder.interrupted = False
        reasons = {path: str(failed[path].strerror) for path in list(failed)[: patch.MAX_PATHS]}
        return made, reasons

    def finish_interrupted(self) -> None:
        """Finish an undo or restore that a crash stopped, sparing any edit since."""
        if saved := self._store.changes(_JOURNAL):
            if not (journal := read_journal(self._recorder.folder)):
                self._give_up()
                return
            with Tree(self._recorder.workspace) as tree:
                restore.remove_temporaries(tree, saved, journal.temporary)
            edits = self._recorder.capture(Cause(), scan=True, reread=saved)
            now = self._store.entries(saved)
            ours = {path for path, move in saved.items() if _is_on_its_way(now[path], move)}
            left = {p: Change(now[p], saved[p].after) for p in ours if now[p] != saved[p].after}
            left = self._with_locked_parents(left)
            if edits:
                self._store.withdraw(edits, ours)
            failed = self._conclude(ours, journal, self._apply(left, journal))[1]
            but = f", but for {abbreviate(list(failed))}" if failed else ""
            self._recorder.notices.append(f"finished an interrupted {journal.cause.command}{but}")
        self._recorder.interrupted = False

    def _give_up(self) -> None:
        self._recorder.capture(Cause(), scan=True)
        self._store.put_changes(_JOURNAL, {})
        self._recorder.interrupted = False
        self._recorder.notices.append(
            "an interrupted undo or restore was not finished; see `realm log`, and `realm restore`"
        )


def _is_dropped(move: Change) -> bool:
    """Whether the old entry had to go before the new one could be tried."""
    return FOLDER in map(kind_of, move)


def _is_on_its_way(now: Entry | None, move: Change) -> bool:
    """Whether a path is as the interrupted work, and nobody since, may have left it."""
    return now in move or (_is_dropped(move) and kind_of(now) in (None, FOLDER))
