"""git's folders. What is known to be data crosses, its state as a unit, and the rest is held."""

import itertools
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from realm.git import config as git_config_format
from realm.git import keys as git_keys
from realm.git.parts import Part, part_of
from realm.git.shared_folder import pointer
from realm.history.entries import FILE, FOLDER, LINK, kind_of
from realm.policy import inside
from realm.policy.rules import HOOKS
from realm.sync import git_config
from realm.sync.base import LANDMARK
from realm.sync.git_folders import GitFolders, common_of
from realm.sync.git_objects import ObjectSync, add_folders
from realm.sync.git_refs import PackedCache
from realm.sync.git_state import STASH, StateSync
from realm.sync.host_run import RUNS, HostRun
from realm.sync.round import Pair, Round, Unit, of_bytes
from realm.workspace.tree import SHARED, ancestors, parent_of

#: Where the copy's repository finds the user's objects.
ALTERNATES = f"{inside.GIT}/objects\n".encode()
_UNKNOWN = "Realm does not know it to be only data for git"
_LEADS_OUT = "it would lead the host's git elsewhere"
_UNSIGNED = (
    "commits and tags made in the sandbox are not signed, since your key stays outside; to sign "
    "the last N commits, run on the host: git rebase --force-rebase --gpg-sign HEAD~N"
)
_LOCKS = ("index.lock", "HEAD.lock", "packed-refs.lock")
_YOUNG_LOCK_NS = 2_000_000_000
_POINTER = re.compile(rb"gitdir: ((?:\.\./)*(?:/?[^/\0\n]+)(?:/[^/\0\n]+)*)\n?")


class Repositories:
    """`look_again` scans the copy once more for objects, and adds them to the round."""

    def __init__(
        self,
        current: Round,
        folders: GitFolders,
        host_run: HostRun,
        cache: PackedCache,
        look_again: Callable[[], None],
    ) -> None:
        self.round = current
        self.folders = folders
        self.host_run = host_run
        self.cache = cache
        self._look_again = look_again

    def decide(self) -> None:
        current = self.round
        pointers = [p for p in current.open.values() if p.name == ".git" and p.copy_changed]
        current.each(pointers, self._pointer)
        syncs = [_Repository(self, top, pairs) for top, pairs in self._grouped().items()]
        for one in syncs:
            one.decide_state()
        if current.moment.busy and any(one.unit.paths or one.minor.paths for one in syncs):
            # A ref that has just been read may be newer than the scan, and need further objects.
            self._look_again()
        known = {one.top: one for one in syncs}
        for top, pairs in self._grouped().items():
            (known.get(top) or _Repository(self, top, pairs)).decide_objects(pairs)

    def _grouped(self) -> dict[str, list[Pair]]:
        groups = defaultdict(list)
        for pair in self.round.open.values():
            if (folder := self.folder_of(pair)) is not None:
                groups[common_of(folder)].append(pair)
        return groups

    def folder_of(self, pair: Pair) -> str | None:
        is_folder = kind_of(pair.copy or pair.folder) == FOLDER or (
            kind_of(pair.folder) == FOLDER and pair.name != ".git"
        )
        return self.folders.of(pair.path if is_folder else parent_of(pair.path))

    def _pointer(self, pair: Pair) -> None:
        """A `.git` file may only name a worktree or a submodule of a repository around it."""
        current = self.round
        if kind_of(pair.copy) == FOLDER or current.rules.is_exposed(pair.path):
            return
        if not pair.copy:
            if pair.path == ".git" and kind_of(pair.folder) != FOLDER:
                pair.overrule()
            return
        data = current.copy.read(pair.path, pair.copy) if pair.copy.kind == FILE else b""
        if current.folder.contents_of(pair.path, pair.folder) == data:
            return
        if kind_of(pair.folder) != FOLDER and self._points_inward(pair.path, data):
            if not pair.folder_changed:
                current.send(pair, of_bytes(data))
        elif current.moment.live:
            current.wait(pair.path)
        else:
            current.hold(pair, _LEADS_OUT)

    def _points_inward(self, path: str, data: bytes) -> bool:
        named = os.fsdecode(found[1]) if (found := _POINTER.fullmatch(data)) else ""
        if not named or ".." in named.lstrip("./").split("/") or path == ".git":
            return False
        beside = self.host_run.absolute(parent_of(path))
        target = self._relative(os.path.normpath(os.path.join(beside, named)))
        owners = (f"{SHARED}/", ".git/", *(f"{up}/.git/" for up in ancestors(path)))
        return bool(target and target.startswith(owners) and self.folders.of(target) == target)

    def _relative(self, path: str) -> str | None:
        rules = self.round.rules
        if rules.git_folder and f"{path}/".startswith(f"{rules.git_folder}/"):
            return SHARED + path[len(rules.git_folder) :]
        return None if (relative := rules.relative(path)) == path else relative


