"""Evicts old checkpoints, and frees what only they held."""

import itertools
from collections.abc import Sequence
from contextlib import suppress

from realm.history.database import compact, transaction
from realm.history.entries import unpack
from realm.history.objects import Damaged, Reader
from realm.history.store import CheckpointStore
from realm.protocol.results import Checkpoint
from realm.settings.model import HistorySettings

DAY = 86400


def evictable(checkpoints: Sequence[Checkpoint], now: float, days: float) -> list[int]:
    """Oldest first, from newest first. Never the latest, a labelled one or the last 24 hours."""
    old = (one for one in checkpoints[1:] if now - one["at"] > max(days, 1) * DAY)
    return sorted(one["id"] for one in old if one["label"] is None)


def used_bytes(store: CheckpointStore) -> int:
    names = ("page_count", "freelist_count", "page_size")
    pages, free, size = (int(store.db.execute(f"PRAGMA {n}").fetchone()[0]) for n in names)
    return (pages - free) * size


def collect(store: CheckpointStore, settings: HistorySettings, now: float, *, always: bool) -> int:
    """Evict by age and then down to the budget, and give the number evicted."""
    checkpoints = list(store.checkpoints())
    expired = evictable(checkpoints, now, settings.keep_days)
    spare = sorted(set(evictable(checkpoints, now, 1)) - set(expired))
    evicted = len(expired)
    if expired or always:
        _evict(store, expired)
    while spare and used_bytes(store) > settings.max_store_mb << 20:
        share = max(1, len(spare) // 4)
        _evict(store, spare[:share])
        evicted, spare = evicted + share, spare[share:]
    if evicted or always:
        compact(store.db)
    return evicted


def _evict(store: CheckpointStore, ids: list[int]) -> None:
    db = store.db
    with transaction(db):
        db.executemany("UPDATE checkpoints SET kind = 'gap' WHERE id = ?", [(one,) for one in ids])
        rows = db.execute("SELECT id, kind = 'gap' FROM checkpoints ORDER BY id").fetchall()
        for position, (is_gap, run) in enumerate(itertools.groupby(rows, lambda row: row[1])):
            if is_gap:
                _merge(store, [one for one, _ in run], leading=position == 0)
        live = _live_digests(store)
        dead = [row for row in db.execute("SELECT digest FROM objects") if row[0] not in live]
        db.executemany("DELETE FROM objects WHERE digest = ?", dead)


def _merge(store: CheckpointStore, gaps: list[int], *, leading: bool) -> None:
    """An earlier checkpoint that is kept still needs what these changed, but only the net of it."""
    first, last = gaps[0], gaps[-1]
    net = {p: c for p, c in store.changes(first, last).items() if c.before != c.after}
    span = (first, last if leading else last - 1)
    store.db.execute("DELETE FROM changes WHERE checkpoint BETWEEN ? AND ?", span)
    store.db.execute("DELETE FROM checkpoints WHERE id BETWEEN ? AND ?", span)
    if not leading:
        store.put_changes(last, net)


def _live_digests(store: CheckpointStore) -> set[bytes]:
    query = (
        "SELECT entry FROM files UNION SELECT before FROM changes UNION SELECT after FROM changes "
        "UNION SELECT entry FROM held"
    )
    objects, live = Reader(store.db), set()
    for (data,) in store.db.execute(query).fetchall():
        if entry := unpack(data):
            live.add(entry.digest)
            with suppress(Damaged):
                live.update(objects.parts(entry))
    return live
