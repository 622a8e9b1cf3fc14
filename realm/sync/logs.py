"""What the sandbox adds to a log reaches the folder, though the user clears it or adds to it."""

from realm.history import lines
from realm.history.entries import FILE, Seen, is_gits, kind_of, seen_in
from realm.sync.base import LOG
from realm.sync.files import digest_on, stored_base
from realm.sync.host_run import HostRun
from realm.sync.round import Crossing, Pair, Round
from realm.sync.secrets import Secrets
from realm.sync.side import MAX_BYTES


class Logs:
    """While a job has one open, the two sides differ. Its note is the hash of the copy's."""

    def __init__(self, current: Round, secrets: Secrets, host_run: HostRun) -> None:
        self._round = current
        self._secrets = secrets
        self._host_run = host_run

    def decide(self) -> None:
        current = self._round
        current.include(current.base.with_role(LOG))
        pairs = (pair for pair in current.open.values() if pair.row.copy)
        current.each((p for p in pairs if p.row.role & LOG or p.folder_changed), self._decide)

    def _decide(self, pair: Pair) -> None:
        current, mine, theirs, before = self._round, pair.folder, pair.copy, seen_in(pair.row.copy)
        was_one = bool(pair.row.role & LOG)
        if not (theirs and before and self._may_be_one(pair, theirs, before)):
            pair.folder_changed |= was_one
            return
        is_open = current.copy.is_in_use(pair.path)
        if not (is_open or theirs.size > before.size):
            if was_one and self._has_only_grown(pair, theirs, before):
                pair.overrule()
            return
        if not self._has_only_grown(pair, theirs, before):
            return
        whole = b"".join(current.copy.chunks(pair.path, theirs, growing=True))
        users, added = current.folder.contents_of(pair.path, mine) or b"", whole[before.size :]
        if users == whole or not (lines.is_text(whole) and lines.is_text(users)):
            return
        joined = users + added
        seen = Seen(FILE, (mine or theirs).mode, len(joined), theirs.mtime_ns)
        current.settle(pair)
        if added:
            current.send(pair, Crossing(seen, joined, "append" if mine else "replace"))
        if is_open:
            pair.role, pair.note = LOG, digest_on(current.copy, pair.path, theirs)
        else:
            current.bring(pair, Crossing(seen, joined))

    def _may_be_one(self, pair: Pair, theirs: Seen, before: Seen) -> bool:
        path, is_same_file = pair.path, (theirs.kind, theirs.inode) == (FILE, before.inode)
        if not is_same_file or kind_of(pair.folder) not in (FILE, None) or pair.row.role & ~LOG:
            return False
        if not before.size <= theirs.size <= MAX_BYTES - (pair.folder.size if pair.folder else 0):
            return False
        if not (pair.row.role or pair.copy_changed or self._round.moment.busy):
            return False
        if is_gits(path) or self._secrets.is_suspect(path) or self._host_run.objection(path, FILE):
            return False
        if pair.row.role or pair.name.endswith((".log", ".out")):
            return True
        found, ignored = self._secrets.repositories.around(path), self._round.rules.git.ignored
        is_changing = pair.copy_changed or self._round.copy.is_in_use(path)
        return bool(is_changing and found and found[0].may_ignore(found[1], ignored))

    def _has_only_grown(self, pair: Pair, theirs: Seen, before: Seen) -> bool:
        base = None if pair.row.role else stored_base(self._round, pair)
        start = theirs._replace(size=before.size)
        known = base.digest if base else pair.row.note
        return digest_on(self._round.copy, pair.path, start) == known
