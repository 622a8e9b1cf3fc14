"""Decides which files are hidden: those named as secrets, unless commands know their bytes."""

import os
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

from realm.guard.census import Census, walk
from realm.guard.forest import Forest
from realm.guard.memory import Memory
from realm.kernel import errors
from realm.kernel.atomic import digest
from realm.kernel.errors import RealmError
from realm.policy import patterns, secrets
from realm.policy.rules import Rules
from realm.workspace.location import trace
from realm.workspace.tree import parent_of

MAX_HIDDEN = 50_000
#: Inode, size and mtime. No command can change them while the file is hidden.
Identity = tuple[int, int, int]


def identity_of(found: os.stat_result) -> Identity:
    return found.st_ino, found.st_size, found.st_mtime_ns


def digest_of(data: bytes) -> str:
    """git may have changed the line endings."""
    return digest(data.replace(b"\r\n", b"\n"))[:32]


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _hide_lines(rules: Rules) -> list[str]:
    return [*rules.hide, *(f"{way}\0{one}" for way, hide in rules.outer_hide for one in hide)]


def _released(rules: Rules, memory: Memory) -> Callable[[str, bool], bool]:
    """Whether the user's change to the settings since the last pass lets go of a hidden file."""
    if (memory.expose, memory.hide) == (list(rules.expose), _hide_lines(rules)):
        return lambda path, is_named: False
    lists: dict[str, list[str]] = {}
    for way, _, pattern in (line.rpartition("\0") for line in memory.hide):
        lists.setdefault(way, []).extend(patterns.valid([pattern]))
    before = replace(
        rules,
        hide=tuple(lists.pop("", ())),
        outer_hide=tuple((way, tuple(hide)) for way, hide in lists.items()),
        expose=tuple(patterns.valid(memory.expose)),
    )
    added = replace(rules, expose=tuple(one for one in rules.expose if one not in memory.expose))

    def is_released(path: str, is_named: bool) -> bool:
        if rules.is_exposed(path) and (added.is_exposed(path) or not before.is_exposed(path)):
            return True
        return not is_named and before.is_named(path)

    return is_released


@dataclass
class Suspect:
    found: os.stat_result
    #: The inode of its folder.
    folder: int
    #: Of its contents, once they have been read. "" if they cannot be.
    digest: str | None = None
    crlf: bool = False
    public: bool = False


