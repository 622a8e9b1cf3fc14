"""A workspace's private copy, kept in step with the folder. It blocks, and takes one caller."""

import os
import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from realm.history.entries import FOLDER, LINK, Seen, kind_of, seen_in
from realm.history.recorder import Recorder
from realm.history.store import Cause
from realm.history.writer import NotNow, Outcome
from realm.policy.rules import Rules
from realm.sync import held, linked_files, notices
from realm.sync.base import HELD, LANDMARK, STALE, is_landmark
from realm.sync.changes import Changes
from realm.sync.databases import Databases
from realm.sync.files import Files
from realm.sync.git_folders import GitFolders
from realm.sync.git_refs import PackedCache
from realm.sync.host_run import HostRun
from realm.sync.logs import Logs
from realm.sync.mounts import Mounts
from realm.sync.place import Place, Untrusted
from realm.sync.renames import Renames
from realm.sync.repositories import Repositories
from realm.sync.round import Moment, Round
from realm.sync.secrets import Secrets
from realm.sync.side import Side
from realm.sync.stand_in_watch import StandInWatch
from realm.sync.stand_ins import StandIns
from realm.sync.transfer import Transfer
from realm.workspace.tree import ancestors
from realm.workspace.watcher import Hints, Listener, Watcher

_DELETING_SECONDS, _RETRY_SECONDS = 3, 0.01
_MAX_RESCANS = 8
_INSTALL_SECONDS = 1
# While something runs, the user's edits within this time are one checkpoint.
_EDITS_SECONDS = 30


@dataclass
class Report:
    """What a sync has to tell."""

    notices: list[str] = field(default_factory=list)
    #: The paths that are newly held, by reason.
    held: dict[str, list[str]] = field(default_factory=dict)
    #: The checkpoint that has the sandbox's changes.
    step: int | None = None
    has_sent: bool = False
    #: Whether the held changes may be other ones now.
    has_held: bool = False
    #: For a first copy, how much it has copied.
    is_first: bool = False
    files: int = 0
    bytes: int = 0

    def add(self, current: Round, transfer: Transfer) -> None:
        self.has_sent |= current.has_renamed or bool(current.touched)
        self.step = current.step
        self.has_sent |= bool(transfer.sent.done or current.rewritten)
        self.has_held |= bool(transfer.saving.held) or transfer.has_released
        self.notices += [one for one in current.notices if one not in self.notices]
        for reason, paths in transfer.saving.held.items():
            self.held.setdefault(reason, []).extend(paths)
        if current.first:
            sizes = [seen.size for seen in transfer.brought.done.values() if seen]
            self.is_first, self.files, self.bytes = True, len(sizes), sum(sizes)


