"""A renamed folder crosses as a rename, so that programs which are working in it go on doing so.

If its new names would be judged otherwise than its old ones, its files cross one by one instead.
"""

from dataclasses import replace

from realm.history import writer
from realm.history.entries import FILE, FOLDER, Seen, is_gits, kind_of, seen_in
from realm.history.store import Cause, Found
from realm.policy.dependencies import NAMES
from realm.sync.base import LANDMARK, MOUNT, NO_ROW, SECRET, STALE, Row
from realm.sync.git_folders import GitFolders
from realm.sync.host_run import HostRun
from realm.sync.mounts import Mounts
from realm.sync.round import Pair, Round
from realm.sync.secrets import Secrets
from realm.sync.side import Side
from realm.workspace.tree import ancestors, is_too_deep, parent_of

_MOVABLE_ROLES = SECRET | MOUNT | LANDMARK
_MAX_FOLDERS = 100


class Renames:
    """It acts at once. The round that follows finds whatever else has changed in the folder."""

    def __init__(
        self, current: Round, folders: GitFolders, host: HostRun, secrets: Secrets, mounts: Mounts
    ) -> None:
        self._round = current
        self._git_folders = folders
        self._host_run = host
        self._secrets = secrets
        self._mounts = mounts

    def carry_out(self) -> None:
        current = self._round
        gone = [pair for pair in current.open.values() if _is_gone_on_one_side(pair)]
        paths = {pair.path for pair in gone}
        tops = [
            pair for pair in gone if parent_of(pair.path) not in paths and not is_gits(pair.path)
        ]
        for side in (current.copy, current.folder) if tops else ():
            pairs = current.open.values()
            added = {seen: pair.path for pair in pairs if (seen := _added_file(pair, side))}
            for old in (pair.path for pair in tops[:_MAX_FOLDERS] if not _on(pair, side)):
                rows = current.base.rows([old, *current.base.stamps_beneath(side.name, old)])
                new = self._new_name(side, old, rows, added)
                if new and self._may_rename(side, old, new, rows):
                    self._rename(side, old, new, rows)

    def _new_name(
        self, side: Side, old: str, rows: dict[str, Row], added: dict[Seen, str]
    ) -> str | None:
        """A file keeps its inode and its ctime only if it is the folder around it that moves."""
        for path, row in rows.items():
            seen, rest = seen_in(getattr(row, side.name)), path[len(old) :]
            if seen and (now := added.get(seen)) and now.endswith(rest):
                return now.removesuffix(rest)
        return None

    def _may_rename(self, side: Side, old: str, new: str, rows: dict[str, Row]) -> bool:
        current, rules, out = self._round, self._round.rules, side is self._round.copy
        pair = current.open.get(new)
        if not pair or pair.row != NO_ROW or (pair.folder and pair.copy) or old not in current.open:
            return False
        if any(f"{path}/".startswith((f"{old}/", f"{new}/")) for path in self._mounts.pinned):
            return False
        # A file that the user saves at this very moment would lose the name that hides it.
        anchored = [one for one in rules.hide if "/" in one] or rules.outer_hide
        if (out and anchored) or rules.is_secret(f"{old}/ ") != rules.is_secret(f"{new}/ "):
            return False
        if any(self._is_special(one, FOLDER) for one in (old, new, *ancestors(new))):
            return False
        arrived = 0
        for path, row in rows.items():
            target = new + path[len(old) :]
            there = (pair := current.open.get(target)) and _on(pair, side)
            is_edited = out and path in current.pairs and current.pairs[path].folder_changed
            if is_edited or row.role & ~_MOVABLE_ROLES or (row.role & ~LANDMARK and not there):
                return False
            if not self._is_judged_alike(path, target, row):
                return False
            arrived += bool(there)
        return 2 * arrived > len(rows)

    def _is_special(self, path: str, kind: bytes | None) -> bool:
        folded = path.casefold()
        if is_gits(folded) or self._host_run.objection(path, kind):
            return True
        if kind != FOLDER:
            return folded.endswith("/head")
        is_mountable = path.rpartition("/")[2] in NAMES
        return is_mountable or is_too_deep(path) or self._git_folders.of(path) is not None

    def _is_judged_alike(self, old: str, new: str, row: Row) -> bool:
        rules, kind = self._round.rules, (row.folder or row.copy or b"")[:1]
        if self._is_special(old, kind) or self._is_special(new, kind):
            return False
        if rules.is_exposed(old, kind == FOLDER) != rules.is_exposed(new, kind == FOLDER):
            return False
        if row.role & MOUNT:
            return not self._host_run.is_above_one(new)
        is_secret = rules.is_secret(new)
        return is_secret == rules.is_secret(old) and (is_secret or not row.role & SECRET)

    def _rename(self, side: Side, old: str, new: str, rows: dict[str, Row]) -> None:
        current, out = self._round, side is self._round.copy
        target = current.folder if out else current.copy
        inside = [path for path in current.open if f"{path}/".startswith((f"{old}/", f"{new}/"))]
        if "/" in new and kind_of(target.look(parent_of(new))) != FOLDER:
            # That folder crosses first.
            for path in inside:
                current.wait(path)
            current.again.update((old, new))
            return
        has_history = current.recorder.coverage.settings.enabled
        if has_history and out:
            files = (path for path, row in rows.items() if row.folder and not row.role & MOUNT)
            current.recorder.keep({path: seen_in(rows[path].folder) for path in files}, Cause())
        try:
            writer.move_path(target.tree, old, new)
        except OSError:
            return
        moved = {new + path[len(old) :]: row for path, row in rows.items()}
        for path, row in rows.items():
            if row.role & SECRET:
                self._secrets.forget(path)
                moved[new + path[len(old) :]] = row._replace(folder=STALE)
            if mounted := self._mounts.current.pop(path, None):
                self._mounts.current[new + path[len(old) :]] = mounted
        current.base.put(dict.fromkeys(rows, NO_ROW) | moved)
        for path in inside:
            del current.pairs[path], current.open[path]
        current.again.update((old, new))
        current.has_renamed = True
        if has_history:
            self._record(old, new, out)

    def _record(self, old: str, new: str, out: bool) -> None:
        """The user's own too, or a job's next write would come between its two halves."""
        current, recorder = self._round, self._round.recorder
        stored = recorder.store.lookups([old, *recorder.store.stamps_beneath(old)])
        if not stored[old] or recorder.store.entry(new):
            return
        if parent := parent_of(new):
            recorder.keep({parent: current.folder.look(parent)}, Cause())
        found: dict[str, Found] = dict.fromkeys(stored)
        found |= {new + path[len(old) :]: one for path, one in stored.items()}
        cause = replace(current.moment.cause, extends=current.step) if out else Cause()
        made, _ = recorder.store.record(replace(cause, renames=((old, new),)), found)
        current.step = made if out else current.step


def _on(pair: Pair, side: Side) -> Seen | None:
    return pair.folder if side.name == "folder" else pair.copy


def _is_gone_on_one_side(pair: Pair) -> bool:
    kinds = {kind_of(pair.folder), kind_of(pair.copy)}
    return kinds == {FOLDER, None} and bool(pair.row.folder and pair.row.copy)


def _added_file(pair: Pair, side: Side) -> Seen | None:
    seen = _on(pair, side)
    return seen if seen and seen.kind == FILE and pair.row == NO_ROW else None
