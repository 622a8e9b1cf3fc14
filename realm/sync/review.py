"""Shows the held changes beside the folder's files, and settles them."""

from collections.abc import Callable, Sequence
from typing import cast

from realm.git.objects import Objects, blob_id
from realm.history import git_words, patch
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
from realm.sync.databases import BOTH_WROTE
from realm.sync.held import Held
from realm.sync.host_run import RUNS
from realm.text import abbreviate
from realm.workspace.tree import SHARED, ancestors

NOTHING_HELD = Code("NOTHING_HELD")
_SEARCHED_FILES, _SEARCHED_BYTES = 20, 1 << 20
_SHOWN_BYTES = 4 << 20


class Review:
    """Of the held changes at or beneath the paths in `only`. A path can have several."""

    def __init__(self, recorder: Recorder, only: Sequence[str]) -> None:
        self._recorder = recorder
        self._only = only
        self._all = [one for one in held.listed(recorder.store) if is_chosen(one.path, only)]
        self._latest = {one.path: one for one in self._all}
        self._now = recorder.read(self._latest)
        self._changes = {path: self._change(one) for path, one in self._latest.items()}
        # Of git's own files, the earlier versions say nothing that the kept refs do not.
        self._earlier = [
            one for one in self._all if one is not self._latest[one.path] and not is_gits(one.path)
        ]
        whole = sorted(self._changes.items()), [one.id for one in self._earlier]
        self._fingerprint = digest_of(ascii(whole).encode()).hex()
        in_git = git_words.describe(recorder, self._changes, recorder.store.latest())
        self._dropping = [one["text"] for one in in_git if one["dropped"]]

    def _change(self, one: Held) -> Change:
        return Change((now := self._now[one.path]) and now[0], one.entry)

    def show(self, is_secret: Callable[[str], bool]) -> results.Review:
        rows, more = self._rows(list(self._latest.values()), is_secret)
        size = sum(len(row["patch"] or "") for row in rows)
        for one in reversed(self._earlier):
            if len(rows) < patch.MAX_PATHS and size < _SHOWN_BYTES:
                rows += self._rows([one], is_secret)[0]
                size += len(rows[-1]["patch"] or "")
            else:
                more += 1
        return {"held": rows, "more": more, "fingerprint": self._fingerprint}

    def _rows(
        self, some: list[Held], is_secret: Callable[[str], bool]
    ) -> tuple[list[results.HeldChange], int]:
        objects, by_path = Reader(self._recorder.store.db), {one.path: one for one in some}
        # One that the folder has come to agree with shows as no difference.
        changes = {
            one.path: change if any(change := self._change(one)) else Change(Entry(FILE, 0), None)
            for one in some
        }
        tick = self._recorder.advance
        listed, rows = patch.with_patches(objects, changes, tick, is_secret, with_git=True), []
        for number, row in enumerate(listed["paths"]):
            one, is_searched = by_path[row["path"]], number < _SEARCHED_FILES
            details = {"reason": one.reason, "in_force": one.in_force, "command": one.command}
            details["commit"] = self._carrier(one, objects) if is_searched else None
            details["warning"] = self._warning(one)
            rows.append(cast(results.HeldChange, {**row, **details, "at": one.at}))
        return rows, listed["more"]

    def _warning(self, one: Held) -> str | None:
        if one is not self._latest[one.path]:
            return "this is an earlier version: `accept` writes the latest, and keeps this one held"
        if one.reason == BOTH_WROTE:
            return (
                "`accept` replaces the whole database, with all that has been written to it since"
            )
        return self._refusal() if "/refs/" in one.path and is_gits(one.path) else None

    def _refusal(self) -> str | None:
        """Why git's state cannot be accepted, if it cannot."""
        return (
            f"to accept it would mean: {self._dropping[0]}; merge the sandbox's commits from "
            "refs/realm/held/ with git, and then reject this"
            if self._dropping
            else None
        )

    def _carrier(self, one: Held, objects: Reader) -> str | None:
        """The first commit that a command put on a branch with these bytes in it."""
        recorder, entry = self._recorder, one.entry
        top = SHARED if SHARED in recorder.grafts else ".git"
        tips = [commit for commit, users in own_bytes.tips_of(recorder.store, top) if not users]
        if one.reason != RUNS or is_gits(one.path):
            return None
        if not (tips and entry and entry.kind == FILE) or entry.size > _SEARCHED_BYTES:
            return None
        name = blob_id(objects.read(entry), len(tips[0]))
        folder = recorder.grafts.get(top, f"{recorder.workspace}/.git")
        with Objects(f"{folder}/objects", len(name)) as stored:
            files = ((tip, stored.file_at(tip.encode(), one.path)) for tip in tips)
            return next((tip for tip, file in files if file and file[0] == name), None)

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
        if refusal := self._refusal():
            failed |= dict.fromkeys(filter(_is_gits_state, wanted), refusal)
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
            staying = {one.id for one in self._earlier}
            settled = (one for one in self._all if one.path not in failed and one.id not in staying)
            held.drop(store, settled)
        return done["id"], failed


def _is_gits_state(path: str) -> bool:
    return is_gits(path) and not path.endswith("/config") and "/hooks/" not in path
