"""Decides for the plain files, symlinks and folders, which are all that the other steps leave."""

from blake3 import blake3

from realm.history import lines
from realm.history.entries import FILE, FOLDER, LINK, Entry, Seen, is_gits, kind_of, seen_in
from realm.history.objects import CHUNK, Damaged, Reader
from realm.policy.dependencies import MARKERS
from realm.sync.base import HELD
from realm.sync.host_run import READ_ONLY, RUNS, HostRun
from realm.sync.own_bytes import OwnBytes
from realm.sync.reconcile import AGREED, CONFLICT, IN, OUT, Verdict, reconcile
from realm.sync.round import MOUNTED, Crossing, Pair, Round, of_bytes
from realm.sync.secrets import Secrets
from realm.sync.side import Side
from realm.workspace.tree import MAX_DEPTH, ancestors, is_too_deep, parent_of

BOTH_CHANGED = "you changed it too"
GIT_CHANGED = "you and the sandbox both changed git's state"
MASS_DELETION = "a job deleted over half of the project"
_UNKNOWN = Entry(b"?", 0)
_PRESENT = Entry(FILE, 0)
_WHOLE_FOLDERS = ("/.jj/", "/.hg/", "/reftable/")
_FEW_DELETIONS = 2
_MERGED_BYTES = 1 << 20

#: The base's, the folder's and the copy's.
Three = tuple[Entry | None, Entry | None, Entry | None]


def digest_on(side: Side, path: str, seen: Seen) -> bytes:
    """Of so much of a file as was `seen`, as the store would have it."""
    parts = [blake3(chunk).digest() for chunk in side.chunks(path, seen, growing=True)]
    return parts[0] if 0 < seen.size <= CHUNK else blake3(b"".join(parts)).digest()


def stored_base(current: Round, pair: Pair) -> Entry | None:
    """The version that both sides last agreed on, if the history still has it as the latest."""
    entry, stamp = current.recorder.store.lookup(pair.path)
    is_base = entry and stamp == pair.row.folder and entry.kind in (FILE, LINK)
    return entry if is_base and not pair.row.role & HELD else None


def _version(seen: Seen | None, name: bytes) -> Entry | None:
    return seen and Entry(seen.kind, seen.mode & 0o777 * (seen.kind != LINK), seen.size, name)


def versions(current: Round, pair: Pair) -> Three:
    """Contents are read only where they can make a difference."""
    mine, theirs = pair.folder, pair.copy
    folder, copy = _version(mine, b"folder"), _version(theirs, b"copy")
    if mine and theirs and copy and _are_equal(current, pair, mine, theirs):
        copy = copy._replace(digest=b"folder")
    if not (pair.folder_changed and pair.copy_changed):
        return copy if pair.folder_changed else folder, folder, copy
    sides = (
        (current.copy, theirs, pair.row.copy, copy),
        (current.folder, mine, pair.row.folder, folder),
    )
    for _, seen, stamp, version in sides:
        if (seen and seen.stamp()) == stamp:
            return version, folder, copy
    base = stored_base(current, pair) if folder != copy else None
    for side, seen, _, version in sides:
        is_alike = base and version and version[:3] == base[:3]
        if base and seen and is_alike and digest_on(side, pair.path, seen) == base.digest:
            return version, folder, copy
    return _UNKNOWN, folder, copy


def _are_equal(current: Round, pair: Pair, mine: Seen, theirs: Seen) -> bool:
    if (mine.kind, mine.size) != (theirs.kind, theirs.size) or mine.kind == FOLDER:
        return mine.kind == theirs.kind == FOLDER
    try:
        return current.copy.starts_with(pair.path, theirs, current.folder.chunks(pair.path, mine))
    except PermissionError:
        # Only its mode has changed, to one that keeps Realm from reading it.
        rows = seen_in(pair.row.folder), seen_in(pair.row.copy)
        now = [(one.inode, one.size, one.mtime_ns) for one in (mine, theirs)]
        return now == [one and (one.inode, one.size, one.mtime_ns) for one in rows]


