"""Takes a step's changes to refs back by their values, once git has packed their files away."""

from collections.abc import Mapping, Sequence

from realm.git import refs
from realm.history.entries import FOLDER, Change, Entry
from realm.history.git_files import AFTER, PACKED, GitFiles, by_git_folder
from realm.history.objects import stored
from realm.history.recorder import Recorder
from realm.history.restore_plan import RestorePlan, is_chosen
from realm.workspace.tree import ancestors


def plan_by_value(
    recorder: Recorder,
    plan: RestorePlan,
    step: int,
    changes: Mapping[str, Change],
    only: Sequence[str],
) -> None:
    store = recorder.store
    for top, names in by_git_folder(path for path in changes if is_chosen(path, only)).items():
        then, now = (
            GitFiles(recorder, changes, step, top),
            GitFiles(recorder, {}, store.latest(), top),
        )
        values = then.changed_refs(names)
        loose = (f"{top}/{name}" for name, (_, new) in values.items() if new and name in names)
        is_repacked = store.entry_at(f"{top}/{PACKED}", step) != store.entry(f"{top}/{PACKED}")
        if is_repacked or not all(map(store.entry, loose)):
            for path in [
                p for p in plan.moves if p.startswith((f"{top}/refs/", f"{top}/{PACKED}"))
            ]:
                del plan.moves[path]
            plan.conflicts = [path for path in plan.conflicts if not path.startswith(f"{top}/refs")]
            _Refs(recorder, plan, top, now).take_back(values)


class _Refs:
    def __init__(self, recorder: Recorder, plan: RestorePlan, top: str, now: GitFiles) -> None:
        self._recorder, self._plan, self._top, self._now = recorder, plan, top, now

    def take_back(self, values: Mapping[str, tuple[bytes | None, bytes | None]]) -> None:
        deleted = set()
        for name, (old, new) in values.items():
            now = self._now.value(name, AFTER)
            # The history lacks a shared folder's packed refs, so it cannot tell what they were.
            if now not in (old, new) or (self._now.is_shared and not old):
                self._plan.conflicts.append(f"{self._top}/{name}")
            elif now != old:
                self._write(name, old and old + b"\n")
                deleted |= set() if old else {name}
        packed = self._now.file(PACKED, AFTER) or b""
        if (rest := refs.without(packed, deleted)) != packed:
            self._write(PACKED, rest)

    def _write(self, name: str, data: bytes | None) -> None:
        store, path = self._recorder.store, f"{self._top}/{name}"
        wanted = {
            path: None if data is None else stored(store.db, self._recorder.folder, data, 0o644)
        }
        if data is not None:
            with self._recorder.tree() as tree:
                lacking = [up for up in ancestors(path) if not tree.lstat(up)]
            wanted |= dict.fromkeys(lacking, Entry(FOLDER, 0o755))
        for one, entry in wanted.items():
            if (now := store.entry(one)) != entry:
                self._plan.moves[one] = Change(now, entry)
                self._plan.by_value.add(one)
