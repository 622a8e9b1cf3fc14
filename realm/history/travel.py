"""Undo and restore: save the present, check the store, write a journal, and then write files."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from realm.history import codes, patch, restore, route
from realm.history.database import transaction
from realm.history.entries import FOLDER, Change, Entry, Written, kind_of
from realm.history.ledger import Cause
from realm.history.objects import Damaged, Reader, digest_of
from realm.history.recorder import Recorder
from realm.history.route import Route
from realm.kernel import atomic, errors
from realm.kernel.errors import RealmError
from realm.text import some
from realm.workspace.tree import Tree, parent_of
from realm.workspace.watcher import Hints

# While files are being written, the moves are kept as the changes of this checkpoint number.
_JOURNAL = -1
# So much of what is checked before the writing need not be unpacked again for it.
_KEPT_BYTES = 64 << 20


@dataclass(frozen=True)
class Intent:
    """What a later daemon needs, beside the journal, to finish the work."""

    cause: Cause
    #: The step that this undoes: all of it, or `only` these paths.
    undoes: int | None = None
    only: list[str] = field(default_factory=list)
    temporary: str = field(default_factory=restore.temporary_name)


class Travel:
    """`present` is the cause to record for whatever changed since the latest checkpoint."""

    def __init__(self, recorder: Recorder, present: Cause) -> None:
        self._recorder = recorder
        self._ledger = recorder.ledger
        self._present = present
        self._intent = recorder.folder / "restoring.json"
        self._objects = Reader(self._ledger.db, _KEPT_BYTES)
        self._written: dict[str, Written] = {}

    def undo(
        self,
        only: Sequence[str],
        dry_run: bool,
        expect: str | None,
        number: int | None = None,
        screen: Callable[[dict[str, Any], Iterable[str]], None] = lambda step, paths: None,
    ) -> dict[str, Any]:
        """`screen` may refuse the step, with the paths that would be written."""
        self._recorder.capture(self._present)
        step, way = self._last_step(only, number)
        way = self._settled(way, lambda: route.back_from(self._ledger, step, only))
        screen(step, way.moves)
        before = next(self._ledger.checkpoints("kind != 'gap' AND id < ?", step["id"]), None)
        fix = "undo other paths with `realm undo PATH…`"
        if before:
            fix += f", or give up the later edits with `realm restore {before['id']} PATH…`"
        route.require_clear(way, f"undo step {step['id']}", fix)
        rest = only and route.back_from(self._ledger, step, []).moves.keys() - way.moves.keys()
        intent = Intent(Cause("undo", f"undo {step['id']}"), step["id"], list(only) if rest else [])
        return self._go(way, intent, dry_run, expect) | {"step": step}

    def _last_step(self, only: Sequence[str], number: int | None) -> tuple[dict[str, Any], Route]:
        for step in self._ledger.steps():
            if number in (None, step["id"]):
                way = route.back_from(self._ledger, step, only)
                if way.moves or way.conflicts or way.not_covered:
                    return step, way
        what = f"no step changed {some(list(only))}" if only else "there is no step to undo"
        what = f"{number} is not a step with anything left to undo" if number else what
        raise RealmError(codes.NOTHING_TO_UNDO, what, "see `realm log`, and `realm restore`")

    def restore(
        self, name: int | str, only: Sequence[str], dry_run: bool, expect: str | None
    ) -> dict[str, Any]:
        target = self._ledger.find(name)
        # A preview has just scanned.
        self._recorder.capture(self._present, scan=not expect)

        def find() -> Route:
            return route.to_checkpoint(self._ledger, target["id"], only)

        way = self._settled(find(), find)
        route.require_clear(way, f"restore {target['id']}", "move it away, or restore other paths")
        intent = Intent(Cause("restore", f"restore {target['id']}"))
        return self._go(way, intent, dry_run, expect) | {"checkpoint": target}

    def _settled(self, way: Route, find: Callable[[], Route]) -> Route:
        """Read again every file that would be overwritten: the watcher and stat can both miss."""
        read: set[str] = set()
        while unread := way.moves.keys() - read:
            read |= unread
            if self._recorder.capture(self._present, reread=unread):
                way = find()
        return way

    def _go(self, way: Route, intent: Intent, dry_run: bool, expect: str | None) -> dict[str, Any]:
        fingerprint = digest_of(ascii((intent.cause, sorted(way.moves.items()))).encode()).hex()
        if expect and expect != fingerprint:
            reason = "the files or the history changed since the preview, and nothing was written"
            raise RealmError(errors.LOCK_CONFLICT, reason, "run it again")
        report: dict[str, Any] = patch.listing(way.moves) | {
            "not_covered": way.not_covered[: patch.MAX_PATHS],
            "fingerprint": fingerprint,
            "saved": self._ledger.latest(),
            "id": None,
            "failed": {},
        }
        if dry_run:
            return report
        self._verify(way.moves)
        moves = self._with_locked_parents(way.moves)
        atomic.write(self._intent, json.dumps(asdict(intent)).encode())
        self._journal(moves)
        failed = self._apply(moves, intent)
        full = next((one for one in failed.values() if one.errno in errors.OUT_OF_RESOURCES), None)
        if full:
            back = {path: Change(move.after, move.before) for path, move in moves.items()}
            self._apply(
                {p: m for p, m in back.items() if p not in failed or _is_dropped(m)}, intent
            )
        done = self._conclude(moves, intent, failed)
        if full:
            raise errors.from_os_error(full, "write the files, so this was rolled back")
        return report | done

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
        parents = {up: self._ledger.entry(up) for up in set(map(parent_of, moves)) - moves.keys()}
        locked = {p: Change(e, e) for p, e in parents.items() if e and e.mode & 0o700 != 0o700}
        return moves | locked

    def _journal(self, moves: dict[str, Change]) -> None:
        db = self._ledger.db
        # The present must be on the disk itself before anything overwrites it.
        db.execute("PRAGMA synchronous = FULL")
        try:
            with transaction(db):
                self._ledger.put_changes(_JOURNAL, moves)
        finally:
            db.execute("PRAGMA synchronous = NORMAL")

    def _apply(self, moves: dict[str, Change], intent: Intent) -> dict[str, OSError]:
        self._recorder.interrupted = True
        with Tree(self._recorder.workspace) as tree:
            return restore.apply(tree, self._objects, moves, intent.temporary, self._written)

    def _conclude(
        self, paths: Iterable[str], intent: Intent, failed: dict[str, OSError]
    ) -> dict[str, Any]:
        self._recorder.watcher.give(Hints(paths=set(paths)))
        made = self._recorder.capture(intent.cause, written=self._written)
        with transaction(self._ledger.db):
            if intent.undoes and not failed and intent.only:
                self._ledger.mark_partly_undone(intent.undoes, intent.only)
            elif intent.undoes and not failed:
                self._ledger.mark_undone(intent.undoes)
            self._ledger.put_changes(_JOURNAL, {})
        self._recorder.interrupted = False
        reasons = {path: str(failed[path].strerror) for path in list(failed)[: patch.MAX_PATHS]}
        return {"id": made, "failed": reasons}

    def finish_interrupted(self) -> None:
        """Finish an undo or restore that a crash stopped, sparing any edit since."""
        if journal := self._ledger.changes(_JOURNAL):
            fields = json.loads(self._intent.read_bytes())
            intent = Intent(**fields | {"cause": Cause(**fields["cause"])})
            with Tree(self._recorder.workspace) as tree:
                restore.remove_temporaries(tree, journal, intent.temporary)
            edits = self._recorder.capture(Cause(), scan=True, reread=journal)
            now = self._ledger.entries(journal)
            ours = {path for path, move in journal.items() if _is_on_its_way(now[path], move)}
            left = {p: Change(now[p], journal[p].after) for p in ours if now[p] != journal[p].after}
            left = self._with_locked_parents(left)
            if edits:
                self._ledger.withdraw(edits, ours)
            failed = self._conclude(ours, intent, self._apply(left, intent))["failed"]
            but = f", but for {some(list(failed))}" if failed else ""
            self._recorder.notices.append(f"finished an interrupted {intent.cause.command}{but}")
        self._recorder.interrupted = False


def _is_dropped(move: Change) -> bool:
    """Whether the old entry had to go before the new one could be tried."""
    return FOLDER in map(kind_of, move)


def _is_on_its_way(now: Entry | None, move: Change) -> bool:
    """Whether a path is as the interrupted work, and nobody since, may have left it."""
    return now in move or (_is_dropped(move) and kind_of(now) in (None, FOLDER))
