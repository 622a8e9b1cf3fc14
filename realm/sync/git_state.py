"""A work tree's HEAD, branch, index, stash and merge or rebase cross as one unit, or not at all."""

import os
import re
from collections.abc import Callable, Iterable

from blake3 import blake3

from realm.git import config as git_config
from realm.git import index as git_index
from realm.git import refs
from realm.git.objects import blob_id, loose_ids_at
from realm.git.repository import Repositories
from realm.history.entries import FILE, FOLDER, Entry, kind_of
from realm.history.objects import digest_of
from realm.policy.dependencies import NAMES
from realm.sync import own_bytes
from realm.sync.base import HELD, MOUNT, NO_ROW, SECRET
from realm.sync.files import BOTH_CHANGED, GIT_CHANGED
from realm.sync.git_objects import add_folders
from realm.sync.git_refs import PackedCache, RefSync, as_version
from realm.sync.host_run import RUNS, HostRun
from realm.sync.reconcile import AGREED, CONFLICT, OUT, Verdict, reconcile
from realm.sync.round import Crossing, Pair, Round, Unit, of_bytes
from realm.sync.side import Side
from realm.sync.stand_ins import is_tracked
from realm.text import abbreviate
from realm.workspace.tree import SHARED, ancestors, parent_of

STASH = "refs/stash"
#: The lines of a rebase's or a cherry-pick's files that make git run a program.
_RUNNING = {
    "git-rebase-todo": rb"^[ \t]*(?:x|exec)\b.*",
    "todo": rb"^[ \t]*(?:x|exec)\b.*",
    "strategy": rb"^(?!(?:ort|recursive|resolve|ours|subtree|octopus)$).+",
    "opts": rb"(?i)^[ \t]*strategy\b(?!-).*",
}
_FOLDER = Entry(FOLDER, 0)


def _key(ref: str) -> str:
    """Among the files of git's state, which it must not be taken to lie beneath."""
    return f" {ref}".replace("/", " ")


