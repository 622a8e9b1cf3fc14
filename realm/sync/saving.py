"""Puts a round's versions in the history: the user's, the held ones, and those that go out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from realm.history import writer
from realm.history.database import transaction
from realm.history.entries import (
    FILE,
    FOLDER,
    LEFT_OUT,
    SECRET,
    TOO_LARGE,
    UNREADABLE,
    Change,
    Entry,
    kind_of,
    seen_in,
)
from realm.history.objects import CHUNK, Writer, in_chunks
from realm.history.seal import chunks_of
from realm.history.store import Cause, Found
from realm.history.writer import NotNow
from realm.sync import held
from realm.sync.base import HELD
from realm.sync.round import A_MOMENT, MOUNTED, Crossing, Hold, Round
from realm.sync.side import Side
from realm.workspace.tree import ancestors

# So much of what is stored on its way out need not be unpacked again.
_KEPT_BYTES = 64 << 20
_UNSAVED = (Entry(LEFT_OUT, SECRET), Entry(LEFT_OUT, UNREADABLE))


def contents_of(current: Round, side: Side, path: str, crossing: Crossing) -> Iterator[bytes]:
    """In chunks, as the store takes them. `side` is the one that the crossing starts from."""
    assert crossing.seen
    if (data := crossing.contents) is not None:
        yield from in_chunks(data)
    elif crossing.scratch:
        with open(crossing.scratch, "rb") as file:
            yield from chunks_of(file.fileno(), crossing.seen.size, current.recorder.advance)
    else:
        pair = current.pairs[path]
        seen = pair.copy if side is current.copy else pair.folder
        assert seen
        yield from side.chunks(path, seen, growing=not pair.exact)


class Saving:
    def __init__(self, current: Round) -> None:
        self._round = current
        self._recorder = current.recorder
        self._store = current.recorder.store
        #: The contents of the small files that go out.
        self.kept: dict[str, bytes] = {}
        self._room = _KEPT_BYTES
        #: The paths that are newly held, by reason.
        self.held: dict[str, list[str]] = defaultdict(list)

    def _stored(self, objects: Writer, path: str, crossing: Crossing) -> Entry | None:
        if not (seen := crossing.seen) or seen.kind == FOLDER:
            return seen and Entry(FOLDER, seen.mode)
        chunks = contents_of(self._round, self._round.copy, path, crossing)
        if seen.size <= min(CHUNK, self._room):
            self.kept[path], self._room = b"".join(chunks), self._room - seen.size
            chunks = iter([self.kept[path]] if self.kept[path] else [])
        return Entry(seen.kind, seen.mode & 0o777 * (seen.kind == FILE), *objects.add_file(chunks))

    def hold(self, holds: list[Hold]) -> None:
        """Nothing replaces the sandbox's version unless it has been stored."""
        current, entries = self._round, []
        if not holds:
            return
        with Writer(self._store.db, self._recorder.folder) as objects:
            for one in holds:
                try:
                    if one.path not in current.waiting:
                        entries.append((one, self._stored(objects, one.path, one.version)))
                except (NotNow, PermissionError) as error:
                    current.wait(one.path, str(error.strerror), patience=A_MOMENT)
                self.kept.pop(one.path, None)
        command = current.moment.cause.command
        with transaction(self._store.db):
            for (path, _, reason, in_force), entry in entries:
                if held.add(self._store, path, entry, reason, command, in_force=in_force):
                    self.held[reason].append(path)

    def save_the_users(self, edits: Cause) -> tuple[int | None, dict[str, Found]]:
        """Their edits, and what is about to be replaced. Gives what `Recorder.keep` does."""
        current = self._round
        pairs = current.settled.items()
        changed = (p for p, pair in pairs if pair.folder_changed and not current.is_borrowed(p))
        edited = [p for p in changed if p[0] != "/" and p not in current.moment.reserved]
        if current.first:
            edited = []
        now = {path: current.pairs[path].folder for path in (*edited, *current.outward)}
        now = {path: seen for path, seen in now.items() if kind_of(seen) != MOUNTED}
        if not now:
            return None, {}
        replaced = {path for path, one in current.outward.items() if one.how == "replace"}
        new = {path for path in edited if not current.pairs[path].row.folder}
        return self._recorder.keep(now, edits, replaced, new)

    def save_outgoing(self, known: Mapping[str, Found]) -> dict[str, Change]:
        """`known` is what the store has for the folder. Gives the changes that it covers."""
        current, changes, unsaved = self._round, {}, []
        left_out = (
            (path, one[0]) for path, one in known.items() if one and one[0].kind == LEFT_OUT
        )
        barred = {path for path, entry in left_out if entry.mode != TOO_LARGE}
        with Writer(self._store.db, self._recorder.folder) as objects:
            for path, crossing in sorted(current.outward.items()):
                before, stamp = known.get(path) or (None, None)
                try:
                    if before in _UNSAVED and crossing.how != "touch":
                        reason = "Realm cannot save your version first"
                        unsaved.append(Hold(path, crossing, reason, True))
                    elif not barred or barred.isdisjoint(ancestors(path)):
                        self._require_saved(path, before, stamp)
                        changes[path] = Change(before, self._after(objects, path, crossing, before))
                        if kind_of(changes[path].after) == LEFT_OUT:
                            barred.add(path)
                except NotNow as error:
                    current.trouble(path, error)
                except PermissionError:
                    current.wait(path, "Realm cannot read it; give it back its read permission")
        for one in unsaved:
            del current.outward[one.path]
            current.pairs[one.path].role |= HELD
        self.hold(unsaved)
        return changes

    def _require_saved(self, path: str, saved: Entry | None, stamp: bytes | None) -> None:
        """The store must have the very version that the writer will expect to replace."""
        seen = self._round.pairs[path].folder
        if not (seen and saved) or saved.kind == LEFT_OUT or seen.stamp() == stamp:
            return
        if seen_in(stamp) != seen._replace(ctime_ns=0):
            raise writer.changed()

    def _after(
        self, objects: Writer, path: str, crossing: Crossing, before: Entry | None
    ) -> Entry | None:
        if not crossing.seen:
            return None
        any_size = kind_of(before) == FILE and crossing.how != "append"
        judged = self._recorder.judge(path, crossing.seen, any_size, own=True)
        if judged.kind == LEFT_OUT:
            return Entry(LEFT_OUT, judged.mode)
        if crossing.how == "touch" and before and before.kind == FILE:
            return before._replace(mode=judged.mode & 0o777)
        return self._stored(objects, path, crossing)
