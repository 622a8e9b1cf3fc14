"""Keeps one workspace's covers up with its files. It blocks, and takes one caller at a time."""

import os
import shlex
import time
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from realm.folders import make_private, within
from realm.guard.census import Census
from realm.guard.forest import Forest
from realm.guard.hiding import Hiding, Identity, identity_of
from realm.guard.in_force import InForce, Place, Stamped, place_of
from realm.guard.launchers import Launchers
from realm.guard.masks import InGit, Masks, tree_of
from realm.guard.memory import FILE, Memory
from realm.guard.mirrors import Mirrors
from realm.guard.repositories import Repositories
from realm.guard.upgrade import UpgradeNotice
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.rules import Rules
from realm.ports import Cover
from realm.settings.loading import PROJECT_FILE
from realm.workspace.stamps import FileStamps
from realm.workspace.tree import DEPTH_LIMIT, ancestors
from realm.workspace.watcher import OPENED, Hints, Watcher

#: How long a running command's new repository or settings are left alone.
PATIENCE_SECONDS = 2
_GLANCE_PATHS = 64
_UNTRACKED = InGit()


@dataclass(frozen=True)
class Moment:
    #: Whether a command has run since the last pass, and whether one runs now.
    suspect: bool
    busy: bool
    #: Whether this pass comes in the middle of a command, and nobody waits for it.
    patient: bool = False