def crossing(current: Round, pair: Pair, three: Three, *, out: bool) -> Crossing:
    """The least that gives the other side this side's version."""
    source, target = (pair.copy, pair.folder) if out else (pair.folder, pair.copy)
    data = None if out else pair.data
    if not (out or source) and kind_of(target) == FOLDER and len(pair.path) > MAX_DEPTH:
        # What lies past the limit has never gone out, and goes with the rest of its tree.
        inner = (f"{pair.path}/{name}" for name in current.copy.names(pair.path))
        return Crossing(None, how="purge" if any(map(is_too_deep, inner)) else "replace")
    if not (source and target and source.kind == target.kind == FILE):
        return Crossing(source, data)
    before = seen_in(pair.row.copy if out else pair.row.folder)
    if three[1] and three[2] and three[1].digest == three[2].digest:
        mtime = 0 if before and before.mtime_ns == source.mtime_ns else source.mtime_ns
        is_older = bool(before and source.mtime_ns < before.mtime_ns)
        return Crossing(source._replace(mtime_ns=mtime), data, "touch", is_older or not mtime)
    if before and before.inode == source.inode and source.size > target.size and not pair.exact:
        reader, other = (current.copy, current.folder) if out else (current.folder, current.copy)
        if reader.starts_with(pair.path, source, other.chunks(pair.path, target)):
            return Crossing(source, data, "append")
    return Crossing(source, data)


