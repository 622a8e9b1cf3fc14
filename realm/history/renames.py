"""Pairs the files that a change deleted with those that it added, where they are much the same."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress

from realm.history import lines
from realm.history.entries import FILE, Change, Entry
from realm.history.objects import Damaged, Reader

# Each is compared with each, so these bound the search for files that were also edited.
_MAX_FILES, _MAX_BYTES = 100, 512 << 10


def find(
    objects: Reader, changes: Mapping[str, Change], tick: Callable[[], None]
) -> dict[str, str]:
    """The old path of each renamed file, by its new one."""
    gone = {p: old for p, (old, new) in changes.items() if old and not new and _has_contents(old)}
    added = {p: new for p, (old, new) in changes.items() if new and not old and _has_contents(new)}
    found: dict[str, str] = {}
    # Of several with the same contents, one that has kept its name goes first.
    for name_of in (os.path.basename, lambda _: ""):
        same: dict[tuple[bytes, str], list[str]] = defaultdict(list)
        for path in sorted(gone, reverse=True):
            same[gone[path].digest, name_of(path)].append(path)
        for path in sorted(added):
            if olds := same.get((added[path].digest, name_of(path))):
                found[path] = olds.pop()
                del gone[found[path]], added[path]
    if 0 < len(gone) <= _MAX_FILES and 0 < len(added) <= _MAX_FILES:
        found |= _edited(_lines_of(objects, gone), _lines_of(objects, added), tick)
    return found


def _has_contents(entry: Entry) -> bool:
    return entry.kind == FILE and entry.size > 0


def _lines_of(objects: Reader, files: Mapping[str, Entry]) -> dict[str, Counter[bytes]]:
    found = {}
    for path, entry in files.items():
        with suppress(Damaged):
            if entry.size <= _MAX_BYTES and lines.is_text(data := objects.read(entry)):
                found[path] = Counter(data.splitlines(True))
    return found


def _edited(
    gone: dict[str, Counter[bytes]], added: dict[str, Counter[bytes]], tick: Callable[[], None]
) -> dict[str, str]:
    """As for git, at least half of the bytes must have stayed."""
    sizes = {p: sum(len(line) * n for line, n in one.items()) for p, one in (gone | added).items()}
    scores = []
    for new, has in added.items():
        tick()
        for old, had in gone.items():
            kept = sum(len(line) * min(has[line], had[line]) for line in has.keys() & had.keys())
            scores.append((-kept / max(sizes[old], sizes[new]), new, old))
    found: dict[str, str] = {}
    for score, new, old in sorted(scores):
        if score <= -0.5 and new not in found and old not in found.values():
            found[new] = old
    return found