class Copy:
    def __init__(self, place: Place, watcher: Watcher, secrets: Secrets, ignore_file: Path) -> None:
        self.place = place
        self.base = place.base
        self._secrets = secrets
        self.in_folder, self.in_copy = watcher.listen(), watcher.listen("copy")
        self.mounts = Mounts(self.base, secrets, self.in_folder)
        self._changes = Changes(self.base, self.mounts, secrets, self.in_folder, self.in_copy)
        self._stand_ins = StandInWatch(ignore_file, self.in_copy)
        self._host_run: HostRun | None = None
        self._packed: PackedCache = {}
        #: What could not cross yet, each with why if that is worth saying; and the errors.
        self.waiting: dict[str, str] = {}
        self.failed: dict[str, OSError] = {}
        #: Those of them that are the sandbox's work.
        self.unsent: set[str] = set()
        self._edits: tuple[int | None, float] = None, 0
        self._is_new = self._is_stale = True
        #: The waiting changes that the user has heard of.
        self._told: set[tuple[str, str]] = set()

    def close(self) -> None:
        with suppress(OSError, sqlite3.Error):
            now = self.place.clock()
            if not (self._is_new or self.waiting or self.in_copy.drain()):
                self.base.note(settled_ns=now)
        self.in_folder.close()
        self.in_copy.close()

    def host_run(self) -> HostRun:
        assert self._host_run
        return self._host_run

    def _has_rules(self, rules: Rules) -> bool:
        known = self._host_run
        return known is not None and (known.rules is rules or known.rules == rules)

    def is_behind(self, rules: Rules) -> bool:
        """Whether a sync could have anything to do. It costs one system call."""
        has_changed = self.in_folder.drain() or self.in_copy.hints or self.mounts.installed
        return bool(has_changed or self.waiting) or not self._has_rules(rules)

    def release_settled(self, recorder: Recorder) -> None:
        """Give the sandbox the user's version of each path whose held change is gone."""
        in_force = {one.path for one in held.listed(recorder.store) if one.in_force}
        rows = {p: row for p, row in self.base.with_role(HELD).items() if p not in in_force}
        self.base.put(
            {p: row._replace(role=row.role & ~HELD, folder=STALE) for p, row in rows.items()}
        )
        self.in_folder.give(Hints(paths=set(rows)))

    def sync(
        self, recorder: Recorder, rules: Rules, moment: Moment, is_safe: Callable[[], bool]
    ) -> Report:
        """At a command's barrier, it goes on until nothing is left that a short wait would help.

        `is_safe` tells whether the history's store is still in place.
        """
        report, rescans = Report(step=moment.cause.extends), 0
        if self._is_new:
            self.release_settled(recorder)
        current = self._round(recorder, rules, moment, report, is_safe)
        started = time.monotonic()
        while True:
            patience = max(0, *current.patience.values(), _DELETING_SECONDS * current.deleting)
            if current.again and rescans < _MAX_RESCANS:
                rescans += 1
            elif not moment.live and time.monotonic() - started < patience:
                time.sleep(_RETRY_SECONDS)
                recorder.advance()
            else:
                break
            current = self._round(recorder, rules, moment, report, is_safe)
        if not self.failed:
            self.base.note(complete=True)
        if self._separate_installed(recorder, moment) and self.in_folder.hints:
            self._round(recorder, rules, moment, report, is_safe)
        self._secrets.save()
        if not moment.live:
            told = {(p, why) for p, why in self.waiting.items() if why and p not in self.failed}
            report.notices += notices.waiting(told - self._told)
            self._told = told
        return report

    def _round(
        self,
        recorder: Recorder,
        rules: Rules,
        moment: Moment,
        report: Report,
        is_safe: Callable[[], bool],
    ) -> Round:
        if not self.place.is_in_place():
            raise Untrusted("a part of the copy was deleted")
        in_folder, in_copy = self.in_folder.take(), self.in_copy.take()
        try:
            with recorder.tree() as mine, self.place.tree() as theirs:
                sides = (
                    Side("folder", mine, recorder.advance),
                    Side("copy", theirs, recorder.advance),
                )
                current = Round(*sides, self.base, recorder, rules, moment)
                current.step = report.step
                self._find(current, in_folder, in_copy)
                self._decide(current)
                if current.outward and not (self.place.is_in_place() and is_safe()):
                    raise Untrusted("a part of Realm's state was deleted")
                report.add(current, self._carry_out(current))
        except BaseException:
            self.in_folder.give(in_folder)
            self.in_copy.give(in_copy)
            raise
        finally:
            if os.access(self.place.scratch, os.F_OK):
                shutil.rmtree(self.place.scratch, ignore_errors=True)
        self._is_new = False
        return current

    def _find(self, current: Round, in_folder: Hints, in_copy: Hints) -> None:
        self._secrets.repositories.look_again()
        self.mounts.use(current.rules)
        in_folder.paths |= self.waiting.keys()
        in_copy.paths |= self.waiting.keys()
        self._changes.find(current, in_folder, in_copy, is_new=self._is_new)
        for pair in current.include(self.waiting):
            pair.copy_changed |= pair.path in self.unsent and not pair.folder_changed
        if not self._has_rules(current.rules):
            self._changes.judge_anew(current)
        self.place.require_trusted(current, self.unsent, self._is_new)
        current.deleting = self._changes.is_deleting(current, self.waiting)

    def _decide(self, current: Round) -> None:
        folders = GitFolders(current)
        host_run = self._current_host_run(current, folders)
        Renames(current, folders, host_run, self._secrets, self.mounts).carry_out()
        self._is_stale |= current.has_renamed
        # Secrets first: a folder with a hard link to one in it is not mounted.
        StandIns(current, self._secrets, host_run).decide()
        self.mounts.decide(current, host_run)
        look_again = partial(self._changes.find_objects, current)
        Repositories(current, folders, host_run, self._packed, look_again).decide()
        Databases(current, host_run, self.place.scratch).decide()
        Logs(current, self._secrets, host_run).decide()
        Files(current, self._secrets, host_run).decide()

    def _current_host_run(self, current: Round, folders: GitFolders) -> HostRun:
        changed = [pair for pair in current.pairs.values() if pair.folder_changed]
        self._is_stale |= any(
            _tells_what_runs(pair.path, pair.folder, seen_in(pair.row.folder)) for pair in changed
        )
        if self._is_stale or not (
            self._has_rules(current.rules) and self.host_run().stamps.holds()
        ):
            seen = {p: seen_in(row.folder) for p, row in self.base.with_role(LANDMARK).items()}
            seen |= {pair.path: pair.folder for pair in changed}
            links = [path for path, one in seen.items() if kind_of(one) == LINK]
            repositories = [one for one in folders.all() if seen.get(os.path.join(one, "HEAD"))]
            self._host_run, self._is_stale = HostRun(current.rules, repositories, links), False
        return self.host_run()

    def _carry_out(self, current: Round) -> Transfer:
        edits, since = self._edits
        if not current.moment.live or time.monotonic() - since > _EDITS_SECONDS:
            edits, since = None, time.monotonic()
        (transfer := Transfer(current, Cause(extends=edits))).run()
        self._edits = transfer.edits if current.moment.live else None, since
        self.base.note(policy=self._changes.policy)
        self._is_stale |= any(
            _tells_what_runs(path, seen, current.pairs[path].folder)
            for path, seen in transfer.sent.done.items()
        )
        self._dismiss(current, current.folder, transfer.sent, self.in_folder)
        self._dismiss(current, current.copy, transfer.brought, self.in_copy)
        for listener in (self.in_folder, self.in_copy):
            listener.give(Hints(paths=set(current.again)))
        self.waiting, self.failed = current.waiting, current.failed
        pairs = filter(None, map(current.pairs.get, current.waiting))
        self.unsent = {pair.path for pair in pairs if pair.copy_changed}
        self._stand_ins.follow(current)
        return transfer

    def _dismiss(self, current: Round, side: Side, outcome: Outcome, listener: Listener) -> None:
        """Drop the hints of Realm's own writing, and watch the folders that it has made."""
        if not outcome.done:
            return
        made = [path for path, seen in outcome.done.items() if kind_of(seen) == FOLDER]
        if current.first and side is current.copy:
            for path in sorted(made):
                with suppress(OSError):
                    listener.watch(side.tree.folder(path), path)
            listener.take()
            return
        listener.dismiss(explains := outcome.explains(side.tree))
        if side is current.folder:
            current.recorder.watcher.dismiss(explains)
        listener.give(Hints(paths=set(made)))

    def _separate_installed(self, recorder: Recorder, moment: Moment) -> bool:
        """Once the host's installer is done, or a command is about to start. Says if it was."""
        mounts, quiet = self.mounts, time.monotonic() - self._changes.installed_at
        is_due = quiet > _INSTALL_SECONDS if moment.live else not moment.attended
        if is_due := is_due and bool(mounts.installed):
            with recorder.tree() as tree, suppress(NotNow):
                for path in filter(None, set(map(mounts.holder_of, mounts.installed))):
                    linked_files.watch(tree, path, self.in_folder)
                tops = [p for p in mounts.installed if mounts.installed.isdisjoint(ancestors(p))]
                for top in sorted(tops):
                    has_secret = linked_files.separate(tree, [top], self._secrets, recorder.advance)
                    if has_secret and (holder := mounts.holder_of(top)):
                        mounts.ordinary.add(holder)
                        self.in_folder.give(Hints(paths={holder}))
                self.in_folder.dismiss(Outcome().explains(tree))
                mounts.installed = set()
        return is_due


def _tells_what_runs(path: str, now: Seen | None, before: Seen | None) -> bool:
    """A symlink, a config file, or a repository that is new."""
    if LINK in (kind_of(now), kind_of(before)):
        return True
    return is_landmark(path) and not (before and path.endswith("HEAD"))
