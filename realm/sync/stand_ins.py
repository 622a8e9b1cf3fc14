"""Gives the copy a stand-in for each secret, and keeps stand-ins from going out."""

import re
import time
from contextlib import suppress
from functools import partial

from realm.history.entries import FILE, FOLDER, LINK, Seen, kind_of, seen_in
from realm.history.objects import digest_of
from realm.policy import secrets as names
from realm.sync import notices
from realm.sync.base import SECRET, Row
from realm.sync.host_run import HostRun
from realm.sync.round import A_MOMENT, Crossing, Pair, Round
from realm.sync.secrets import Secrets
from realm.text import abbreviate
from realm.workspace.tree import parent_of

YOUNG_NS = 1_000_000_000
_COMPARED_BYTES = 1 << 20
_LINE_START = re.compile(rb"^[ \t]*([^=:\r\n]{3,})", re.MULTILINE)
#: A secret's note is its stand-in's hash, and then this if git tracks it.
_TRACKED = b"tracked"


def is_tracked(row: Row) -> bool:
    return row.note[32:] == _TRACKED


def _identity(seen: Seen) -> tuple[int, int, int]:
    return seen.inode, seen.size, seen.mtime_ns


class StandIns:
    def __init__(self, current: Round, secrets: Secrets, host_run: HostRun) -> None:
        self._round = current
        self._secrets = secrets
        self._host_run = host_run
        self._rows = current.base.with_role(SECRET)
        self._new: list[str] = []
        self._edited: list[str] = []

    def decide(self) -> None:
        current, secrets = self._round, self._secrets
        if self._rows and any(
            p.name == "index" and p.folder_changed for p in current.open.values()
        ):
            self.doubt(list(self._rows))
        for pair in list(current.open.values()):
            is_link = pair.folder_changed and kind_of(pair.folder) == LINK
            if is_link and current.rules.is_secret(pair.path) and (to := secrets.follow(pair.path)):
                self.doubt([to])
        self._keep_copies_in()
        # Twice: a secret that comes later may show an earlier file to be a hard link to it.
        current.each(self._suspects(), self._decide)
        current.each([pair for pair in self._suspects() if not pair.exact], self._decide)
        if secrets.hidden:
            beside = set(map(parent_of, secrets.hidden))
            current.each(
                [p for p in current.open.values() if parent_of(p.path) in beside], self._delay
            )
        if self._new and not current.first:
            current.notices.append(notices.about_secrets(self._new, "now hidden as a secret"))
        if self._edited:
            what = "a stand-in for a secret was changed, and that stays in the sandbox"
            current.notices.append(notices.about_secrets(self._edited, what))

    def doubt(self, paths: list[str]) -> None:
        for pair in self._round.include(paths):
            pair.folder_changed |= kind_of(pair.folder) == FILE

    def _suspects(self) -> list[Pair]:
        is_suspect = self._secrets.is_suspect
        return [
            pair
            for pair in self._round.open.values()
            if pair.row.role & SECRET
            or ((seen := pair.folder) and seen.kind == FILE and is_suspect(pair.path, seen.inode))
        ]

    def _decide(self, pair: Pair) -> None:
        seen, hidden, was_secret = pair.folder, False, pair.row.role & SECRET
        if not seen or seen.kind != FILE:
            self._secrets.forget(pair.path)
        elif pair.folder_changed:
            hidden, pair.data = self._secrets.judge(pair.path, _identity(seen))
        else:
            hidden = bool(was_secret)
        if hidden and was_secret and not pair.copy and self._round.deleting:
            # To bring it back now would make the `rm -r` fail.
            self._round.wait(pair.path)
        elif seen and hidden:
            self._stand_in(pair, seen)
        elif was_secret:
            pair.overrule()
        pair.exact = True

    def _stand_in(self, pair: Pair, secret: Seen) -> None:
        current, was_secret = self._round, pair.row.role & SECRET
        is_there = kind_of(pair.copy) == FILE
        data, tracked = self._secrets.stand_in(pair.path)
        pair.role, pair.note = SECRET, digest_of(data) + _TRACKED * tracked
        # To open it would pass for a command's reading it.
        is_known = was_secret and not pair.copy_changed and pair.note == pair.row.note
        is_same = bool(pair.copy and is_there and pair.copy.size == len(data)) and (
            is_known or current.copy.contents_of(pair.path, pair.copy) == data
        )
        if not was_secret:
            self._new.append(pair.path)
            if pair.copy_changed and pair.copy and not is_same:
                current.set_aside(pair, "you have a secret at this path")
        elif (
            is_there
            and not is_same
            and (pair.note, secret.stamp()) == (pair.row.note, pair.row.folder)
        ):
            self._edited += [pair.path] * pair.copy_changed
            is_same = True
        if is_same:
            current.settle(pair)
            return
        seen = Seen(FILE, secret.mode & 0o777 | 0o400, len(data), secret.mtime_ns)
        current.bring(
            pair, Crossing(seen, data, "purge" if kind_of(pair.copy) == FOLDER else "replace")
        )

    def _keep_copies_in(self) -> None:
        """A stand-in under another name stays inside, unless its whole folder was renamed."""
        current, by_identity = self._round, {}
        by_size: dict[int, set[bytes]] = {}
        for path, row in self._rows.items():
            if seen := seen_in(row.copy):
                by_identity[_identity(seen)] = path
                if seen.size and not is_tracked(row):
                    by_size.setdefault(seen.size, set()).add(row.note[:32])
        kept = []

        def check(pair: Pair) -> None:
            assert pair.copy
            source, digests = by_identity.get(_identity(pair.copy)), by_size.get(pair.copy.size)
            if source and self._went_with_its_folder(source, pair):
                return
            if source or (
                digests and digest_of(current.copy.read(pair.path, pair.copy)) in digests
            ):
                if pair.folder_changed:
                    pair.overrule()
                else:
                    kept.append(pair.path)
                    current.settle(pair)

        if by_identity:
            changed = (
                p for p in current.open.values() if p.copy_changed and kind_of(p.copy) == FILE
            )
            current.each([pair for pair in changed if pair.path not in self._rows], check)
        pairs = filter(None, map(current.open.get, self._rows))
        sources = {p.path: by_identity.get(_identity(p.copy), p.path) for p in pairs if p.copy}
        if swapped := sorted(path for path, source in sources.items() if source != path):
            current.notices.append(
                "a command moved stand-ins onto one another, but your secrets have stayed where "
                f"they were; move them yourself if need be: {abbreviate(swapped)}"
            )
        if kept:
            current.notices.append(
                f"a copy of a secret's stand-in stays in the sandbox: {abbreviate(kept)}"
            )

    def _went_with_its_folder(self, source: str, new: Pair) -> bool:
        current, rules = self._round, self._round.rules
        old, parent = current.pairs.get(source), current.pairs.get(parent_of(source))
        if not (old and parent and old.name == new.name and old.folder) or old.copy or parent.copy:
            return False
        if (
            new.folder
            or old.folder_changed
            or not rules.is_secret(new.path)
            or rules.is_exposed(new.path)
        ):
            return False
        if self._host_run.objection(new.path, FILE):
            return False
        new.role, new.note = SECRET, old.row.note
        current.settle(old)
        current.settle(new)
        current.actions.append((new.path, partial(self._move, old, new)))
        return True

    def _move(self, old: Pair, new: Pair) -> None:
        self._round.settled.pop(old.path)
        self._round.waiting[old.path] = ""
        self._round.move_in_folder(old.path, new.path)
        old.folder, new.folder = None, self._round.folder.look(new.path)
        del self._round.waiting[old.path]
        self._round.settle(old)
        self._secrets.forget(old.path)
        if new.folder:
            self._secrets.judge(new.path, _identity(new.folder))

    def _delay(self, pair: Pair) -> None:
        """A new file beside a secret may be an editor's temporary copy of it, and soon be gone."""
        seen, before = pair.folder, seen_in(pair.row.folder)
        if not (pair.folder_changed and seen and seen.kind == FILE) or (before and before.size):
            return
        is_young = abs(time.time_ns() - seen.ctime_ns) < YOUNG_NS
        if (
            is_young
            and pair.data is None
            and (self._round.moment.live or self._resembles_one(pair, seen))
        ):
            self._round.wait(pair.path, patience=YOUNG_NS / 1e9 + A_MOMENT)
        pair.exact = True

    def _resembles_one(self, pair: Pair, seen: Seen) -> bool:
        if not 0 < seen.size <= _COMPARED_BYTES or names.is_template(pair.name):
            return False
        folder, parent = self._round.folder, parent_of(pair.path)
        own = set(_LINE_START.findall(folder.read(pair.path, seen)))
        for path in [one for one in self._secrets.hidden if parent_of(one) == parent][:20]:
            with suppress(OSError):
                theirs = set(_LINE_START.findall(folder.contents(path) or b""))
                if own and 2 * len(own & theirs) >= min(len(own), len(theirs)) > 0:
                    return True
        return False
