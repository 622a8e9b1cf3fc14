"""Dependency folders and shared paths, which are mounted from the folder and not copied."""

import itertools
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from realm.history.entries import FOLDER, Seen, is_gits, kind_of
from realm.policy.dependencies import looks_like_dependencies
from realm.policy.rules import Rules
from realm.sync import adoption, linked_files
from realm.sync.base import MOUNT, Base
from realm.sync.host_run import READ_ONLY, HostRun
from realm.sync.round import MOUNTED, Pair, Round
from realm.sync.secrets import Secrets
from realm.sync.sharing import require_shareable
from realm.sync.side import Side
from realm.workspace.identity import birth_of
from realm.workspace.tree import Tree, ancestors, parent_of
from realm.workspace.watcher import Listener

_serial = itertools.count()


class Mounted(NamedTuple):
    writable: bool
    #: It changes whenever the mount has to be made again.
    serial: int


class Mounts:
    """Knows which paths are mounted, while the copy is open. It is the `Layout` of each scan."""

    def __init__(self, base: Base, secrets: Secrets, listener: Listener) -> None:
        self._base = base
        self._secrets = secrets
        self._listener = listener
        self.pinned: Collection[str] = ()
        self.own_code: Collection[str] = ()
        self.current: dict[str, Mounted] = {}
        #: Folders that look like dependencies, and have to be copied all the same.
        self.ordinary: set[str] = set()
        #: What the host has installed since its hard links were last looked for.
        self.installed: set[str] = set()
        #: Mounts that a command has renamed. Each is judged by its new name once nothing runs.
        self.renamed: set[str] = set()
        #: Shared folders that a command has removed, and may make again.
        self.removed: set[str] = set()
        #: Mount points that the last round did not find.
        self.missed: set[str] = set()

    def use(self, rules: Rules) -> None:
        self.own_code = set(map(rules.relative, rules.own_code))
        pinned = {rules.relative(path) for path in (*rules.shared, *rules.own_code)}
        # Each of these is judged afresh.
        for path in pinned.symmetric_difference(self.pinned):
            self.current.pop(path, None)
        self.pinned = pinned

    def is_skipped(self, side: Side, folder: str) -> bool:
        """The user's objects are shown to the sandbox as they are."""
        borrowed = self._base.notes.get("borrowed")
        is_objects = borrowed and folder in (f"{borrowed}/objects", f"{borrowed}/lfs/objects")
        return bool(is_objects) and side.name == "folder"

    def as_mount(self, side: Side, path: str, names: list[str]) -> Seen | None:
        judge = self._in_copy if side.name == "copy" else self._in_folder
        return judge(side, path, names)

    def _in_folder(self, folder: Side, path: str, names: list[str]) -> Seen | None:
        if path in self.pinned:
            return _identify(folder, path)
        if path in self.current and path not in self.ordinary:
            # It stays one while a command empties it and fills it again.
            seen, row = _identify(folder, path), self._base.marked.get(path)
            if seen and row and row.folder == seen.stamp():
                return seen
        return _identify(folder, path) if self.is_dependencies(path, names) else None

    def _in_copy(self, copy: Side, path: str, names: list[str]) -> Seen | None:
        row = self._base.marked.get(path)
        was_one = bool(row and row.role & MOUNT)
        # A mount point is empty, and a command may have given it any name.
        if not names and (was_one or self.current):
            seen = _identify(copy, path)
            if seen and self.owner_of(seen):
                return seen
        if path in self.pinned:
            is_made = (was_one or path in self.removed) and path not in self.ordinary
            is_made = is_made and kind_of(copy.look(path)) == FOLDER
        else:
            is_made = self.is_dependencies(path, names)
        return _identify(copy, path, is_filled=bool(names)) if is_made else None

    def owner_of(self, seen: Seen) -> str | None:
        """If this is a mount point, the path that the base has for it."""
        stamp, rows = seen.stamp(), self._base.with_role(MOUNT)
        return next((path for path, row in rows.items() if row.copy == stamp), None)

    def is_dependencies(self, path: str, names: list[str]) -> bool:
        """Whether a folder with these names in it looks so, and holds no source or secret."""
        if not looks_like_dependencies(path.rpartition("/")[2], names):
            return False
        if path in self.ordinary or is_gits(path.casefold()) or self._base.has_files_beneath(path):
            return False
        secrets, inside = self._secrets, f"{path}/"
        if secrets.rules.is_secret(f"{inside} "):
            return False
        if any(one.startswith(inside) for one in (*secrets.hidden, *self.pinned)):
            return False
        found = secrets.repositories.around(path)
        return not (found and found[0].tracks_beneath(found[1]))

    def holder_of(self, path: str) -> str | None:
        """The mount that this path is, or lies in."""
        if not self.current:
            return None
        return next((up for up in (path, *ancestors(path)) if up in self.current), None)

    def decide(self, current: Round, host_run: HostRun) -> None:
        _Decider(self, current, self._secrets, host_run, self._listener).decide()


