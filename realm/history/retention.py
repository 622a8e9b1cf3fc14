"""Evicts old checkpoints, and frees what only they held."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress

from realm.history import summary
from realm.history.database import compact, is_short_of_room, transaction
from realm.history.entries import Change, Entry, unpack
from realm.history.objects import Damaged, Reader
from realm.history.store import CheckpointStore
from realm.settings.model import HistorySettings

DAY = 86400
#: A collection leaves one part in so many of the budget free.
SLACK = 10
_ROW_BYTES = 150
_DELETED_AT_ONCE = 32
_PRESENT = "SELECT entry FROM files UNION SELECT entry FROM held"


def used_bytes(store: CheckpointStore) -> int:
    names = ("page_count", "freelist_count", "page_size")
    pages, free, size = (int(store.db.execute(f"PRAGMA {n}").fetchone()[0]) for n in names)
    return (pages - free) * size


def due(store: CheckpointStore, settings: HistorySettings, now: float) -> list[int]:
    """Those past their age, and the oldest that do not fit the budget.

    Never the latest, a labelled one, or the newest step.
    """
    checkpoints, newest = list(store.checkpoints()), next(store.steps(), None)
    spare = [one for one in checkpoints[1:] if one["label"] is None and one != newest]
    found = {one["id"] for one in spare if now - one["at"] > max(settings.keep_days, 1) * DAY}
    if used_bytes(store) > (budget := settings.max_store_mb << 20):
        kept = {one["id"] for one in checkpoints} - {one["id"] for one in spare}
        found.update(_beyond(store, budget, kept, [one["id"] for one in spare]))
    return sorted(found)


def _beyond(store: CheckpointStore, budget: int, kept: set[int], spare: list[int]) -> list[int]:
    """Of `spare`, newest first, those from the first that does not fit."""
    db, objects = store.db, Reader(store.db)
    sizes: dict[bytes, int] = dict(db.execute("SELECT digest, length(data) FROM objects"))
    (rows,) = db.execute("SELECT count(*) FROM changes").fetchone()
    tables = max(0, used_bytes(store) - sum(sizes.values()) - rows * _ROW_BYTES)

    def cost(entries: Iterable[Entry | None]) -> int:
        """Each object counts once."""
        return sum(sizes.pop(digest, 0) for digest in _digests(objects, entries))

    def cost_of(changes: dict[str, Change]) -> int:
        return cost(itertools.chain(*changes.values())) + len(changes) * _ROW_BYTES

    total = tables + cost(unpack(one) for (one,) in db.execute(_PRESENT))
    ends = sorted(kept)
    for earlier, later in zip([0, *ends], ends, strict=False):
        total += cost_of(store.changes(later))
        if earlier and earlier + 1 < later:
            between = store.changes(earlier + 1, later - 1).items()
            total += cost_of({path: one for path, one in between if one.before != one.after})
    # Some room is left, or every step would need a collection. If what must stay is itself over
    # the budget, to evict all else would not help.
    slack = budget // SLACK
    room = budget - slack - total if total <= budget else slack
    for position, checkpoint in enumerate(spare):
        if (room := room - cost_of(store.changes(checkpoint))) < 0:
            return spare[position:]
    return []


def collect(store: CheckpointStore, settings: HistorySettings, now: float, *, always: bool) -> int:
    """Evict what is due, and give their number. With `always`, also free what nothing refers to."""
    evicted = due(store, settings, now)
    if evicted or always or used_bytes(store) > settings.max_store_mb << 20:
        compact(store.db)
        _evict(store, evicted)
        compact(store.db)
    return len(evicted)


def _evict(store: CheckpointStore, ids: list[int]) -> None:
    db = store.db
    with transaction(db):
        summary.note_evicted(store, set(ids))
        db.executemany("UPDATE checkpoints SET kind = 'gap' WHERE id = ?", [(one,) for one in ids])
        rows = db.execute("SELECT id, kind = 'gap' FROM checkpoints ORDER BY id").fetchall()
        for position, (is_gap, run) in enumerate(itertools.groupby(rows, lambda row: row[1])):
            if is_gap:
                _merge(store, [one for one, _ in run], leading=position == 0)
    query = f"{_PRESENT} UNION SELECT before FROM changes UNION SELECT after FROM changes"
    live = set(_digests(Reader(db), (unpack(one) for (one,) in db.execute(query).fetchall())))
    rows = db.execute("SELECT digest, rowid FROM objects ORDER BY rowid").fetchall()
    dead = [(number,) for digest, number in rows if digest not in live]
    # A few at a time, since the disk may have little room for SQLite's log.
    for start in range(0, len(dead), _DELETED_AT_ONCE):
        with transaction(db):
            db.executemany(
                "DELETE FROM objects WHERE rowid = ?", dead[start : start + _DELETED_AT_ONCE]
            )
        if is_short_of_room(db):
            compact(db)


def _merge(store: CheckpointStore, gaps: list[int], *, leading: bool) -> None:
    """An earlier checkpoint that is kept still needs what these changed, but only the net of it."""
    first, last = gaps[0], gaps[-1]
    net = {p: c for p, c in store.changes(first, last).items() if c.before != c.after}
    span = (first, last if leading else last - 1)
    store.db.execute("DELETE FROM changes WHERE checkpoint BETWEEN ? AND ?", span)
    store.db.execute("DELETE FROM checkpoints WHERE id BETWEEN ? AND ?", span)
    if not leading:
        store.put_changes(last, net)


def _digests(objects: Reader, entries: Iterable[Entry | None]) -> Iterator[bytes]:
    for entry in filter(None, entries):
        yield entry.digest
        with suppress(Damaged):
            yield from objects.parts(entry)