class Files:
    def __init__(self, current: Round, secrets: Secrets, host_run: HostRun) -> None:
        self._round = current
        self._secrets = secrets
        self._host_run = host_run
        self._versions: dict[str, Three] = {}
        self._mass = False

    def decide(self) -> None:
        current = self._round
        self._widen()
        current.each(current.open.values(), self._compare)
        known = self._versions | self._decided_elsewhere()
        units = {path: unit for path in self._versions if (unit := _unit_of(path))}
        base, folder, copy = ({path: three[n] for path, three in known.items()} for n in range(3))
        verdicts = reconcile(base, folder, copy, units)
        self._mass = self._deletions(verdicts)
        in_order = sorted(current.open.values(), key=lambda pair: pair.path)
        current.each(in_order, lambda pair: self._carry(pair, verdicts[pair.path]))
        self._keep_folders_of_held_files()

    def _compare(self, pair: Pair) -> None:
        self._versions[pair.path] = versions(self._round, pair)

    def _widen(self) -> None:
        """Add the folders that a change needs, and what only the copy has in one that goes."""
        current = self._round
        for pair in list(current.open.values()):
            is_gone = _is_a_folders(pair.row.folder) and kind_of(pair.folder) != FOLDER
            if is_gone and parent_of(pair.path) not in current.waiting:
                inside = current.base.stamps_beneath("copy", pair.path)
                for one in current.include(inside.keys() - current.pairs.keys()):
                    one.overrule()
        wanted = [*current.open, *current.inward, *current.outward, *current.staying]
        parents = set(map(parent_of, wanted)) - {""}
        while parents := parents - current.pairs.keys():
            rows = current.base.rows(parents)
            lacking = parents - {p for p, row in rows.items() if all(map(_is_a_folders, row[:2]))}
            current.include(lacking)
            parents = set(map(parent_of, lacking)) - {""}

    def _decided_elsewhere(self) -> dict[str, Three]:
        """Only so that the folders around them stay, or are made."""
        current = self._round
        staying = [*current.staying, *(path for path, one in current.inward.items() if one.seen)]
        found: dict[str, Three] = dict.fromkeys(staying, (None, _PRESENT, None))
        found |= {path: (None, None, _PRESENT) for path, one in current.outward.items() if one.seen}
        parents = set(map(parent_of, found))
        return {
            path: three
            for path, three in found.items()
            if path not in parents and path not in self._versions
        }

    def _deletions(self, verdicts: dict[str, Verdict]) -> bool:
        """Whether over half of the project would go with no one watching."""
        current, moment = self._round, self._round.moment
        if moment.attended and not moment.live:
            return False
        pairs = [pair for pair in current.open.values() if verdicts[pair.path] is OUT]
        moved = {(pair.copy.inode, pair.copy.mtime_ns) for pair in pairs if pair.copy}
        gone = (
            seen_in(pair.row.copy) for pair in pairs if not pair.copy and not is_gits(pair.path)
        )
        count = sum(
            bool(one and one.kind == FILE and (one.inode, one.mtime_ns) not in moved)
            for one in gone
        )
        return count > _FEW_DELETIONS and 2 * count > current.base.count_files()

    def _carry(self, pair: Pair, verdict: Verdict) -> None:
        current, three = self._round, self._versions[pair.path]
        parent = current.pairs.get(parent_of(pair.path))
        lacks_room = parent and parent.path in current.waiting and pair.folder != pair.copy
        is_mounted = MOUNTED in (kind_of(pair.folder), kind_of(pair.copy))
        if is_mounted or (parent and lacks_room and not _is_folder_on_both_sides(parent)):
            current.wait(pair.path)
        elif verdict is AGREED:
            self._pass_on_a_touch(pair, three)
        elif verdict is OUT and not self._is_overruled(pair):
            self._send(pair, three, parent)
        elif verdict is not CONFLICT or not self._merge(pair):
            if verdict is not IN and not pair.minor:
                current.set_aside(pair, BOTH_CHANGED if verdict is CONFLICT else GIT_CHANGED)
            current.bring(pair, crossing(current, pair, three, out=False))
            if pair.folder and pair.folder.kind != kind_of(pair.copy) == FOLDER:
                self._give_way(pair)

    def _give_way(self, pair: Pair) -> None:
        """The user's file takes the place of a folder, whatever was decided for what is in that."""
        current, prefix = self._round, f"{pair.path}/"
        current.inward[pair.path] = current.inward[pair.path]._replace(how="purge")
        current.holds[:] = [one for one in current.holds if not one.path.startswith(prefix)]
        known = current.base.stamps_beneath("copy", pair.path)
        for inner in current.include({*known, *(p for p in current.pairs if p.startswith(prefix))}):
            if inner.copy and inner.copy_changed:
                current.set_aside(inner, BOTH_CHANGED)
            current.waiting.pop(inner.path, None)
            current.outward.pop(inner.path, None)
            inner.folder, inner.role = None, 0
            current.bring(inner, Crossing(None))

    def _is_overruled(self, pair: Pair) -> bool:
        tops = self._round.overruled
        is_within = any(top == "." or pair.path.startswith(f"{top}/") for top in tops)
        return is_within and not is_gits(pair.path)

    def _pass_on_a_touch(self, pair: Pair, three: Three) -> None:
        """`touch` is how people make a tool build or reload."""
        current = self._round
        current.settle(pair)
        is_one_sided = pair.folder_changed != pair.copy_changed
        if kind_of(pair.folder) == FILE and is_one_sided and not pair.vetted:
            touch = crossing(current, pair, three, out=pair.copy_changed)
            if touch.seen and touch.seen.mtime_ns and pair.row.folder and pair.row.copy:
                (current.send if pair.copy_changed else current.bring)(pair, touch)

    def _send(self, pair: Pair, three: Three, parent: Pair | None) -> None:
        current, kind = self._round, kind_of(pair.copy)
        takes_away = pair.folder is not None and kind != pair.folder.kind
        is_untouched = not pair.copy_changed and is_gits(pair.path)
        if is_untouched or not (pair.copy or pair.row.copy or pair.vetted):
            # What never was in the copy has not been deleted there.
            current.leave(pair)
        elif takes_away and (current.deleting or (self._mass and current.moment.attended)):
            current.wait(pair.path)
        elif self._mass and not pair.copy:
            current.hold(pair, MASS_DELETION)
        elif pair.copy and parent and self._is_a_held_folder(parent):
            reasons = (one.reason for one in current.holds if one.path == parent.path)
            current.hold(pair, next(reasons, RUNS))
        elif not self._is_held(pair):
            data, is_suspect = None, kind == FILE and self._secrets.is_suspect(pair.path)
            if pair.copy and is_suspect and not current.rules.is_exposed(pair.path):
                self._secrets.learn(data := current.copy.read(pair.path, pair.copy))
            current.send(pair, crossing(current, pair, three, out=True)._replace(contents=data))

    def _is_a_held_folder(self, pair: Pair) -> bool:
        role = pair.role or pair.row.role * (pair.path not in self._round.outward)
        return bool(role & HELD) and kind_of(pair.folder) != FOLDER

    def _is_held(self, pair: Pair) -> bool:
        """Hold it, or send the very bytes that were found to be the user's own."""
        current, kind = self._round, kind_of(pair.copy)
        reason = self._host_run.objection(pair.path, kind)
        is_unvetted = kind and not pair.vetted and is_gits(pair.path.casefold())
        is_marker = kind and not pair.folder and pair.name in MARKERS and "/" in pair.path
        if is_unvetted and not current.rules.is_exposed(pair.path):
            reason = RUNS
        elif is_marker and current.base.has_files_beneath(parent_of(pair.path)):
            reason = "it would make a folder with source in it pass for dependencies"
        elif reason == RUNS and kind != LINK:
            if {kind, kind_of(pair.folder)} <= {FOLDER, None}:
                return False
            data = current.copy.contents_of(pair.path, pair.copy)
            if kind != FOLDER and OwnBytes(current, self._host_run.absolute).allow(pair, data):
                current.send(pair, Crossing(pair.copy, data))
                return True
        if reason == READ_ONLY:
            current.set_aside(pair, reason)
            current.bring(pair, crossing(current, pair, self._versions[pair.path], out=False))
        elif reason:
            current.hold(pair, reason)
        return reason is not None

    def _merge(self, pair: Pair) -> bool:
        current, mine, theirs = self._round, pair.folder, pair.copy
        if not (mine and theirs and mine.kind == theirs.kind == FILE):
            return False
        if is_gits(pair.path) or _unit_of(pair.path) or self._is_overruled(pair):
            return False
        if self._host_run.objection(pair.path, FILE) or self._secrets.is_suspect(pair.path):
            return False
        base, found = stored_base(current, pair), self._secrets.repositories.around(pair.path)
        if not base or max(base.size, mine.size, theirs.size) > _MERGED_BYTES:
            return False
        if found and found[0].may_ignore(found[1], current.rules.git.ignored):
            return False
        try:
            old = Reader(current.recorder.store.db).read(base)
        except Damaged:
            return False
        merged = lines.merge(
            old, current.folder.read(pair.path, mine), current.copy.read(pair.path, theirs)
        )
        if merged is not None:
            both = of_bytes(merged, theirs.mode if mine.mode == base.mode else mine.mode)
            current.send(pair, both)
            current.bring(pair, both)
            current.notices.append(
                f"you and the sandbox both changed {pair.path}; it now has both changes"
            )
        return merged is not None

    def _keep_folders_of_held_files(self) -> None:
        """A folder neither goes from around a held deletion, nor comes for held files alone."""
        current = self._round
        kept = [one for one in current.holds if one.in_force or one.reason == READ_ONLY]
        around = {up: one for one in kept for up in ancestors(one.path)}
        for path in sorted(around.keys() & current.outward.keys(), reverse=True):
            pair, one = current.pairs[path], around[path]
            if kind_of(pair.copy) != FOLDER and one.in_force:
                del current.outward[path]
                current.hold(pair, one.reason)
            elif kind_of(pair.copy) != FOLDER:
                del current.outward[path]
                current.set_aside(pair, one.reason)
                current.bring(pair, Crossing(pair.folder))
            elif not pair.folder and not any(p.startswith(f"{path}/") for p in current.outward):
                del current.outward[path]


def _is_a_folders(stamp: bytes | None) -> bool:
    return stamp is not None and stamp[:1] == FOLDER


def _is_folder_on_both_sides(pair: Pair) -> bool:
    return kind_of(pair.folder) == kind_of(pair.copy) == FOLDER


def _unit_of(path: str) -> str | None:
    """Other tools' repositories, and git's reftable, cross whole or not at all."""
    full = f"/{path}"
    found = [full.partition(name)[0] + name for name in _WHOLE_FOLDERS if name in full]
    return found[0] if found and (is_gits(path) or "/reftable/" not in found[0]) else None