class _Repository:
    """`top` is its git folder, which has those of its linked worktrees beneath it."""

    def __init__(self, all: Repositories, top: str, pairs: list[Pair]) -> None:
        self._all = all
        self._round = all.round
        self.top = top
        self._prefix = top and f"{top}/"
        self._borrowed = all.round.base.notes.get("borrowed") == top
        self.unit = Unit()
        #: Reflogs and the like name objects too, but git's state need not wait for them.
        self.minor = Unit(needs=self.unit.needs)
        self._parts: dict[Part, list[tuple[str, Pair]]] = defaultdict(list)
        self._pairs = pairs
        self._done = False

    def _part(self, pair: Pair) -> tuple[str, Part]:
        folder = self._all.folder_of(pair) or ""
        name = pair.path[len(folder) :].lstrip("/")
        part = part_of(name)
        if part is Part.REF and folder != self.top:
            part = Part.MINOR
        is_only_a_folder = {kind_of(pair.folder), kind_of(pair.copy)} <= {FOLDER, None}
        return folder, Part.DATA if name.startswith("modules/") and is_only_a_folder else part

    def decide_state(self) -> None:
        current = self._round
        try:
            self._decide()
        except OSError as error:
            for path in {*self.unit.paths, *(pair.path for pair in self._pairs)}:
                current.trouble(path, error)
            self.unit.paths.clear()
            self._done = True
        else:
            current.units += [self.minor, self.unit]

    def _decide(self) -> None:
        current = self._round
        head = f"{self._prefix}HEAD"
        in_folder, in_copy = current.folder.look(head), current.copy.look(head)
        known = head in current.base.marked
        is_midway = current.deleting or (not in_folder and self._is_being_made())
        if is_midway and any(pair.copy_changed for pair in self._pairs):
            self._wait("")
            return
        if known and not (in_folder and in_copy) and self._goes(by_user=not in_folder):
            return
        if not in_folder and self._would_wake_something():
            self._done = True
            for pair in self._pairs:
                current.hold(pair, RUNS) if pair.copy_changed else current.leave(pair)
            return
        is_replaced = known and not in_copy
        if self._borrowed and in_folder:
            is_replaced = (self._lend_objects() and known) or is_replaced
        if is_replaced:
            self._include_all()
        self._sort_into_parts(is_replaced)
        if in_folder and in_copy and (lock := self._lock()):
            self._wait(*lock)
            return
        host_run, cache = self._all.host_run, self._all.cache
        state = StateSync(current, self.top, self.unit, host_run, cache, is_replaced)
        ref_files = [pair for _, pair in self._parts[Part.REF]]
        state.decide(self._parts[Part.STATE], ref_files, self._is_foreign)
        if not in_copy or not in_folder or is_replaced:
            out = bool(in_copy and not in_folder)
            for name in ("objects", "refs/heads", "refs/tags"):
                add_folders(current, f"{self._prefix}{name}/x", self.top, out=out)
        for part, listed in list(self._parts.items()):
            for folder, pair in listed if part not in (Part.STATE, Part.REF, Part.OBJECT) else ():
                if pair.path in current.open:
                    self._decide_one(pair, folder, part)

    def _include_all(self) -> None:
        current, path = self._round, self._all.host_run.absolute(self.top)
        current.notices.append(f"a command cannot remove or replace your {path}, so it is back")
        changed = (pair.path for pair in self._pairs if pair.path in current.open)
        self._pairs = current.include({*current.base.stamps_beneath("folder", self.top), *changed})

    def _sort_into_parts(self, is_replaced: bool) -> None:
        current = self._round
        for pair in (one for one in self._pairs if one.path in current.open):
            folder, part = self._part(pair)
            if part is Part.LOCK:
                self._drop_lock(pair)
                continue
            is_work = part is Part.OBJECT or (pair.copy and part is Part.REF)
            # All work trees share the stash.
            is_foreign = not pair.path.endswith(f"logs/{STASH}") and self._is_foreign(folder, part)
            is_void = pair.copy_changed and ((is_replaced and not is_work) or is_foreign)
            if is_void and self._is_made_outside(folder):
                current.settle(pair)
                continue
            if is_void:
                pair.overrule()
            self._parts[part].append((folder, pair))

    def _wait(self, why: str, soon: bool = False) -> None:
        for pair in self._pairs:
            is_users_lock = pair.folder and pair.name.endswith(".lock")
            if self._part(pair)[1] is not Part.OBJECT and not is_users_lock:
                self._round.wait(pair.path, why, patience=soon * _YOUNG_LOCK_NS / 1e9)

    def _lock(self) -> tuple[str, bool] | None:
        """Why nothing can cross yet, and whether that will soon be over."""
        current = self._round
        folders = {folder for part in (Part.STATE, Part.REF) for folder, _ in self._parts[part]}
        for folder in folders | ({self.top} if folders else set()):
            for side, name in itertools.product((current.folder, current.copy), _LOCKS):
                if seen := side.look(path := os.path.join(folder, name)):
                    whose = "in your folder" if side is current.folder else "in the sandbox"
                    is_young = time.time_ns() - seen.mtime_ns < _YOUNG_LOCK_NS
                    return f"git holds {path} {whose}", is_young
        return None

    def _drop_lock(self, pair: Pair) -> None:
        """A lock never crosses. One that a killed command left would block git for good."""
        current = self._round
        if pair.copy and current.moment.busy:
            current.wait(pair.path)
            return
        if pair.copy and pair.copy.kind != FOLDER:
            with suppress(FileNotFoundError):
                folder, name = current.copy.tree.at(pair.path)
                os.unlink(name, dir_fd=folder)
        pair.folder = pair.copy = None
        current.settle(pair)

    def _goes(self, *, by_user: bool) -> bool:
        """Remove the whole repository from the other side, if that is what has happened."""
        current = self._round
        if not by_user and (
            self._borrowed
            or (current.copy.look(self.top) and current.copy.names(self.top))
            or any(pair.folder_changed for pair in self._pairs)
        ):
            return False
        beneath = current.base.stamps_beneath("copy" if by_user else "folder", self.top)
        for pair in current.include({*beneath, *(pair.path for pair in self._pairs)}):
            pair.vetted = True
            if not by_user:
                pair.copy_changed = True
                continue
            if pair.copy and pair.copy_changed and self._part(pair)[1] in (Part.OBJECT, Part.REF):
                current.set_aside(pair, "you have removed its repository")
            pair.overrule()
        self.unit.on_success.append(
            lambda: current.base.put_refs(self.top, dict.fromkeys(current.base.refs(self.top)))
        )
        self._done = True
        return True

    def _would_wake_something(self) -> bool:
        """Whether settings or hooks went out to here before it was a repository."""
        folder, absolute = self._round.folder, self._all.host_run.absolute(self.top)
        paths = {name.casefold(): self._prefix + name for name in folder.names(self.top)}
        hooks = paths.get("hooks", f"{self._prefix}hooks")
        if "commondir" in paths or kind_of(folder.look(hooks)) == LINK:
            return True
        if not HOOKS.isdisjoint(map(str.casefold, folder.names(hooks))):
            return True
        configs = (paths[name] for name in ("config", "config.worktree") if name in paths)
        return any(
            values is None
            or git_keys.harmless(values, absolute, absolute, self._round.rules) != values
            for values in map(git_config_format.parse, map(folder.contents, configs))
        )

    def _lend_objects(self) -> bool:
        """Point the copy at the user's objects. Says whether it had lost them."""
        current, path = self._round, f"{self._prefix}objects/info/alternates"
        if path in current.base.marked and path not in current.pairs:
            return False
        pair = current.fresh(path)
        pair.role, is_lost = LANDMARK, current.copy.contents(path) != ALTERNATES
        current.settle(pair)
        if is_lost:
            current.bring(pair, of_bytes(ALTERNATES))
            add_folders(current, path, self.top, out=False)
        return is_lost

    def _work_tree(self, folder: str) -> str | None:
        """The host's path of the work tree that a linked worktree's git folder names."""
        for side in (self._round.folder, self._round.copy):
            if named := (side.contents(f"{folder}/gitdir") or b"").rstrip(b"\r\n"):
                return os.path.normpath(
                    os.path.join(self._all.host_run.absolute(folder), os.fsdecode(named), "..")
                )
        return None

    def _is_foreign(self, folder: str, part: Part = Part.STATE) -> bool:
        """Whether it belongs to a work tree that the sandbox is not shown."""
        rules = self._round.rules
        if folder != self.top:
            tree = self._work_tree(folder)
            return tree is not None and not f"{tree}/".startswith(f"{rules.workspace}/")
        own = pointer(f"{rules.workspace}/.git", "gitdir: ") if self.top == SHARED else None
        return part is Part.STATE and own not in (None, rules.git_folder)

    def _is_made_outside(self, folder: str) -> bool:
        return (
            folder != self.top and not self._round.folder.look(folder) and self._is_foreign(folder)
        )

    def _decide_one(self, pair: Pair, folder: str, part: Part) -> None:
        current, absolute = self._round, self._all.host_run.absolute
        pair.exact = True
        if part is Part.MINOR and pair.copy_changed and kind_of(pair.copy) == FILE:
            self.minor.paths.append(pair.path)
        if part is Part.PRIVATE:
            current.settle(pair)
        elif part is Part.CONFIG:
            tree = absolute(parent_of(folder) if folder.endswith(".git") else folder)
            tree = current.rules.workspace if self.top == SHARED else tree
            git_config.decide(
                current, pair, absolute(folder), tree, is_main=self.top in (".git", SHARED)
            )
            self.unit.paths.append(pair.path)
            self.unit.folder_locks += [f"{pair.path}.lock"] * (pair.path in current.outward)
            self.unit.copy_locks += [f"{pair.path}.lock"] * (pair.path in current.inward)
        elif not pair.copy_changed or current.rules.is_exposed(pair.path):
            pair.vetted, pair.minor = part is not Part.UNKNOWN, part is Part.MINOR
        elif kind_of(pair.copy) == LINK:
            self._hold(pair, _LEADS_OUT)
        elif part is Part.ALTERNATES and pair.copy:
            self._alternates(pair)
        elif part is Part.POINTER and pair.copy:
            self._back_pointer(pair, folder)
        elif part is Part.UNKNOWN and (pair.copy or self._round.copy.look(folder)):
            self._hold(pair, RUNS if "hooks" in pair.path.split("/") else _UNKNOWN)
        else:
            pair.vetted, pair.minor = True, part is Part.MINOR

    def _is_being_made(self) -> bool:
        """`git init` writes its config a key at a time, and makes `objects` last."""
        return self._round.moment.live and not self._round.copy.look(f"{self._prefix}objects")

    def _hold(self, pair: Pair, reason: str) -> None:
        current = self._round
        mine, theirs = pair.folder, pair.copy
        if pair.folder_changed or not (mine or theirs):
            return
        is_alike = mine and theirs and mine[:3] == theirs[:3] and mine.kind != FOLDER
        if is_alike and len({side.read(pair.path, seen) for side, seen in current.ends(pair)}) == 1:
            return
        if current.moment.live and "hooks" not in pair.path:
            # A new repository gets its HEAD only after some of its other files.
            current.wait(pair.path)
        else:
            current.hold(pair, reason)

    def _alternates(self, pair: Pair) -> None:
        """A clone of the workspace's repository needs the user's objects on the host too."""
        current, borrowed = self._round, self._round.base.notes.get("borrowed")
        own = os.fsencode(f"{self._all.host_run.absolute(borrowed or '.git')}/objects\n")
        if current.copy.contents(pair.path) in (ALTERNATES, own) and not pair.folder:
            current.send(pair, of_bytes(own))
            add_folders(current, pair.path, self.top, out=True)
        else:
            self._hold(pair, _LEADS_OUT)

    def _back_pointer(self, pair: Pair, folder: str) -> None:
        current = self._round
        data = current.copy.contents(pair.path) or b""
        if pair.name == "commondir":
            is_plain = data.strip() == b"../.."
        else:
            named = os.path.normpath(
                os.path.join(self._all.host_run.absolute(folder), os.fsdecode(data.strip()))
            )
            is_plain = named.endswith("/.git") and named.startswith(f"{current.rules.workspace}/")
        if is_plain and folder != self.top and not pair.folder_changed:
            current.send(pair, of_bytes(data))
        else:
            self._hold(pair, _LEADS_OUT)

    def decide_objects(self, pairs: list[Pair]) -> None:
        if self._done:
            return
        current, objects = self._round, []
        for pair in pairs:
            part = self._part(pair)[1]
            if part is Part.OBJECT:
                objects.append(pair)
            elif part is Part.PRIVATE:
                current.settle(pair)
        sync = ObjectSync(current, self.top, self._all.host_run.absolute, self._borrowed)
        sync.decide(objects)
        moved = (path for path in self.unit.paths if path in current.outward)
        if current.rules.git.signs and sync.sent and any("/refs/" in path for path in moved):
            current.notices.append(_UNSIGNED)
        self.unit.needs += sync.sent
        self.unit.needs += (pair.path for pair in objects if pair.path in current.waiting)