class _Decider:
    """Decides one round's changes to the mounts."""

    def __init__(
        self, mounts: Mounts, current: Round, secrets: Secrets, host: HostRun, listener: Listener
    ) -> None:
        self._mounts = mounts
        self._round = current
        self._secrets = secrets
        self._host_run = host
        self._listener = listener
        self._missed, mounts.missed = mounts.missed, set()
        #: For each mount that a command has renamed, where its point is now.
        self._moves: dict[Pair, Pair] = {}
        #: The same for those whose point is now within a dependency folder that a command made.
        self._enclosed: dict[Pair, str] = {}

    def decide(self) -> None:
        mounts, current = self._mounts, self._round
        rows = current.base.with_role(MOUNT)
        for path in mounts.current.keys() - rows.keys():
            del mounts.current[path]
        mounts.renamed &= rows.keys()
        # What is made there next is judged afresh.
        mounts.ordinary -= {p for p in mounts.ordinary if _was_deleted(current.pairs.get(p))}
        current.include(p for p in rows if p not in mounts.current or self._must_be_copied(p))
        current.include(() if current.moment.busy else mounts.renamed)
        pairs = list(filter(_involves_a_mount, current.open.values()))
        self._moves = _find_moves(pairs)
        self._enclosed = self._find_enclosed(pairs)
        current.each(self._moves, self._rename)
        current.each(self._enclosed, self._wait_for_adoption)
        current.each(pairs, self._decide)

    def _must_be_copied(self, path: str) -> bool:
        """A mount has no filter, so nothing that the host runs may lie in one."""
        if path in self._mounts.pinned:
            return False
        reason = self._host_run.objection(path, FOLDER)
        return reason != READ_ONLY if reason else self._host_run.is_above_one(path)

    def _decide(self, pair: Pair) -> None:
        if self._must_be_copied(pair.path) and pair.path not in self._mounts.ordinary:
            self._copy_instead(pair)
        elif kind_of(pair.folder) == MOUNTED:
            self._follow_the_users(pair)
        elif _has_its_point(pair):
            self._act(pair, self._unmount)
        elif pair.row.role & MOUNT:
            self._start_over(pair, self._drop)
        else:
            self._adopt(pair)

    def _follow_the_users(self, pair: Pair) -> None:
        current, path = self._round, pair.path
        is_same, has_point = _has_its_folder(pair), _has_its_point(pair)
        if is_same and has_point:
            self._keep(pair)
        elif is_same and self._is_emptied(path):
            # A command has removed it, and may have made something else in its place.
            self._start_over(pair, self._remove)
        elif is_same and path not in self._missed:
            # The scan may have seen only the first half of a rename.
            self._mounts.missed.add(path)
            self._wait_inside(path)
            current.rescan(path)
        elif kind_of(pair.copy) == MOUNTED and not has_point and current.moment.busy:
            self._mounts.missed.add(path)
            current.wait(path)
        else:
            self._mount(pair)

    def _is_emptied(self, path: str) -> bool:
        folder = self._round.folder
        return kind_of(folder.look(path)) == FOLDER and not folder.names(path)

    def _act(self, pair: Pair, action: Callable[[Pair], None]) -> None:
        self._round.settle(pair)
        self._round.actions.append((pair.path, partial(action, pair)))

    def _start_over(self, pair: Pair, action: Callable[[Pair], None]) -> None:
        """For an action that makes way: whatever has taken the mount's place crosses afterwards."""
        self._wait_inside(pair.path)
        self._act(pair, action)

    def _inside(self, path: str) -> list[Pair]:
        return [one for one in self._round.open.values() if one.path.startswith(f"{path}/")]

    def _wait_inside(self, path: str) -> None:
        for inner in self._inside(path):
            self._round.wait(inner.path)

    def _forget_inside(self, path: str) -> None:
        for inner in self._inside(path):
            inner.folder = inner.copy = None
            self._round.settle(inner)

    def _copy_instead(self, pair: Pair) -> None:
        self._mounts.ordinary.add(pair.path)
        self._round.rescan(pair.path)

    # Mounting

    def _is_writable(self, path: str) -> bool:
        is_read_only = self._host_run.objection(path, FOLDER) == READ_ONLY
        return not is_read_only and path not in self._mounts.own_code

    def _prepare(self, pair: Pair, checked: bytes | None) -> bool:
        """Make the user's own safe to mount, unless it is as `checked`. False if it cannot be."""
        current, path = self._round, pair.path
        watch = partial(linked_files.watch, current.folder.tree, path, self._listener)
        stamp, is_writable = watch(), self._is_writable(path)
        if is_writable and path in self._mounts.pinned:
            require_shareable(current.folder, path, self._secrets, self._host_run)
        elif is_writable and stamp != checked:
            advance = current.recorder.advance
            if linked_files.separate(current.folder.tree, [path], self._secrets, advance):
                self._copy_instead(pair)
                return False
            stamp = watch()
        pair.note = stamp
        return True

    def _keep(self, pair: Pair) -> None:
        mounts, current, path = self._mounts, self._round, pair.path
        if path in mounts.renamed and not current.moment.busy:
            mounts.renamed.remove(path)
            if not mounts.is_dependencies(path, current.folder.names(path)):
                self._act(pair, self._unmount)
                return
        known, writable = mounts.current.get(path), self._is_writable(path)
        pair.note = pair.row.note
        if not (known and known.writable == writable):
            if not self._prepare(pair, None if known else pair.row.note):
                return
            mounts.current[path] = Mounted(writable, next(_serial))
        pair.role = MOUNT
        current.staying.append(path)
        current.settle(pair)

    def _mount(self, pair: Pair) -> None:
        """Mount the user's own in place of whatever the copy has there."""
        current, path = self._round, pair.path
        if not self._prepare(pair, None):
            return
        if _is_made_inside(pair):
            current.notices.append(
                f"you and the sandbox both made {path}; yours is now used inside, so install "
                "again whatever the sandbox had put there"
            )
        for one in (pair, *self._inside(path)):
            if one.copy and one.copy_changed:
                current.set_aside(one, f"your own {path} is now mounted there")
        self._forget_inside(path)
        pair.role = MOUNT
        current.staying.append(path)
        self._act(pair, self._make_point)

    def _make_point(self, pair: Pair) -> None:
        copy, path = self._round.copy, pair.path
        _clear(copy.tree, path)
        copy.make_parents(path)
        folder, name = copy.tree.at(path)
        if kind_of(self._round.folder.look(path)) == FOLDER:
            os.mkdir(name, 0o755, dir_fd=folder)
        else:
            os.mknod(name, 0o644, dir_fd=folder)
        pair.copy = _identify(copy, path)
        self._mounts.current[path] = Mounted(self._is_writable(path), next(_serial))
        self._mounts.removed.discard(path)

    # Removing

    def _drop(self, pair: Pair) -> None:
        """Forget the path, so that the next round finds it as new."""
        pair.folder = pair.copy = None
        self._mounts.current.pop(pair.path, None)
        self._round.again.add(pair.path)

    def _unmount(self, pair: Pair) -> None:
        """Linux takes a mount away from the sandbox when the host removes its mount point."""
        _clear(self._round.copy.tree, pair.path)
        self._drop(pair)

    def _remove(self, pair: Pair) -> None:
        current, path = self._round, pair.path
        current.save_first([path])
        folder, name = current.folder.tree.at(path)
        os.rmdir(name, dir_fd=folder)
        current.folder.tree.forget()
        current.rewritten.append(path)
        if path in self._mounts.pinned:
            self._mounts.removed.add(path)
        self._drop(pair)

    # Renaming

    def _rename(self, old: Pair) -> None:
        current, new = self._round, self._moves[old]
        self._wait_inside(old.path)
        if self._may_move(old, new) and not new.folder:
            current.wait(old.path)
            self._act(new, partial(self._move, old))
        elif self._may_move(old, new) and self._is_making_way(new):
            current.rescan(old.path)
        else:
            notice = f"{old.path} is mounted from your folder, and cannot move to {new.path}"
            current.notices.append(notice)
            self._act(new, self._unmount)
            self._mount(old)

    def _decide_stray_point(self, pair: Pair, owner: str) -> None:
        """For a mount point at a new path, which this round has not seen as a rename."""
        current = self._round
        if (old := current.pairs.get(owner)) and not _has_its_folder(old):
            # The user has changed its own folder meanwhile.
            self._act(pair, self._unmount)
        else:
            # A command renamed it during the scan.
            current.rescan(pair.path)
            current.again.add(owner)

    def _is_movable(self, path: str) -> bool:
        return path not in self._mounts.pinned and self._is_writable(path)

    def _may_move(self, old: Pair, new: Pair) -> bool:
        is_protected = is_gits(new.path.casefold()) or self._host_run.objection(new.path, FOLDER)
        return self._is_movable(old.path) and not (is_protected or self._must_be_copied(new.path))

    def _is_making_way(self, pair: Pair) -> bool:
        """Whether it is a mount that is itself being removed, or renamed though not in a circle."""
        if pair not in self._moves:
            return _has_its_folder(pair) and self._is_emptied(pair.path)
        for _ in self._moves:
            pair = self._moves.get(pair, pair)
        return pair not in self._moves

    def _move(self, old: Pair, new: Pair) -> None:
        """The mount has gone along with its point, so a command that is using it sees no change."""
        mounts, current = self._mounts, self._round
        current.move_in_folder(old.path, new.path)
        new.folder, new.role = _identify(current.folder, new.path), MOUNT
        linked_files.watch(current.folder.tree, new.path, self._listener)
        if mounted := mounts.current.get(old.path):
            mounts.current[new.path] = mounted
        mounts.renamed.add(new.path)
        current.again.add(new.path)
        self._drop(old)
        current.settle(old)

    # Adopting

    def _find_enclosed(self, pairs: list[Pair]) -> dict[Pair, str]:
        """No scan finds these, since it stops at the folder around them."""
        copy, found = self._round.copy, {}
        lost = {
            pair.row.copy: pair
            for pair in filter(_is_lost, pairs)
            if pair not in self._moves and self._is_movable(pair.path)
            if not self._is_emptied(pair.path)
        }
        for made in filter(_is_made_inside, pairs if lost else ()):
            for path in adoption.empty_folders(copy, made.path):
                if (seen := _identify(copy, path)) and (old := lost.get(seen.stamp())):
                    found[old] = path
        return found

    def _wait_for_adoption(self, old: Pair) -> None:
        current = self._round
        self._wait_inside(old.path)
        current.wait(old.path)
        for parent in ancestors(old.path):
            if parent in current.open and not current.open[parent].copy:
                current.wait(parent)

    def _adopt(self, pair: Pair) -> None:
        """One that a command made moves to the folder, and is mounted from there."""
        current, path = self._round, pair.path
        if owner := pair.copy and self._mounts.owner_of(pair.copy):
            self._decide_stray_point(pair, owner)
        elif self._host_run.objection(path, FOLDER) or not adoption.is_vacant(current.folder, path):
            self._copy_instead(pair)
        elif current.moment.busy:
            current.wait(path, "a new dependency folder reaches your folder once no job runs")
        elif parent_of(path) in current.waiting:
            current.wait(path)
        elif adoption.is_unfit(current.copy, path, current.base):
            self._copy_instead(pair)
        else:
            self._forget_inside(path)
            self._act(pair, self._move_out)

    def _move_out(self, pair: Pair) -> None:
        current = self._round
        adoption.move_out(current.copy, current.folder, pair.path)
        current.adopted.add(pair.path)
        self._drop(pair)
        for old, path in self._enclosed.items():
            if path.startswith(f"{pair.path}/"):
                folder, name = current.folder.tree.at(path)
                os.rmdir(name, dir_fd=folder)
                current.move_in_folder(old.path, path)
                self._drop(old)
                current.settle(old)


