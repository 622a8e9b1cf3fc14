"""Finds the paths that a round has to look at."""

import os
import time
from collections.abc import Collection
from contextlib import suppress

from realm import workers
from realm.history.entries import FILE, FOLDER, is_gits, kind_of
from realm.policy.dependencies import is_package
from realm.sync import first_copy, notices
from realm.sync.base import HELD, MOUNT, SECRET, Base
from realm.sync.mounts import Mounts
from realm.sync.round import Round
from realm.sync.scan import Scan
from realm.sync.secrets import Secrets
from realm.sync.side import Side
from realm.sync.untouched import is_untouched
from realm.workspace import watcher
from realm.workspace.tree import ancestors, parent_of
from realm.workspace.watcher import Hints, Listener

#: How long the copy must go without a deletion before any is sent while something runs.
BURST_SECONDS = 0.25
# Fewer take less time to scan than a process takes to start.
_MANY_FOLDERS = 300
_MANY_DELETIONS, _GLANCE_SECONDS = 4, 0.02


class Changes:
    def __init__(
        self, base: Base, mounts: Mounts, secrets: Secrets, in_folder: Listener, in_copy: Listener
    ) -> None:
        self._base = base
        self._mounts = mounts
        self._secrets = secrets
        self._listeners = {"folder": in_folder, "copy": in_copy}
        self._said: set[str] = set()
        self._deleted_at = 0.0
        #: When the host last added to a dependency folder.
        self.installed_at = 0.0
        #: The settings that decide what is secret and what is mounted, as the round had them.
        self.policy = ""

    def find(self, current: Round, in_folder: Hints, in_copy: Hints, *, is_new: bool) -> None:
        """`is_new` is the first round since the copy was opened."""
        rules = current.rules
        self.policy = repr(
            (rules.hide, rules.outer_hide, rules.expose, sorted(self._mounts.pinned))
        )
        is_other_policy = self._base.notes.get("policy", self.policy) != self.policy
        if is_other_policy:
            in_folder.add(Hints(True, written=set(self._mounts.pinned)))
        if self._mounts.current:
            self._follow_mounts(current, in_folder, in_copy)
        since = self._base.notes.get("settled_ns") if is_new and not self._is_blind else None
        if since and len(folders := self._base.folders_in_copy()) > _MANY_FOLDERS:
            mine = self._scan_beside_a_check(current, in_folder, in_copy, folders, since)
        else:
            mine = self._scan(current, current.folder, in_folder)
        theirs = self._scan(current, current.copy, in_copy)
        if current.first:
            current.plain = first_copy.take_plain(mine.changed, self._secrets)
        for side, scan in () if current.first else ((current.folder, mine), (current.copy, theirs)):
            scan.changed |= self._gone_meanwhile(side, scan)
        current.add(mine.changed, theirs.changed)
        # A crash has left those.
        for path in theirs.temporary if is_new else ():
            folder, name = current.copy.tree.at(path)
            os.unlink(name, dir_fd=folder)
        if is_other_policy:
            named = filter(rules.is_secret, self._base.stamps_beneath("folder", ""))
            for pair in current.include([*self._base.with_role(SECRET), *named]):
                pair.folder_changed = True

    @property
    def _is_blind(self) -> bool:
        return self._listeners["copy"].blind

    def _scan_beside_a_check(
        self, current: Round, in_folder: Hints, in_copy: Hints, folders: list[str], since_ns: int
    ) -> Scan:
        """Scan the folder, while another core finds out whether the copy needs a scan at all."""
        tree, listener = current.copy.tree, self._listeners["copy"]
        for path in ("", *folders):
            # The check finds one that is gone.
            with suppress(OSError):
                listener.watch(tree.folder(path), path)
        job = [tree.root, *tree.grafts.values()], since_ns
        with workers.started(is_untouched, [job]) as wait:
            scan = self._scan(current, current.folder, in_folder)
            in_copy.everything = self._is_blind or wait(current.recorder.advance) != [True]
        return scan

    def judge_anew(self, current: Round) -> None:
        """Under other rules, a held change may be free to go, or a mount may have to."""
        for pair in current.include(self._base.with_role(HELD | MOUNT)):
            pair.copy_changed |= bool(pair.row.role & HELD and not pair.folder_changed)

    def _follow_mounts(self, current: Round, in_folder: Hints, in_copy: Hints) -> None:
        mounts = self._mounts
        found = ((path, mounts.holder_of(parent_of(path))) for path in in_folder.paths)
        holders = {path: holder for path, holder in found if holder and holder not in mounts.pinned}
        if current.moment.attended:
            current.touched.update(holders[path] for path in filter(is_package, holders))
        if installed := holders.keys():
            mounts.installed |= installed
            self.installed_at = time.monotonic()
        # Nothing can appear in a mount point while it is one.
        in_copy.paths |= set(filter(None, (mounts.holder_of(parent_of(p)) for p in in_copy.paths)))

    def _scan(self, current: Round, side: Side, hints: Hints) -> Scan:
        listener = self._listeners[side.name]
        scan = Scan(side, listener, self._base, self._mounts, current.recorder.advance).run(hints)
        special = [path for path in scan.special if path not in self._said and not is_gits(path)]
        if special and not current.first:
            current.notices.append(notices.not_crossing(special, side.name))
        if unknown := [path for path in scan.unknown if path not in self._said]:
            current.notices.append(notices.not_looked_into(unknown, side.name))
        self._said.update(scan.special, scan.unknown)
        return scan

    def _gone_meanwhile(self, side: Side, scan: Scan) -> dict[str, None]:
        """A folder may have been moved into a new one just before that was scanned."""
        if FOLDER not in map(kind_of, scan.changed.values()):
            return {}
        rows = self._base.rows(self._peek(side.name).paths - scan.changed.keys()).items()
        were = (p for p, row in rows if (getattr(row, side.name) or b"")[:1] == FOLDER)
        gone = []
        for path in were:
            with suppress(PermissionError):
                gone += [path] * (not is_gits(path) and not side.look(path))
        inside = (path for top in gone for path in self._base.stamps_beneath(side.name, top))
        return dict.fromkeys([*gone, *inside])

    def _peek(self, side: watcher.Side = "copy") -> Hints:
        """What has changed since the round began. The next round still hears of it."""
        listener = self._listeners[side]
        listener.give(hints := listener.take())
        return hints

    def find_objects(self, current: Round) -> None:
        hints = self._peek()
        wanted = {path for path in hints.paths if "/objects/" in f"{path}/"}
        # A scan starts only from a folder that the base has.
        above = filter(None, map(current.pairs.get, {up for p in wanted for up in ancestors(p)}))
        wanted.update(pair.path for pair in above if not pair.row.copy)
        changed = self._scan(current, current.copy, Hints(hints.everything, wanted)).changed
        found = {p: seen for p, seen in changed.items() if "/objects/" in p}
        current.add({}, {path: seen for path, seen in found.items() if kind_of(seen) == FILE})

    def is_deleting(self, current: Round, known: Collection[str]) -> bool:
        """Whether a burst of deletions is under way. `known` are those of earlier rounds."""
        moment, now = current.moment, time.monotonic()
        changed = (pair for pair in current.pairs.values() if pair.copy_changed and not pair.copy)
        gone = {pair.path for pair in changed if pair.row.copy and pair.row.folder}
        if not gone:
            return False
        if gone.difference(known):
            self._deleted_at = now
        if moment.live or (moment.busy and not moment.attended):
            return now - self._deleted_at < BURST_SECONDS
        # Someone who is clearing the state folder must not be taken for the command.
        if len(gone) >= _MANY_DELETIONS:
            time.sleep(_GLANCE_SECONDS)
        rows = self._base.rows(self._peek().paths - current.pairs.keys())
        return any(row.folder and not current.copy.look(path) for path, row in rows.items())
