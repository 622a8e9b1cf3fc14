"""One repository's refs on both sides, as names and values."""

from realm.git import refs
from realm.history.entries import FILE, FOLDER, Entry, kind_of
from realm.sync.git_objects import add_folders
from realm.sync.round import Crossing, Round, Unit, of_bytes
from realm.sync.side import Side

PACKED = "packed-refs"
#: The last `packed-refs` that was read on each side: its stamp, text and refs.
PackedCache = dict[tuple[str, str], tuple[object, bytes, dict[str, bytes]]]


def as_version(value: bytes | None) -> Entry | None:
    return Entry(FILE, 0, 0, value) if value else None


class RefSync:
    def __init__(self, current: Round, top: str, unit: Unit, cache: PackedCache) -> None:
        self._round = current
        self._top = top
        self._prefix = top and f"{top}/"
        self._unit = unit
        self._cache = cache
        self.base: dict[str, bytes] = {}
        #: The packed refs that a new copy starts with.
        self.first: dict[str, bytes] = {}
        self.folder: dict[str, bytes | None] = {}
        self.copy: dict[str, bytes | None] = {}
        self._agreed: dict[str, bytes | None] = {}
        self._dropped: dict[bool, set[str]] = {True: set(), False: set()}

    def _packed(self, side: Side) -> tuple[bytes, dict[str, bytes]]:
        seen = side.look(path := self._prefix + PACKED)
        if self._cache.get(key := (side.name, path), (False,))[0] != seen:
            data = side.read(path, seen) if seen and seen.kind == FILE else b""
            self._cache[key] = seen, data, refs.packed(data)
        return self._cache[key][1:]

    def read(self, names: set[str], everything: bool) -> None:
        """Read these refs, and with `everything` all that the packed files could have changed."""
        current = self._round
        current.settle(packed := current.fresh(self._prefix + PACKED))
        self._unit.paths.append(packed.path)
        everything |= packed.folder_changed or packed.copy_changed
        in_folder, in_copy = self._packed(current.folder), self._packed(current.copy)
        if f"{self._prefix}HEAD" in current.base.marked:
            self.base = current.base.refs(self._top, None if everything else names)
        else:
            # Any that the base has are those of an earlier repository at this path.
            self._agreed = dict.fromkeys(current.base.refs(self._top))
        if (
            everything
            and not current.copy.look(f"{self._prefix}HEAD")
            and in_folder[0]
            and not in_copy[0]
        ):
            # A new copy of a repository starts with the user's, which may hold 100,000.
            self._cross(PACKED, of_bytes(in_folder[0]), out=False)
            in_copy, self.base = in_folder, dict(in_folder[1])
            self.first = in_folder[1]
            self._agreed |= self.first
        if everything:
            some = in_folder[1], in_copy[1], self.base
            names = names | {
                n for one in some for n in one if len({other.get(n) for other in some}) > 1
            }
        for name in sorted(filter(refs.is_name, names)):
            pair = current.fresh(self._prefix + name)
            for side, seen, found in (
                (current.folder, pair.folder, self.folder),
                (current.copy, pair.copy, self.copy),
            ):
                if seen and seen.kind == FILE:
                    found[name] = refs.value_in(side.read(pair.path, seen)) or self.base.get(name)
                else:
                    # Read after the loose one, since `git pack-refs` moves it this way.
                    is_new = side is current.copy and in_copy is in_folder
                    found[name] = (in_folder if is_new else self._packed(side))[1].get(name)
            current.settle(pair)
            self._unit.paths.append(pair.path)

    def agree(self, name: str) -> None:
        self._agreed[name] = self.folder[name]

    def cross(self, name: str, value: bytes | None, *, out: bool) -> None:
        pair = self._round.fresh(path := self._prefix + name)
        self._agreed[name] = value
        if value:
            self._cross(name, of_bytes(value + b"\n"), out=out)
            add_folders(self._round, path, self._top, out=out)
            return
        self._dropped[out].add(name)
        planned = self._round.outward if out else self._round.inward
        if kind_of(pair.folder if out else pair.copy) == FILE and path not in planned:
            self._cross(name, Crossing(None), out=out)

    def _cross(self, name: str, crossing: Crossing, *, out: bool) -> None:
        current = self._round
        pair = current.fresh(self._prefix + name)
        if crossing.seen and kind_of(pair.folder if out else pair.copy) == FOLDER:
            # What is left of refs that had this name as their folder.
            self._clear(pair.path, out=out)
        (current.send if out else current.bring)(pair, crossing)
        self._unit.paths.append(pair.path)
        (self._unit.folder_locks if out else self._unit.copy_locks).append(f"{pair.path}.lock")

    def _clear(self, folder: str, *, out: bool) -> None:
        current = self._round
        for name in (current.folder if out else current.copy).names(folder):
            pair = current.fresh(f"{folder}/{name}")
            if kind_of(pair.folder if out else pair.copy) == FOLDER:
                self._clear(pair.path, out=out)
                (current.send if out else current.bring)(pair, Crossing(None))
                self._unit.paths.append(pair.path)

    def finish(self) -> None:
        current = self._round
        for out, side in ((True, current.folder), (False, current.copy)):
            if not (dropped := self._dropped[out]):
                continue
            planned = current.inward.get(self._prefix + PACKED) if not out else None
            data = planned.contents or b"" if planned else self._packed(side)[0]
            if (rest := refs.without(data, dropped)) != data:
                self._cross(PACKED, of_bytes(rest), out=out)
            else:
                locks = self._unit.folder_locks if out else self._unit.copy_locks
                locks.append(f"{self._prefix}{PACKED}.lock")
        self._unit.on_success.append(lambda: current.base.put_refs(self._top, self._agreed))
