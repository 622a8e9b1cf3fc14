"""Runs a workspace's guard beside its commands: before each, after each, and as files change."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import cast

import trio

from realm.audit.writer import Audit
from realm.guard import access, ask_git
from realm.guard.keeper import PATIENCE_SECONDS, Keeper, Moment
from realm.guard.masks import InGit
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import bounded, to_realm_error
from realm.policy.rules import Rules
from realm.ports import Cover, Coverable, Sandbox
from realm.text import abbreviate
from realm.workspace.claims import Claim
from realm.workspace.watcher import Watcher

log = logging.getLogger(__name__)

RUNNING = "guard.running"
_DRAIN_SECONDS = 0.02
_BLIND_SECONDS = 2
_COVER_SECONDS = 60
_PASSES = 8
_MAX_NOTICES = 20


class Warden:
    """`sandbox` gives the one that is up. `on_failure` must end whatever runs in it."""

    def __init__(
        self,
        watcher: Watcher,
        claim: Claim,
        audit: Audit,
        sandbox: Callable[[], Sandbox | None],
        on_failure: Callable[[RealmError], None],
    ) -> None:
        self._watcher = watcher
        self._claim = claim
        self._audit = audit
        self._sandbox = sandbox
        self._on_failure = on_failure
        self._lock = trio.StrictFIFOLock()
        self._stirred = trio.Event()
        self.keeper = Keeper(watcher, claim.state_folder, Rules(claim.path))
        self._has_rules = False
        #: The variables for git inside.
        self.git_env: Mapping[str, str] = {}
        self._covered: Sandbox | None = None
        self._active = self._entries = 0
        # Whether a command has run since the last pass. The marker carries that over a crash.
        self._suspect = False
        self._marker = -1
        self._notices: list[str] = []
        self._announced: set[str] = set()

    def __enter__(self) -> "Warden":
        marker = self._claim.state_folder / RUNNING
        self._marker = os.open(marker, os.O_RDWR | os.O_CREAT, 0o600)
        self._suspect = os.pread(self._marker, 1, 0) == b"1"
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._marker)
        self.keeper.close()

    def is_hidden(self, path: str, inode: int, size: int, mtime_ns: int) -> bool:
        """For history, which must cover a secret that the driver cannot keep from commands."""
        if not self._has_rules:
            raise RuntimeError("a capture began before the workspace's rules were known")
        return self.keeper.is_hidden(path, (inode, size, mtime_ns)) and self.keeper.rules.enforced

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Around a command or a write."""
        self.keeper.end_grace()
        self._watcher.listings.clear()
        self._mark(True)
        self._active += 1
        self._entries += 1
        try:
            yield
        finally:
            self._active -= 1

    def _mark(self, suspect: bool) -> None:
        if suspect != self._suspect:
            self._suspect = suspect
            with suppress(OSError):
                os.pwrite(self._marker, b"1" if suspect else b"0", 0)

    def _is_due(self, keeper: Keeper, sandbox: Sandbox | None) -> bool:
        return (
            keeper.glance()
            or keeper.waiting
            or (sandbox is not None and sandbox is not self._covered)
        )

    def is_settled(self) -> bool:
        """This costs one system call."""
        if self._lock.locked() or self._is_due(self.keeper, self._sandbox()):
            return False
        self._mark(self._active > 0)
        return True

    async def settle(self, rules: Rules | None = None, *, patient: bool = False) -> None:
        """Bring the covers up to date, with the files and with any new `rules`."""
        if rules:
            self.keeper.use(rules)
            self._has_rules = True
        if self.is_settled():
            return
        async with self._lock:
            for _ in range(_PASSES):
                if not await self._pass(self.keeper, patient):
                    return
        reason = "files that must be hidden or protected keep moving"
        raise RealmError(
            errors.LOCK_CONFLICT, reason, "end the job that moves them: see `realm ps`"
        )

    async def _pass(self, keeper: Keeper, patient: bool) -> bool:
        """Says whether another is needed."""
        moment, entries = Moment(self._suspect, self._active > 0, patient), self._entries
        if self._is_due(keeper, sandbox := self._sandbox()):
            self._claim.require_current()
            if sandbox and sandbox is not self._covered:
                keeper.forget_covers()
                self._covered = sandbox
            keeper.due |= keeper.waiting
            try:
                await self._update(keeper, moment, sandbox if keeper.rules.enforced else None)
            except Exception as failure:
                if sandbox and sandbox is not self._sandbox():
                    # It was stopped meanwhile, so there is nothing to cover.
                    keeper.due = True
                    return True
                raise to_realm_error(
                    failure, "protect the workspace's files", errors.INTERNAL_ERROR
                ) from None
            finally:
                self._collect(keeper)
        if not (moment.busy or keeper.due or keeper.waiting) and entries == self._entries:
            self._mark(False)
        return keeper.due

    async def _update(self, keeper: Keeper, moment: Moment, sandbox: Sandbox | None) -> None:
        def work() -> tuple[dict[str, list[str]] | None, list[Cover] | None]:
            questions = keeper.inspect(moment)
            if questions is None or (questions and sandbox):
                return questions, None
            return None, keeper.conclude({} if sandbox else None, moment)

        questions, covers = await trio.to_thread.run_sync(work)
        if questions and sandbox:
            answers: dict[str, InGit] = {}
            for tree, paths in questions.items():
                answers |= await ask_git.ask(
                    sandbox, self.git_env, tree, paths, tree in keeper.own_excludes
                )
            covers = await trio.to_thread.run_sync(keeper.conclude, answers, moment)
        if covers is not None:
            missed = []
            if sandbox and covers:
                with bounded(_COVER_SECONDS, "hide and protect the workspace's files"):
                    missed = await cast(Coverable, sandbox).cover(covers)
            keeper.applied(missed)

    def _collect(self, keeper: Keeper) -> None:
        for denial in keeper.denials:
            self._audit.deny(denial)
            self._notices.append(f"{denial}; {denial.fix}")
        self._notices += keeper.notices
        if keeper.newly_hidden and keeper.rules.enforced:
            self._say_hidden(
                "is now hidden, as it looks like a secret", keeper.newly_hidden, keeper
            )
        keeper.denials, keeper.notices, keeper.newly_hidden = [], [], []
        del self._notices[:-_MAX_NOTICES]

    def _say_hidden(self, what: str, paths: list[str], keeper: Keeper) -> None:
        shown = sorted(map(keeper.rules.relative, paths))
        self._notices.append(
            f"{abbreviate(shown)} {what}; to show it: {access.allow_line(shown[0])}"
        )
        self._announced.update(paths)

    def take_notices(self, *, failed: bool = False) -> list[str]:
        """A hidden file that was opened is named the first time, and after each failure."""
        if (keeper := self.keeper).opened:
            opened, keeper.opened = keeper.opened & keeper.hiding.hidden.keys(), set()
            for path in sorted(opened)[:_MAX_NOTICES]:
                self._audit.deny(access.hidden(keeper.rules.relative(path)))
            if news := [
                p for p in opened if failed or not (p in self._announced or keeper.is_tracked(p))
            ]:
                self._say_hidden("was opened, but is hidden as a secret", news, keeper)
        notices, self._notices = self._notices, []
        return notices

    async def watch(self) -> None:
        async with trio.open_nursery() as both:
            both.start_soon(self._react)
            # Apart from the passes, or a large `rm -rf` would overflow the kernel's queue.
            while True:
                if not self._watcher.inotify:
                    await trio.sleep(_BLIND_SECONDS)
                    continue
                await trio.lowlevel.wait_readable(self._watcher.inotify.fileno())
                self._watcher.drain()
                await trio.sleep(_DRAIN_SECONDS)
                self._stirred.set()

    async def _react(self) -> None:
        keeper = self.keeper
        while True:
            # Another caller may have drained the event that this would wait for.
            seconds = _BLIND_SECONDS if self._watcher.blind else PATIENCE_SECONDS / 8
            with trio.move_on_after(seconds if self._active or keeper.waiting else 5):
                await self._stirred.wait()
            self._stirred = trio.Event()
            if not self._active:
                # Nothing could use what changed, and the next command makes a pass first.
                continue
            try:
                await self.settle(patient=True)
            except RealmError as error:
                log.warning("%s", error)
                self._on_failure(error)
            await trio.sleep(seconds if self._watcher.blind else 0)