class StateSync:
    """With `replaced`, a command has removed the copy's repository, and the user's comes back."""

    def __init__(
        self,
        current: Round,
        top: str,
        unit: Unit,
        host_run: HostRun,
        cache: PackedCache,
        replaced: bool,
    ) -> None:
        self._round = current
        self._top = top
        self._prefix = top and f"{top}/"
        self._unit = unit
        self._host_run = host_run
        self._replaced = replaced
        self._refs = RefSync(current, top, unit, cache)
        #: The bytes that each changed file's version was made from, by side.
        self._read: dict[tuple[str, str], bytes] = {}
        self._users = Repositories(current.rules.workspace)
        self._rescued: list[str] = []

    def decide(
        self,
        files: list[tuple[str, Pair]],
        ref_files: list[Pair],
        is_foreign: Callable[[str], bool],
    ) -> None:
        """`files` has each changed file of git's state with the git folder that it is in."""
        if not files and not ref_files:
            return
        current, sync = self._round, self._refs
        self._unit.paths += [pair.path for pair in (*ref_files, *(pair for _, pair in files))]
        for pair in ref_files:
            current.settle(pair)
        names = {pair.path[len(self._prefix) :] for pair in ref_files}
        sync.read(names, self._replaced)
        three = {pair.path: self._versions(pair) for _, pair in files}
        for name, mine in sync.folder.items():
            theirs = sync.copy[name]
            base = None if self._replaced and not theirs else sync.base.get(name)
            three[_key(name)] = as_version(base), as_version(mine), as_version(theirs)
        units = self._units(files, [one for one in self._work_trees() if not is_foreign(one)])
        units = {key: unit for key, unit in units.items() if key in three}
        bases, folders, copies = ({key: one[n] for key, one in three.items()} for n in range(3))
        verdicts = reconcile(bases, folders, copies, units)
        reasons = self._keep_back(files, verdicts, units)
        for name in list(sync.folder):
            verdict = verdicts[key := _key(name)]
            reason = reasons.get(units.get(key, " "), BOTH_CHANGED)
            self._carry_ref(
                name, CONFLICT if self._replaced and verdict is OUT else verdict, reason
            )
        for folder, pair in sorted(files, key=lambda one: one[1].name == "HEAD"):
            reason = reasons.get(folder, BOTH_CHANGED)
            self._carry_file(pair, verdicts[pair.path], three[pair.path], reason)
            locks = [os.path.join(folder, name) for name in ("index.lock", "HEAD.lock")]
            self._unit.folder_locks += locks * (pair.path in current.outward)
            self._unit.copy_locks += locks * (pair.path in current.inward)
        sync.finish()
        # Before anything is written, or a crash would make the sandbox's commits the user's.
        self._remember_tips()
        if self._rescued:
            kept = f"the sandbox's commits are kept at {abbreviate(self._rescued)}"
            current.notices.append(f"{kept}; to take them in, use `git merge` or `git stash apply`")

    def _units(self, files: list[tuple[str, Pair]], own: list[str]) -> dict[str, str]:
        """The git folder whose unit each file and ref belongs to."""
        units = {pair.path: folder for folder, pair in files}
        units |= {_key(name): folder for folder in own for name in self._branches(folder)}
        for key in (_key(STASH), f"{self._prefix}logs/{STASH}") if own else ():
            units[key] = own[0]
        return units

    def _keep_back(
        self, files: list[tuple[str, Pair]], verdicts: dict[str, Verdict], units: dict[str, str]
    ) -> dict[str, str]:
        """Turn down each unit that may not go out. Gives why each that is held is."""
        reasons = {}
        for folder, pair in files:
            index = self._read.get(("copy", pair.path)) if pair.name == "index" else None
            tree = self._tree_of(folder) if index and verdicts[pair.path] is OUT else None
            if index and tree and (why := self._objection(index, f"{tree}/".removeprefix("./"))):
                reasons[folder] = why
        # git may have made a commit from an index that has since been turned down.
        tips = {_key(name): value for name, value in self._refs.copy.items()}
        heads = (pair.path for _, pair in files if pair.name == "HEAD")
        tips |= {path: refs.value_in(self._read.get(("copy", path), b"")) for path in heads}
        for key, unit in units.items():
            if verdicts[key] is OUT and (tip := tips.get(key)) and unit not in reasons:
                reasons |= {unit: why} if (why := self._commits_a_stand_in(tip, unit)) else {}
        for key, unit in units.items():
            if verdicts[key] is OUT and unit in reasons:
                verdicts[key] = CONFLICT
            elif verdicts[key] is CONFLICT and unit not in reasons and not self._replaced:
                reasons[unit] = GIT_CHANGED
                self._round.overruled += filter(None, [self._tree_of(unit)])
        return reasons

    def _work_trees(self) -> list[str]:
        names = self._round.copy.names(f"{self._prefix}worktrees")
        return [self._top, *(f"{self._prefix}worktrees/{name}" for name in sorted(names))]

    def _branches(self, folder: str) -> set[str]:
        heads = (
            side.contents(os.path.join(folder, "HEAD"))
            for side in (self._round.folder, self._round.copy)
        )
        return set(filter(None, map(refs.branch_in, heads)))

    def _tree_of(self, folder: str) -> str | None:
        """The path of a git folder's work tree in the workspace, with "." for its top."""
        current, absolute = self._round, self._host_run.absolute(folder)
        if named := current.copy.contents(f"{folder}/gitdir") if folder != self._top else None:
            tree = os.path.join(absolute, os.fsdecode(named.strip()), "..")
        elif folder.rpartition("/")[2] == ".git":
            tree = current.rules.workspace if folder == SHARED else parent_of(absolute)
        else:
            values = git_config.parse(current.copy.contents(os.path.join(folder, "config"))) or {}
            tree = os.path.join(absolute, values.get(("core", None, "worktree"), ["/"])[-1])
        way = os.path.relpath(tree, current.rules.workspace)
        return None if f"{way}/".startswith("../") else way

    def _versions(self, pair: Pair) -> tuple[Entry | None, Entry | None, Entry | None]:
        """A file's note is the hash of what it said. An index says only what it stages."""
        base = _FOLDER if pair.row.folder and pair.row.copy else None
        base = Entry(FILE, 0, 0, pair.row.note) if pair.row.note else base

        def version(side: Side, is_changed: bool) -> Entry | None:
            seen = pair.folder if side.name == "folder" else pair.copy
            if not seen or seen.kind == FOLDER:
                return seen and _FOLDER
            if not is_changed and base and pair.row.role & HELD == 0:
                return base
            data = self._read[side.name, pair.path] = side.read(pair.path, seen)
            digest = git_index.staging(data) if pair.name == "index" else blake3(data).digest()
            return Entry(seen.kind, 0, 0, digest)

        folder = version(self._round.folder, pair.folder_changed)
        is_overruled = not pair.copy_changed and (pair.copy and pair.copy.stamp()) != pair.row.copy
        copy = version(self._round.copy, pair.copy_changed or is_overruled)
        if is_overruled or (pair.row.role & HELD and not pair.copy_changed):
            return copy, folder, copy
        return folder if pair.row.role & HELD and not pair.folder_changed else base, folder, copy

    def _objection(self, index: bytes, way: str) -> str | None:
        current = self._round
        for name in git_index.submodules(index):
            path = way + os.fsdecode(name)
            among = any(
                up.rpartition("/")[2] in NAMES or current.base.marked.get(up, NO_ROW).role & MOUNT
                for up in (path, *ancestors(path))
            )
            if among and self._is_new(path):
                return f"it stages {path}, a repository among dependencies, which git would enter"
        named = [one for one in self._secrets(way) if git_index.may_name(index, one + b"\0")]
        staged = git_index.staged(index) if named else {}
        return self._stand_in(way, ((n, staged[n].hex().encode()) for n in named if n in staged))

    def _commits_a_stand_in(self, commit: bytes, folder: str) -> str | None:
        if commit.startswith(b"ref: ") or not (tree := self._tree_of(folder)):
            return None
        way, objects = f"{tree}/".removeprefix("./"), f"{self._prefix}objects"
        contents = self._round.copy.contents
        found = loose_ids_at(commit, self._secrets(way), lambda one: contents(f"{objects}/{one}"))
        return self._stand_in(way, found)

    def _secrets(self, way: str) -> list[bytes]:
        """The untracked ones in a work tree, from its top."""
        rows = self._round.base.with_role(SECRET).items()
        paths = (path for path, row in rows if not is_tracked(row) and path.startswith(way))
        return [os.fsencode(path[len(way) :]) for path in paths]

    def _stand_in(self, way: str, blobs: Iterable[tuple[bytes, bytes]]) -> str | None:
        current = self._round
        for name, blob in blobs:
            data = current.copy.contents(path := way + os.fsdecode(name)) or b""
            is_stand_in = digest_of(data) == current.base.marked[path].note[:32]
            if blob == blob_id(data, len(blob)) and is_stand_in and self._is_new(path):
                return f"it stages the stand-in for {path}, which could overwrite your secret"
        return None

    def _is_new(self, path: str) -> bool:
        return not ((found := self._users.around(path)) and found[0].staged_id(found[1]))

    def _carry_ref(self, name: str, verdict: Verdict, reason: str) -> None:
        current, sync = self._round, self._refs
        mine, theirs, pair = sync.folder[name], sync.copy[name], current.pairs[self._prefix + name]
        version = of_bytes(theirs + b"\n") if theirs else Crossing(None)
        if verdict is AGREED:
            sync.agree(name)
        elif verdict is OUT and name.startswith("refs/replace/") and theirs:
            current.hold(pair, "it would make the host's git see other commits", version)
        elif verdict is OUT:
            sync.cross(name, theirs, out=True)
        else:
            if verdict is CONFLICT and theirs and not name.startswith("refs/remotes/"):
                current.set_aside(pair, reason, version)
                stashed = self._only_stashed_inside() if name == STASH else ()
                for commit in dict.fromkeys([theirs, *stashed]):
                    self._rescue(name.removeprefix("refs/"), commit)
            sync.cross(name, mine, out=False)

    def _only_stashed_inside(self) -> list[bytes]:
        users, theirs = (
            refs.stashes(side.contents(f"{self._prefix}logs/{STASH}") or b"")
            for side in (self._round.folder, self._round.copy)
        )
        return sorted({*theirs} - {*users})

    def _rescue(self, label: str, commit: bytes) -> None:
        """Keep a commit reachable in the user's repository."""
        if not commit.startswith(b"ref: "):
            name = f"refs/realm/held/{label}-{commit[:8].decode()}"
            self._round.fresh(self._prefix + name)
            for out in (True, False):
                self._refs.cross(name, commit, out=out)
            self._rescued.append(name)

    def _carry_file(
        self, pair: Pair, verdict: Verdict, three: tuple[Entry | None, ...], reason: str
    ) -> None:
        current, out = self._round, verdict is OUT
        source, version = (pair.copy, three[2]) if out else (pair.folder, three[1])
        side = current.copy if out else current.folder
        pair.note, pair.exact = version.digest if version else b"", True
        if verdict is AGREED:
            current.settle(pair)
            return
        data = self._read.get((side.name, pair.path))
        if source and source.kind != FOLDER and data is None:
            data = side.read(pair.path, source)
        is_odd = kind_of(source) not in (FILE, FOLDER, None)
        if out and (is_odd or self._runs_something(pair, data or b"")):
            pair.note = pair.row.note
            current.hold(pair, RUNS)
            return
        if verdict is CONFLICT and not self._replaced:
            current.set_aside(pair, reason)
            head = self._read.get(("copy", pair.path), b"") if pair.name == "HEAD" else b""
            if commit := refs.value_in(head):
                self._rescue("HEAD", commit)
        # git distrusts the entries that are as young as their index.
        (current.send if out else current.bring)(
            pair, Crossing(source, data, keeps_time=pair.name == "index")
        )
        if pair.name == "stash" and source:
            add_folders(current, pair.path, self._top, out=out)

    def _runs_something(self, pair: Pair, data: bytes) -> bool:
        if not (pattern := _RUNNING.get(pair.name)):
            return False
        users = self._round.folder.contents(pair.path) or b""
        return not {*re.findall(pattern, data, re.MULTILINE)} <= {
            *re.findall(pattern, users, re.MULTILINE)
        }

    def _remember_tips(self) -> None:
        """Of the user's, those of the local branches and of the remote ones with the same names."""
        current, sync = self._round, self._refs
        users = sync.first | sync.folder

        def is_followed(name: str) -> bool:
            local = f"refs/heads/{name.split('/', 3)[-1]}"
            return local in users or bool(current.base.refs(self._top, [local]))

        tips = [
            (value, True)
            for name, value in users.items()
            if name.startswith("refs/heads/")
            or (name.startswith("refs/remotes/") and is_followed(name))
        ]
        tips += [(value, False) for name, value in sync.copy.items() if value != users[name]]
        commits = [(one, by) for one, by in tips if one and not one.startswith(b"ref: ")]
        own_bytes.remember(current.recorder.store, self._top, commits)