def _identify(side: Side, path: str, *, is_filled: bool = False) -> Seen | None:
    """An inode's number is used again at once, so a mount point's time of birth goes with it."""
    if not (found := side.tree.lstat(path)):
        return None
    if side.name == "folder":
        return Seen(MOUNTED, 0, inode=found.st_ino)
    folder, name = side.tree.at(path)
    birth = birth_of(f"/proc/self/fd/{folder}/{name}")
    return Seen(MOUNTED, 0, is_filled, birth, inode=found.st_ino)


def _involves_a_mount(pair: Pair) -> bool:
    return bool(pair.row.role & MOUNT) or MOUNTED in (kind_of(pair.folder), kind_of(pair.copy))


def _has_its_point(pair: Pair) -> bool:
    return bool(pair.row.role & MOUNT and pair.copy and pair.copy.stamp() == pair.row.copy)


def _has_its_folder(pair: Pair) -> bool:
    return bool(pair.row.role & MOUNT and pair.folder and pair.folder.stamp() == pair.row.folder)


def _is_lost(pair: Pair) -> bool:
    return _has_its_folder(pair) and not _has_its_point(pair)


def _is_made_inside(pair: Pair) -> bool:
    """Whether the copy has a dependency folder of its own there, with something in it."""
    return bool(pair.copy and pair.copy.kind == MOUNTED and pair.copy.size)


def _was_deleted(pair: Pair | None) -> bool:
    if not pair or pair.row.role & MOUNT:
        return False
    return (pair.copy_changed and not pair.copy) or (pair.folder_changed and not pair.folder)


def _find_moves(pairs: list[Pair]) -> dict[Pair, Pair]:
    points = {pair.copy.stamp(): pair for pair in pairs if pair.copy}
    return {old: new for old in filter(_is_lost, pairs) if (new := points.get(old.row.copy or b""))}


def _clear(tree: Tree, path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        folder, name = tree.at(path)
        try:
            os.unlink(name, dir_fd=folder)
        except IsADirectoryError:
            tree.purge(path)
