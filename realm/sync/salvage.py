"""Holds the unsent work of a copy that is about to be made anew."""

from collections.abc import Collection
from contextlib import closing, suppress

from realm.git.parts import Part, part_of
from realm.history.entries import FILE, LINK, Seen, is_gits
from realm.history.recorder import Recorder
from realm.history.store import Cause
from realm.policy.dependencies import looks_like_dependencies
from realm.policy.rules import Rules
from realm.sync import held
from realm.sync.place import Place
from realm.sync.round import Moment, Round
from realm.sync.saving import Saving
from realm.sync.scan import Scan
from realm.sync.side import Side
from realm.workspace.watcher import Hints, Watcher


class _Everything:
    """The layout in which a scan stops only at dependencies."""

    pinned: Collection[str] = ()

    def is_skipped(self, side: Side, folder: str) -> bool:
        return False

    def as_mount(self, side: Side, path: str, names: list[str]) -> Seen | None:
        return Seen(b"m", 0) if looks_like_dependencies(path.rpartition("/")[2], names) else None


def salvage(
    place: Place, recorder: Recorder, rules: Rules, watcher: Watcher, why: str
) -> list[str]:
    """Gives the paths that it has held. No deletion is, since the copy may have been damaged."""
    held.overrule(recorder.store)
    if not place.files.is_dir():
        return []
    with (
        recorder.tree() as mine,
        place.tree() as theirs,
        closing(watcher.listen("copy")) as listener,
    ):
        folder, copy = (
            Side("folder", mine, recorder.advance),
            Side("copy", theirs, recorder.advance),
        )
        moment = Moment(Cause("command", place.command))
        current = Round(folder, copy, place.base, recorder, rules, moment)
        scan = Scan(copy, listener, place.base, _Everything(), recorder.advance).run(Hints(True))
        current.add({}, scan.changed)
        for path, pair in current.pairs.items():
            if pair.copy and pair.copy.kind in (FILE, LINK) and _is_work(path, place, rules):
                with suppress(OSError):
                    if not _has_the_same(current, path, pair.copy):
                        current.set_aside(pair, why)
        (saving := Saving(current)).hold(current.holds)
    return saving.held[why]


def _has_the_same(current: Round, path: str, theirs: Seen) -> bool:
    users = current.folder.look(path)
    if not users or (users.kind, users.size) != (theirs.kind, theirs.size):
        return False
    return current.folder.starts_with(path, users, current.copy.chunks(path, theirs))


def _is_work(path: str, place: Place, rules: Rules) -> bool:
    if not is_gits(path):
        return not rules.is_secret(path) or (
            bool(place.base.notes) and path not in place.base.marked
        )
    part = part_of(f"/{path}".rpartition("/.git/")[2])
    return (
        bool(place.command)
        and part in (Part.OBJECT, Part.REF, Part.STATE)
        and not path.endswith("packed-refs")
    )
