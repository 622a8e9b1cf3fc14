"""A SQLite database crosses whole, through SQLite's own backup call if anything has it open."""

import errno
import os
import subprocess
from functools import partial
from pathlib import Path

from realm.guest.launch import python_argv
from realm.history import writer
from realm.history.entries import FILE, Entry, Seen, seen_in
from realm.history.writer import NotNow
from realm.sync.base import DATABASE
from realm.sync.database_jail import BUSY, CHANGED
from realm.sync.host_run import HostRun
from realm.sync.reconcile import AGREED, CONFLICT, OUT, reconcile
from realm.sync.round import Crossing, Pair, Round
from realm.sync.side import Side

SIDE_FILES = ("-wal", "-journal", "-shm")
BOTH_WROTE = (
    "you wrote to that database too, so the sandbox's latest transactions were rolled back and "
    "have to be run again"
)
_HEADER = b"SQLite format 3\0"
PAGE = 512
_SECONDS = 600


def _has_moved_on(seen: Seen | None, stamp: bytes | None) -> bool:
    """Opening a database changes its files' ctimes, and makes an empty log."""
    now, before = (
        (one.inode, one.size, one.mtime_ns) if one and one.size else None
        for one in (seen, seen_in(stamp))
    )
    return now != before


class Databases:
    def __init__(self, current: Round, host_run: HostRun, scratch: Path) -> None:
        self._round = current
        self._host_run = host_run
        self._scratch = scratch

    def decide(self) -> None:
        current = self._round
        beside = {
            p.path.rpartition("-")[0] for p in current.open.values() if p.path.endswith(SIDE_FILES)
        }
        current.include(beside)
        likely = (
            pair
            for pair in current.open.values()
            if pair.path in beside
            or pair.row.role & DATABASE
            or (
                (seen := pair.copy if pair.copy_changed else pair.folder)
                and seen.size
                and not seen.size % PAGE
            )
        )
        current.each(likely, partial(self._decide, beside))
        # Those that belong to a secret, or to a database that has to wait.
        for path in beside - current.open.keys():
            for one in (current.open.get(path + ending) for ending in SIDE_FILES):
                if one and path in current.waiting:
                    current.wait(one.path)
                elif one:
                    current.settle(one)

    def _is_one(self, side: Side, pair: Pair, seen: Seen | None, has_side_files: bool) -> bool:
        if not seen or seen.kind != FILE:
            return False
        if not seen.size:
            return has_side_files
        try:
            with open(side.tree.open(pair.path), "rb", buffering=0) as file:
                return file.read(len(_HEADER)) == _HEADER
        except PermissionError:
            return False

    def _decide(self, beside: set[str], pair: Pair) -> None:
        current = self._round
        sides = (current.folder, pair.folder), (current.copy, pair.copy)
        found = [
            self._is_one(side, pair, seen, pair.path in beside) for side, seen in sides if seen
        ]
        if not (all(found) and (found or pair.row.role & DATABASE)) or self._host_run.objection(
            pair.path, FILE
        ):
            return
        pair.exact = True
        logs = [current.fresh(pair.path + ending) for ending in SIDE_FILES]
        is_busy = [
            any(getattr(one, side.name) for one in logs) or side.is_in_use(pair.path)
            for side, _ in sides
        ]
        if any(is_busy) or pair.row.role & DATABASE:
            self._cross(pair, logs, *is_busy)
        for one in logs:
            current.settle(one)

    def _cross(
        self, pair: Pair, logs: list[Pair], busy_in_folder: bool, busy_in_copy: bool
    ) -> None:
        current, parts = self._round, [pair, *logs[:2]]
        in_folder = any(_has_moved_on(one.folder, one.row.folder) for one in parts)
        in_copy = any(_has_moved_on(one.copy, one.row.copy) for one in parts)
        if not (in_folder or in_copy) and bool(pair.folder) == bool(pair.copy):
            current.leave(pair)
            return
        snapshots: dict[str, str] = {}

        def version(side: Side, seen: Seen | None, is_changed: bool) -> Entry | None:
            if not seen or (pair.row.note and not is_changed):
                return seen and Entry(FILE, 0, 0, pair.row.note)
            snapshots[side.name] = file = self._new_file()
            return Entry(FILE, 0, 0, self._run(side, pair.path, file))

        folder, copy = (
            version(current.folder, pair.folder, in_folder),
            version(current.copy, pair.copy, in_copy),
        )
        base = Entry(FILE, 0, 0, pair.row.note) if pair.row.note else None
        if not base and pair.row.folder and pair.row.copy:
            base = folder if not in_folder else copy if not in_copy else Entry(b"?", 0)
        verdict = reconcile({pair.path: base}, {pair.path: folder}, {pair.path: copy})[pair.path]
        out = verdict is OUT
        source, target, winner, loser = (
            (current.copy, current.folder, copy, folder)
            if out
            else (current.folder, current.copy, folder, copy)
        )
        seen = pair.copy if out else pair.folder
        pair.role, pair.note = DATABASE, winner.digest if winner else b""
        if verdict is AGREED:
            current.settle(pair)
            return
        if verdict is CONFLICT and pair.copy:
            current.set_aside(pair, BOTH_WROTE, _snapshot(pair.copy, snapshots["copy"]))
        if seen and source.name not in snapshots:
            version_file = snapshots[source.name] = self._new_file()
            pair.note = self._run(source, pair.path, version_file)
        cross = current.send if out else current.bring
        if seen and loser and (busy_in_folder if out else busy_in_copy):
            current.settle(pair)
            current.actions.append(
                (
                    pair.path,
                    partial(self._write, target, pair, logs, loser.digest, snapshots[source.name]),
                )
            )
        elif out and not seen and current.deleting:
            current.wait(pair.path)
        elif not seen and target.is_in_use(pair.path):
            raise writer.in_use()
        else:
            cross(pair, _snapshot(seen, snapshots[source.name]) if seen else Crossing(None))
            # A log must not outlive its database, or it would be played into the next.
            for one in logs:
                if getattr(one, target.name):
                    cross(one, Crossing(None))

    def _write(
        self, side: Side, pair: Pair, logs: list[Pair], expected: bytes, source: str
    ) -> None:
        """Into a database that is open. The next round finds both sides the same."""
        current, paths = self._round, [pair.path, logs[0].path]
        if side is current.folder:
            current.save_first(paths)
        self._run(side, pair.path, self._new_file(), expected.hex(), source)
        if side is current.folder:
            current.rewritten += paths

    def _new_file(self) -> str:
        self._scratch.mkdir(0o700, exist_ok=True)
        return str(self._scratch / os.urandom(8).hex())

    def _run(self, side: Side, path: str, *arguments: str) -> bytes:
        folder, name = side.tree.at(path)
        argv = [
            *python_argv("realm.sync.database_jail"),
            str(folder),
            name,
            "jail" * (side.name == "copy"),
            *arguments,
        ]
        try:
            done = subprocess.run(
                argv,
                env={},
                capture_output=True,
                stdin=subprocess.DEVNULL,
                pass_fds=[folder],
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise OSError(errno.ETIMEDOUT, "SQLite did not finish") from None
        if done.returncode == CHANGED:
            raise writer.changed()
        if done.returncode == BUSY:
            raise NotNow(errno.EBUSY, "a program is in the middle of a transaction on it")
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise OSError(
                errno.ENOSPC if "disk is full" in said else errno.EIO, f"SQLite says: {said}"
            )
        return bytes.fromhex(done.stdout.decode())


def _snapshot(seen: Seen, file: str) -> Crossing:
    return Crossing(seen._replace(size=os.stat(file).st_size), scratch=file)
