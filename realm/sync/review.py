"""Shows the held changes beside the folder's files, and settles them."""

from collections.abc import Callable, Sequence
from typing import cast

from realm.git.objects import Objects, blob_id
from realm.history import patch
from realm.history.database import transaction
from realm.history.entries import FILE, FOLDER, LEFT_OUT, Change, Entry, is_gits, kind_of, seen_in
from realm.history.journal import Journal
from realm.history.objects import Reader, digest_of
from realm.history.recorder import Recorder
from realm.history.restore_plan import RestorePlan, is_chosen
from realm.history.restorer import Restorer
from realm.history.store import Cause
from realm.kernel import errors
from realm.kernel.errors import Code, RealmError
from realm.protocol import results
from realm.sync import held, own_bytes
from realm.sync.held import Held
from realm.text import abbreviate
from realm.workspace.tree import SHARED, ancestors

NOTHING_HELD = Code("NOTHING_HELD")
_SEARCHED_FILES, _SEARCHED_BYTES = 20, 1 << 20


class Review:
    """Of the held changes at or beneath the paths in `only`. Of several for a path, the latest."""

    def __init__(self, recorder: Recorder, only: Sequence[str]) -> None:
        self._recorder = recorder
        self._only = only
        self._all = [one for one in held.listed(recorder.store) if is_chosen(one.path, only)]
        self._latest = {one.path: one for one in self._all}
        self._now = recorder.read(self._latest)
        self._changes = {
            path: Change((now := self._now[path]) and now[0], one.entry)
            for path, one in self._latest.items()
        }
        self._fingerprint = digest_of(ascii(sorted(self._changes.items())).encode()).hex()

    def show(self, is_secret: Callable[[str], bool]) -> results.Review:
        objects = Reader(self._recorder.store.db)
        # One that the folder has come to agree with shows as no difference.
        changes = {
            p: one if one != (None, None) else Change(Entry(FILE, 0), None)
            for p, one in self._changes.items()
        }
        listed = patch.with_patches(
            objects, changes, self._recorder.advance, is_secret, with_git=True
        )
        rows = []
        for number, row in enumerate(listed["paths"]):
            one = self._latest[row["path"]]
            commit = self._carrier(one, objects) if number < _SEARCHED_FILES else None
            details = {"reason": one.reason, "in_force": one.in_force, "command": one.command}
            rows.append(
                cast(results.HeldChange, {**row, **details, "at": one.at, "commit": commit})
            )
        return {"held": rows, "more": listed["more"], "fingerprint": self._fingerprint}

    def _carrier(self, one: Held, objects: Reader) -> str | None:
        """The first commit that a command put on a branch with these bytes in it."""
        recorder, entry = self._recorder, one.entry
        top = SHARED if SHARED in recorder.grafts else ".git"
        tips = [commit for commit, users in own_bytes.tips_of(recorder.store, top) if not users]
        if not (tips and entry and entry.kind == FILE and entry.size <= _SEARCHED_BYTES) or is_gits(
            one.path
        ):
            return None
        name, folder = (
            blob_id(objects.read(entry), len(tips[0])),
            recorder.grafts.get(top, f"{recorder.workspace}/.git"),
        )
        with Objects(f"{folder}/objects", len(name)) as stored:
            return next(
                (
                    tip
                    for tip in tips
                    if (stored.file_at(tip.encode(), one.path) or [None])[0] == name
                ),
                None,
            )

    def require_as_shown(self, expect: str | None) -> None:
        if not self._all:
            what = f"no change to {abbreviate(list(self._only))}" if self._only else "no change"
            raise RealmError(NOTHING_HELD, f"{what} is held", "`realm review` lists those that are")
        if expect and expect != self._fingerprint:
            reason = "the held changes or your files changed since the preview, so nothing was done"
            raise RealmError(errors.LOCK_CONFLICT, reason, "run it again")

    def reject(self) -> None:
        with transaction(self._recorder.store.db):
            held.drop(self._recorder.store, self._all)

    def accept(self) -> tuple[int | None, dict[str, str]]:
        """Write them as one step. Gives that, and why each path that stays held does."""
        recorder, store = self._recorder, self._recorder.store
        wanted = {path: one.entry for path, one in self._latest.items()}
        above = {
            up for path, entry in wanted.items() if entry for up in ancestors(path)
        } - wanted.keys()
        now = self._now | recorder.read(above)
        wanted |= {up: Entry(FOLDER, 0o755) for up in above if not now[up]}
        failed = {
            path: "Realm cannot save your version first, so copy the change by hand"
            for path in wanted
            if (found := now[path]) and found[0].kind == LEFT_OUT
        }
        if recorder.coverage.settings.enabled:
            recorder.keep(
                {p: one and seen_in(one[1]) for p, one in now.items() if p not in failed},
                Cause(),
                wanted,
            )
        store.put({path: one for path, one in now.items() if path in wanted})
        moves = {
            p: Change((one := now[p]) and one[0], entry)
            for p, entry in wanted.items()
            if p not in failed
        }
        plan = RestorePlan(
            {path: move for path, move in moves.items() if move.before != move.after}
        )
        cause = Cause("restore", f"accept {abbreviate(sorted(self._latest))}")
        done = Restorer(recorder).write(plan, Journal(cause), False, None)
        failed |= {
            p: why
            for p, why in done["failed"].items()
            if wanted[p] or kind_of(moves[p].before) != FOLDER
        }
        with transaction(store.db):
            held.drop(store, (one for one in self._all if one.path not in failed))
        return done["id"], failed