class Keeper:
    def __init__(self, watcher: Watcher, kept: Path, rules: Rules) -> None:
        make_private(kept / "git")
        self._file = kept / FILE
        remembered = Memory.load(
            self._file, rules.workspace, root := os.stat(rules.workspace).st_ino
        )
        #: With nothing remembered, all that is there is the user's.
        self._is_first = remembered is None
        self._memory = remembered or Memory(root, workspace=rules.workspace)
        self._saved = replace(self._memory)
        self._masks = Masks(kept / "etc")
        self._mirrors = Mirrors(kept / "git")
        self._listener = watcher.listen(outside=True)
        self._census = Census(rules, self._listener)
        self._hints = Hints()
        self._sensitive: set[str] = set()
        self._in_git: dict[str, InGit] = {}
        self._unignorable: set[str] = set()
        self._trees: dict[str, str] = {}
        self._protections: list[Cover] = []
        self._in_force = InForce()
        self._outside = FileStamps()
        self._upgrade = UpgradeNotice(kept)
        self._owes_depth_notice = False
        #: The inodes that have had a mask in this sandbox, which stays wherever they are moved.
        self._masked: set[int] = set()
        # When each trusted file went away, and when each that a command made was first seen.
        self._vanished: dict[str, float] = {}
        self._first_seen: dict[str, float] = {}
        self._told: dict[str, object] = dict.fromkeys(self._memory.hidden, "hidden")
        self.hiding = Hiding(self._memory)
        #: What no file operation may write, and git's config files.
        self.reserved: set[str] = set()
        self.protected_places: set[Place] = set()
        self.configs: dict[str, str] = {}
        self.own_excludes: set[str] = set()
        #: Whether a pass is due though nothing changed, and whether one is for what was left alone.
        self.due = True
        self.waiting = False
        #: The hidden files whose masks commands have opened, until someone takes them.
        self.opened: set[str] = set()
        self.newly_hidden: list[str] = []
        self.notices: list[str] = []
        self.denials: list[RealmError] = []

    def close(self) -> None:
        self._listener.close()

    @property
    def rules(self) -> Rules:
        return self._census.rules

    @property
    def protected(self) -> list[str]:
        return [cover.path for cover in self._protections if cover.kind in ("protect", "mask")]

    @property
    def redacted(self) -> set[str]:
        return self._mirrors.redacted

    def use(self, rules: Rules) -> None:
        if rules is not self.rules and rules != self.rules:
            self._hints.everything |= any(
                getattr(rules, name) != getattr(self.rules, name)
                for name in ("hide", "outer_hide", "read_only_patterns", "roots")
            )
            self._census.use(rules)
            self.due = True

    def is_hidden(self, path: str, identity: Identity) -> bool:
        """For any thread. A file that the last pass did not see goes by its name."""
        if identity in self.hiding.identities:
            return True
        if not (rules := self._census.rules).is_secret(path):
            return False
        seen = self.hiding.visible.get(f"{rules.workspace}/{path}")
        return not seen or identity_of(seen.found) != identity

    def end_grace(self) -> None:
        """A command that starts now must not inherit the trust of a file that the user removed."""
        self._vanished = {}
        self._upgrade.heard()
        self._owes_depth_notice = True
        self.due |= bool(self._census.too_deep)

    def is_tracked(self, path: str) -> bool:
        return self._in_git.get(path, _UNTRACKED).staged is not None

    def glance(self) -> bool:
        """Whether a pass is needed. Quick enough for the event loop."""
        if self._listener.drain():
            hints = self._take()
            many = hints.everything or hints.folders or len(hints.paths) > _GLANCE_PATHS
            if many or any(map(self._matters, hints.paths)):
                self._hints.add(hints)
        self.due |= not self._outside.holds()
        return self.due or self._in_force.bare or bool(self._hints)

    def _take(self) -> Hints:
        """The hints so far, with absolute paths."""
        taken, root, masks = self._listener.take(), self.rules.workspace, f"{self._masks.folder}/"
        for path in [path for path in taken.paths if path.startswith(masks)]:
            taken.paths.remove(path)
            if owner := self._masks.owners.get(path.removeprefix(masks)):
                self.opened.add(owner)
        parts = taken.paths, taken.written, taken.folders
        return Hints(
            taken.everything, *({os.path.join(root, path) for path in one} for one in parts)
        )

    def _matters(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if path in self._sensitive or (name == ".gitignore" and self._in_git):
            return True
        if self.hiding.identities and self._is_alias(path):
            self.hiding.aliases.add(path)
            return True
        census = self._census
        if (
            not census.wanted(folder, [name])
            or not self.rules.holds(path)
            or census.is_skipped(path)
        ):
            return False
        census.found.add(path)
        return True

    def _is_alias(self, path: str) -> bool:
        try:
            return identity_of(os.lstat(path)) in self.hiding.identities
        except OSError:
            return False

    def inspect(self, moment: Moment) -> dict[str, list[str]] | None:
        """Take in what changed. Gives the paths to ask git about, or None if nothing matters."""
        self._hints.add(self._take())
        hints, self._hints = self._hints, Hints()
        due, self.due = self.due, True
        try:
            with Forest([*self.rules.roots, str(self._mirrors.folder)]) as forest:
                if self._take_in(forest, hints) or due:
                    if self.hiding.unsearched or self.hiding.buried.keys() - self._masked:
                        self.hiding.search(forest, self.rules, quiet=not moment.busy)
                    self.hiding.survey(forest, self._census, hints.written)
                    self._guard_launchers(forest, moment)
                    self._tell_of_depth(forest, moment)
                elif not self._in_force.bare:
                    self.due = False
                    return None
        except BaseException:
            self._hints.add(hints)
            raise
        questions: dict[str, list[str]] = {}
        self._in_git = {p: one for p, one in self._in_git.items() if p in self.hiding.hidden}
        holder = cache(lambda folder: tree_of(f"{folder}/ ", self._trees))
        for path in self.hiding.hidden.keys() - self._in_git.keys():
            if tree := holder(path.rpartition("/")[0]):
                questions.setdefault(tree, []).append(path)
        return questions

    def _take_in(self, forest: Forest, hints: Hints) -> bool:
        if hints.everything:
            for folder, more in ((self._mirrors.folder, ()), (self._masks.folder, (OPENED,))):
                fd = os.open(folder, os.O_PATH)
                self._listener.watch(fd, str(folder), *more)
                os.close(fd)
            self._in_force.doubt_all()
        tops = self.rules.roots if hints.everything else hints.folders
        walked = [
            self._census.add_tree(forest, top)
            for top in tops
            if hints.everything
            or (hints.folders.isdisjoint(ancestors(top)) and not self._census.is_skipped(top))
        ]
        mattering = set(filter(self._matters, hints.paths))
        self._in_force.touched |= mattering
        if hints.everything or any(p.endswith(("/index", "/.gitignore")) for p in mattering):
            self._in_git.clear()
        return hints.everything or any(walked) or bool(mattering)

    def _guard_launchers(self, forest: Forest, moment: Moment) -> None:
        rules, memory, seen, now = self.rules, self._memory, {}, time.monotonic()

        def may_wait(path: str) -> bool:
            seen[path] = self._first_seen.get(path, now)
            waits = moment.patient and now - seen[path] < PATIENCE_SECONDS
            self.waiting |= waits
            return waits

        self.waiting = False
        suspect = moment.suspect and not self._is_first
        guard = Launchers(forest, self._census, memory, suspect, may_wait)
        # An editor may move a file away a moment before it writes the new one.
        recent = {key: at for key, at in self._vanished.items() if now - at < PATIENCE_SECONDS}
        guard.was_trusted.update(recent if moment.patient else ())
        git = Repositories(guard, self._census, memory)
        git.run()
        guard.tool_settings(git.clones)
        for path in (*rules.read_only, f"{rules.workspace}/{PROJECT_FILE}"):
            if guard.look(path):
                guard.entry(path, adopt=True)
        guard.read_only_matches()
        guard.reserved.update(rules.read_only)
        self._protections = [self._mirrored(forest, cover, git) for cover in guard.in_order()]
        self.protected_places = {
            place_of(c) for c in self._protections if c.kind in ("protect", "mask")
        }
        vanished = recent | dict.fromkeys(set(memory.trusted) - guard.trusted, now)
        self._vanished = vanished if moment.patient else {}
        memory.trusted, memory.born = sorted(guard.trusted), sorted(git.born)
        memory.followed = sorted(guard.followed)
        self._is_first, self._first_seen = False, seen
        self.reserved, self.configs, self._trees = guard.reserved, git.configs, git.work_trees
        self.own_excludes, self._outside = git.own_excludes, git.outside
        self.denials += guard.denials + self._mirrors.denials
        self.notices += self._mirrors.notices
        self._mirrors.denials, self._mirrors.notices = [], []
        hiding = self.hiding
        paths = {
            *self._mirrors.paths(),
            *guard.consulted,
            *hiding.consulted,
            *hiding.hidden,
            *hiding.visible,
        }
        parents = set(map(forest.clipped, {path.rpartition("/")[0] for path in paths}))
        self._sensitive = paths | parents | {up for path in parents for up in ancestors(path)}

    def _top_of(self, path: str) -> str:
        root = next(root for root in self.rules.roots if within(path, root))
        return self.rules.relative(f"{root}/{path[len(root) + 1 :].partition('/')[0]}")

    def _tell_of_depth(self, forest: Forest, moment: Moment) -> None:
        """With each command, for as long as there is such a folder."""
        census = self._census
        census.too_deep = set(filter(forest.lstat, sorted(census.too_deep)))
        if not (census.too_deep and self._owes_depth_notice):
            return
        if moment.patient:
            # The command may be removing it.
            self.waiting = True
            return
        self._owes_depth_notice = False
        top = self._top_of(min(census.too_deep))
        reason = (
            f"{top} has folders nested past {DEPTH_LIMIT}: "
            "down there, no secret is hidden and nothing is protected or saved"
        )
        fix = (
            "take them back with `realm undo`, or remove them; if all of that folder can go: "
            f"realm run -- rm -rf {shlex.quote(f'./{top}' if top[0] == '-' else top)}"
        )
        self.notices.append(f"{RealmError(errors.LIMIT_EXCEEDED, reason, fix)}; {fix}")

    def _require_none_buried(self) -> None:
        for inode in self.hiding.buried.keys() - self._masked:
            self.due = True
            raise RealmError(
                errors.LIMIT_EXCEEDED,
                f"a hidden file may lie in {self._top_of(self.hiding.buried[inode])}, in folders "
                f"nested past {DEPTH_LIMIT}, where it cannot be hidden",
                "outside the sandbox, move it back up, or remove those folders with rm -rf",
            )

    def _mirrored(self, forest: Forest, cover: Cover, git: Repositories) -> Cover:
        if cover.path in git.elsewhere:
            return replace(cover, kind="mask", source=self._masks.for_work_tree())
        if (
            cover.path not in git.configs
            or not self.rules.enforced
            or forest.read(cover.path) is None
        ):
            return cover
        name = f"{cover.folder}-{cover.path.rpartition('/')[2][:100]}"
        self._mirrors.sync(forest, cover.path, name, git.configs[cover.path], self.rules)
        return replace(cover, kind="mask", source=self._masks.for_config(name))

    def conclude(self, answers: dict[str, InGit] | None, moment: Moment) -> list[Cover]:
        """The covers that the sandbox may lack. Call `applied` once it has them.

        There are no `answers` if there is no sandbox to ask, or to cover.
        """
        hiding = self.hiding
        covering, answers = answers is not None, answers or {}
        self._in_git |= answers
        with Forest(self.rules.roots) as forest:
            readable = (one.readable(partial(forest.read, path)) for path, one in answers.items())
            hiding.learn(forest, list(filter(None, readable)))
            self.notices += self._upgrade.due(forest, self._census, hiding.hidden)
        unignorable = {p for p, one in answers.items() if one.unignorable and p in hiding.hidden}
        for path in unignorable - self._unignorable:
            self._unignorable.add(path)
            self.notices.append(
                f"{self.rules.relative(path)} is hidden, but git would add it, so `git add -A` "
                "fails inside; ignore it, or use `realm allow --file`"
            )
        if self._memory != self._saved:
            self._memory.save(self._file)
            self._saved = replace(self._memory)
        self._tell_others(moment)
        if not covering:
            return []
        self._require_none_buried()
        self._masks.ignore(self.rules, list(hiding.hidden), list(hiding.visible), self._trees)
        wanted: list[Stamped] = [(cover, "") for cover in self._protections]
        for number, (path, one) in enumerate(hiding.hidden.items()):
            mask = self._masks.for_secret(path, one, self._in_git.get(path, _UNTRACKED), number)
            wanted.append((Cover("mask", path, one.folder, mask), one.found.st_ctime_ns))
        wanted += [(Cover("lift", path, one.folder), "") for path, one in hiding.visible.items()]
        return self._in_force.lacking(wanted)

    def applied(self, missed: list[str]) -> None:
        self._in_force.confirm(missed)
        if not missed:
            self._masked.update(one.found.st_ino for one in self.hiding.hidden.values())
        # A remote that was carried back may lead to hooks.
        self.due = bool(missed) or self.hiding.unsearched or self._mirrors.carried_back
        self._mirrors.carried_back = False

    def forget_covers(self) -> None:
        """For a new sandbox."""
        self._in_force, self._in_git, self._masked = InForce(bare=True), {}, set()

    def _tell_others(self, moment: Moment) -> None:
        """History leaves out what is hidden, so it must hear of each change of verdict."""
        hiding, relative = self.hiding, self.rules.relative
        now: dict[str, object] = {p: identity_of(one.found) for p, one in hiding.visible.items()}
        now |= dict.fromkeys(hiding.hidden, "hidden")
        changed = [path for path in now | self._told if now.get(path) != self._told.get(path)]
        for listener in self._listener.source.listeners:
            if listener is not self._listener:
                listener.give(Hints(paths={relative(p) for p in changed if relative(p) != p}))
        self.newly_hidden += [path for path in changed if path in hiding.hidden and moment.suspect]
        self._told = now