class Hiding:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.known = set(memory.known)
        self.hidden: dict[str, Suspect] = {}
        self.visible: dict[str, Suspect] = {}
        self.identities: set[Identity] = {(a, b, c) for a, b, c in memory.hidden.values()}
        #: Paths of any name that have turned out to hold a hidden file.
        self.aliases: set[str] = set()
        #: The symlinks and targets that the outcome depends on.
        self.consulted: set[str] = set()
        #: The hidden files that are in a folder which is too deep, by inode, with that folder.
        self.buried: dict[int, str] = {}
        #: Whether `search` is due.
        self.unsearched = False
        self._searched: set[tuple[int, int]] = set()

    def survey(self, forest: Forest, census: Census, written: set[str]) -> None:
        rules, memory = census.rules, self._memory
        remembered = {
            entry[0]: (path, entry) for path, entry in [*memory.lost, *memory.hidden.items()]
        }

        def was_hidden(path: str, found: os.stat_result) -> bool:
            before, entry = remembered.get(found.st_ino, ("", ()))
            return tuple(entry) == identity_of(found) or _name(before) == _name(path)

        suspects, templates = {}, []
        earlier = self.hidden | self.visible
        paths = sorted(census.found | memory.hidden.keys() | self.aliases)
        named, folder_of = set(filter(rules.is_secret, paths)), cache(forest.inode)
        for path in memory.hidden.keys() - census.found:
            census.watch_way_to(forest, path)
        self.consulted = set()
        for path in paths:
            if not (found := forest.lstat(path)):
                census.found.discard(path)
            elif not stat.S_ISREG(found.st_mode):
                if path in named and (target := self._target(forest, census, path)):
                    named.add(target)
                    paths.append(target)
            elif path in named or was_hidden(path, found):
                one = earlier.get(path)
                if not one or path in written or _stamp(one.found) != _stamp(found):
                    one = Suspect(found, 0)
                one.folder = folder_of(parent_of(path))
                suspects[path] = one
            elif secrets.is_template(_name(path)):
                templates.append((path, found))
        if len(suspects) > MAX_HIDDEN:
            reason = f"the workspace has over {MAX_HIDDEN:,} files that look like secrets"
            fix = "expose those that are not, with `realm allow --file FOLDER`"
            if sum(not rules.is_exposed(path) for path in suspects) > MAX_HIDDEN:
                raise RealmError(errors.LIMIT_EXCEEDED, reason, fix)
        self._learn_templates(forest, templates, suspects)
        # A command could move a hidden file's folder to a path that was exposed for another.
        is_released = _released(rules, memory)
        hidden: dict[str, Suspect] = {}
        visible: dict[str, Suspect] = {}
        for path, one in suspects.items():
            if was_hidden(path, one.found):
                exposed = is_released(rules.relative(path), path in named)
            else:
                # An editor empties a file before it writes it, so that uncovers none.
                exposed = rules.is_exposed(path) or not (one.found.st_size or path in self.hidden)
            (visible if exposed or self._is_known(forest, path, one) else hidden)[path] = one
        self._settle(hidden, visible, suspects, remembered.values())
        memory.expose, memory.hide = list(rules.expose), _hide_lines(rules)

    def _target(self, forest: Forest, census: Census, path: str) -> str | None:
        """Where a symlink with a secret's name leads, if that is to be hidden."""
        rules, (links, real) = census.rules, trace(path)
        if real in links or real == path or rules.is_exposed(path) or not rules.holds(real):
            return None
        census.watch_way_to(forest, real)
        self.consulted.update([*links, real])
        return None if secrets.is_template(_name(real)) else real

    def _learn_templates(
        self,
        forest: Forest,
        templates: list[tuple[str, os.stat_result]],
        suspects: dict[str, Suspect],
    ) -> None:
        sizes = {one.found.st_size for one in suspects.values()}
        inodes = {one.found.st_ino for one in suspects.values()}
        for path, found in templates:
            if found.st_size in sizes and found.st_ino not in inodes:
                if data := forest.read(path, inode=found.st_ino):
                    self.known.add(digest_of(data))
            elif found.st_ino in inodes:
                self.aliases.add(path)

    def _is_known(self, forest: Forest, path: str, one: Suspect) -> bool:
        # It was read when it was first hidden, and there is nothing to compare it with.
        if not self.known and self._memory.hidden.get(path) == list(identity_of(one.found)):
            return False
        if one.digest is None:
            data = forest.read(path, inode=one.found.st_ino)
            one.digest, one.crlf = digest_of(data) if data else "", b"\r\n" in (data or b"")
            one.public = secrets.is_public(_name(path), data or b"")
        return one.public or one.digest in self.known

    def _settle(
        self,
        hidden: dict[str, Suspect],
        visible: dict[str, Suspect],
        suspects: dict[str, Suspect],
        remembered: Iterable[tuple[str, list[int]]],
    ) -> None:
        present = {one.found.st_ino for one in suspects.values()}
        self._memory.lost = [[path, entry] for path, entry in remembered if entry[0] not in present]
        self.aliases &= hidden.keys()
        self._publish(hidden, visible)
        self.unsearched = not self._wanted() <= self._searched

    def _publish(self, hidden: dict[str, Suspect], visible: dict[str, Suspect]) -> None:
        """History reads these from its own thread, so each is replaced whole."""
        identities = {path: identity_of(one.found) for path, one in hidden.items()}
        self.identities = set(identities.values())
        self.hidden, self.visible = hidden, visible
        self._memory.hidden = {path: list(one) for path, one in identities.items()}
        self._memory.known = sorted(self.known & {one.digest for one in visible.values()})

    def learn(self, forest: Forest, committed: list[bytes]) -> None:
        """Take in contents that a command can read from git."""
        if not committed:
            return
        self.known.update(map(digest_of, committed))
        known = {p: one for p, one in self.hidden.items() if self._is_known(forest, p, one)}
        self._publish(
            {p: one for p, one in self.hidden.items() if p not in known}, self.visible | known
        )

    def _wanted(self) -> set[tuple[int, int]]:
        """The files that may be somewhere that the census does not look."""
        linked = (one.found for one in self.hidden.values() if one.found.st_nlink > 1)
        lost = {(entry[0], 0) for _, entry in self._memory.lost}
        return lost | {(found.st_ino, found.st_ctime_ns) for found in linked}

    def search(self, forest: Forest, rules: Rules, *, quiet: bool) -> None:
        """Look everywhere for hard links, and for files whose folder has been moved.

        Only when it is `quiet` can no command have moved one out of the search's way.
        """
        self._searched = self._wanted()
        inodes = {inode for inode, _ in self._searched}
        too_deep: set[str] = set()
        found = {
            f"{folder}/{entry.name}": entry.inode()
            for folder, entries in walk(forest, rules.workspace, lambda *_: True, too_deep)
            for entry in entries
            if entry.inode() in inodes
        }
        self.aliases.update(found)
        self.buried = {inode: one for one in too_deep for inode in self._among(forest, one, inodes)}
        if quiet:
            self._memory.lost = [
                [path, entry]
                for path, entry in self._memory.lost
                if entry[0] in self.buried
                or any(
                    inode == entry[0] and (_name(now) == _name(path) or _is(forest, now, entry))
                    for now, inode in found.items()
                )
            ]

    def _among(self, forest: Forest, folder: str, inodes: set[int]) -> set[int]:
        """Those of these hidden files that are beneath `folder`. All, if it cannot be searched."""
        entries = [*self._memory.lost, *self._memory.hidden.items()]
        known = {entry[0]: (_name(path), tuple(entry)) for path, entry in entries}
        there = set()
        try:
            for holder, name, _ in forest.beneath(folder) if inodes else ():
                found = os.lstat(name, dir_fd=holder)
                was_called, identity = known.get(found.st_ino, ("", ()))
                if was_called == name or identity == identity_of(found):
                    there.add(found.st_ino)
        except OSError:
            return inodes
        return there


def _is(forest: Forest, path: str, entry: list[int]) -> bool:
    found = forest.lstat(path)
    return found is not None and list(identity_of(found)) == entry


def _stamp(found: os.stat_result) -> tuple[Identity, int]:
    return identity_of(found), found.st_ctime_ns
