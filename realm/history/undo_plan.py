"""Works out how to take one step back, and keep what has changed since."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import islice

from realm.git import index as git_index
from realm.git.parts import Part, part_of
from realm.history import codes, lines, moved_folders, obstacles, packed_refs, restore_plan
from realm.history.entries import FILE, FOLDER, Change, Entry, is_gits
from realm.history.objects import CHUNK, Damaged, Reader, stored
from realm.history.recorder import Recorder
from realm.history.restore_plan import RestorePlan, is_chosen
from realm.history.store import CheckpointStore
from realm.kernel.errors import RealmError
from realm.protocol.results import Checkpoint
from realm.text import abbreviate
from realm.workspace.tree import ancestors

_EXPLAINED = 50


class UndoPlanner:
    """`is_open_inside` tells whether a job has a file open for writing."""

    def __init__(self, recorder: Recorder, is_open_inside: Callable[[str], bool]) -> None:
        self._recorder = recorder
        self._store = recorder.store
        self._objects = Reader(self._store.db)
        self._is_open_inside = is_open_inside

    def plan(self, step: Checkpoint, only: Sequence[str]) -> RestorePlan:
        store, done, left = self._store, step.get("undone_paths"), step.get("left")
        folders = {} if only or done or left else moved_folders.find(store, step)
        changes = store.changes(step["id"], but=[*folders, *folders.values()])
        if done or left:
            above = {up for path in left or () for up in ancestors(path)}
            changes = {
                path: change
                for path, change in changes.items()
                if not (done and is_chosen(path, done))
                and (not left or path in above or is_chosen(path, left))
            }
        wanted = {path: change.before for path, change in changes.items()}
        renames = [] if done else step.get("renames", [])[::-1]
        plan = restore_plan.toward(store, wanted, only, renames, step["id"])
        plan.folders = folders
        plan.carried = {
            p: to for p, to in plan.carried.items() if not folders.keys() & ancestors(p)
        }
        packed_refs.plan_by_value(self._recorder, plan, step["id"], changes, only)
        touched = (path for path in step.get("dependencies", ()) if is_chosen(path, only))
        plan.not_covered = sorted({*plan.not_covered, *touched})
        for path, (now, _) in list(plan.moves.items()):
            if path in plan.by_value:
                continue
            if path in changes and now != changes[path].after:
                with suppress(Damaged):
                    if self._keep_later_change(plan, step, path, changes[path]):
                        continue
                plan.conflicts.append(path)
            elif path in changes and self._is_open_inside(path) and self._appends(changes[path]):
                self._leave_growing(plan, path)
        plan.conflicts += self._changed_databases(step, plan.moves)
        return plan

    def _changed_databases(self, step: Checkpoint, paths: Collection[str]) -> list[str]:
        """A database's log may have been played into it since, or a new one begun."""
        store, named = self._store, [path for path in paths if path.endswith(obstacles.LOGS)]
        others = (one for path in named for one in obstacles.database_files(path))
        return [
            p for p in others if p not in paths and store.entry_at(p, step["id"]) != store.entry(p)
        ]

    def conflict(self, step: Checkpoint, paths: list[str]) -> RealmError:
        by: dict[int, list[str]] = defaultdict(list)
        for path in sorted(set(paths), key=lambda path: (is_gits(path), path))[:_EXPLAINED]:
            by[self._in_the_way(step, path)].append(path)
        return _conflict(self._store, step, by)

    def _in_the_way(self, step: Checkpoint, path: str) -> int:
        """The latest checkpoint before which this path could still have been undone."""
        store, number = self._store, 0
        before, after = (store.entry_at(path, step["id"] + offset) for offset in (-1, 0))
        for later in islice(store.that_changed([path], step["id"]), _EXPLAINED):
            was = store.entry_at(path, (number := later["id"]) - 1)
            with suppress(Damaged):
                if was == after or (not is_gits(path) and self._merged(before, after, was)):
                    break
        return number

    def _keep_later_change(
        self, plan: RestorePlan, step: Checkpoint, path: str, change: Change
    ) -> bool:
        """False if the two cannot be told apart."""
        (before, after), now = change, plan.moves[path].before
        if is_gits(path):
            return self._keep_in_git(plan, path, after, now)
        if now and after and now.kind == after.kind == FOLDER and not before:
            return True
        if self._appends(change) and self._appends(Change(after, now)):
            later = self._store.that_changed([path], step["id"])
            is_a_jobs = self._is_open_inside(path) or any(one.get("job") for one in later)
            if is_a_jobs and not step.get("job"):
                self._leave_growing(plan, path)
                return True
        if not (merged := self._merged(before, after, now)):
            return False
        plan.moves[path] = Change(now, merged)
        if merged == now:
            del plan.moves[path]
        else:
            plan.merged.append(path)
        return True

    def _keep_in_git(
        self, plan: RestorePlan, path: str, after: Entry | None, now: Entry | None
    ) -> bool:
        if git_index.is_index(path) and now and after and now.kind == after.kind == FILE:
            return git_index.same_staging(self._objects.read(now), self._objects.read(after))
        name = f"/{path}".rpartition("/.git/")[2]
        if name.startswith("worktrees/"):
            name = name.split("/", 2)[-1]
        if is_minor := part_of(name) is Part.MINOR:
            del plan.moves[path]
        return is_minor

    def _appends(self, change: Change) -> bool:
        before, after = change
        if not (
            before and after and before.kind == after.kind == FILE and before.size < after.size
        ):
            return False
        whole, rest = divmod(before.size, CHUNK)
        old, new = self._objects.parts(before), self._objects.parts(after)
        if old[:whole] != new[:whole]:
            return False
        return not rest or self._objects.get(new[whole]).startswith(self._objects.get(old[whole]))

    def _leave_growing(self, plan: RestorePlan, path: str) -> None:
        del plan.moves[path]
        plan.growing.append(path)

    def _merged(self, before: Entry | None, after: Entry | None, now: Entry | None) -> Entry | None:
        if not (before and after and now and before.kind == after.kind == now.kind == FILE):
            return None
        mode = before.mode if now.mode == after.mode else now.mode
        if now.digest == after.digest:
            return before._replace(mode=mode)
        if before.digest in (after.digest, now.digest):
            return now._replace(mode=mode)
        if max(before.size, after.size, now.size) > lines.MAX_BYTES:
            return None
        if (data := lines.merge(*map(self._objects.read, (after, now, before)))) is None:
            return None
        return stored(self._store.db, self._recorder.folder, data, mode)


def is_passed(store: CheckpointStore, step: Checkpoint) -> bool:
    """Whether the user has gone on to an earlier step, and so knows what is left of this one."""
    undos = store.checkpoints("kind = 'undo' AND id > ?", step["id"])
    return any(one.get("undoes", step["id"]) < step["id"] for one in undos)


def _conflict(store: CheckpointStore, step: Checkpoint, by: dict[int, list[str]]) -> RealmError:
    """`by` has the paths by the checkpoint that is in their way, or by 0."""
    causes = [store.find(number) if number else None for number in by]
    parts = [_since(names, cause) for names, cause in zip(by.values(), causes, strict=True)]
    fixes = [f"undo other paths with `realm undo --step {step['id']} PATH…`"]
    if steps := [one["id"] for one in causes if one and one["kind"] in ("command", "restore")]:
        fixes.insert(0, f"undo step {max(steps)} first")
    if any(is_gits(path) for paths in by.values() for path in paths):
        fixes.append("take a commit back with `git revert`")
    elif before := next(store.checkpoints("kind != 'gap' AND id < ?", step["id"]), None):
        fixes.append(f"give up the later changes with `realm restore {before['id']} PATH…`")
    reason = f"cannot undo step {step['id']}: changed since: {'; '.join(parts[:3])}"
    return RealmError(codes.UNDO_CONFLICT, reason, ", or ".join(fixes))


def _since(paths: list[str], cause: Checkpoint | None) -> str:
    names = abbreviate(list(dict.fromkeys("git's state" if is_gits(p) else p for p in paths)))
    if not cause:
        return names
    if not cause["command"]:
        return f"{names}, by your edits (checkpoint {cause['id']})"
    return f"{names}, by step {cause['id']} ({cause['command'][:80]})"
