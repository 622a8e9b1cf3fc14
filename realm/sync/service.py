"""Runs sync beside a workspace's commands: before each, after each, and live while any runs."""

import logging
import shlex
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import trio

from realm.audit.writer import Audit
from realm.history.recorder import Progress, Recorder
from realm.history.service import History
from realm.history.store import Cause
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.rules import Rules
from realm.sandbox.resolution import ResolvedPolicy
from realm.sync import held, notices, stand_ins
from realm.sync.base import SECRET
from realm.sync.copy import Copy, Report
from realm.sync.place import Place, Untrusted, unsent_command
from realm.sync.round import Moment
from realm.sync.salvage import salvage
from realm.sync.secrets import Secrets
from realm.text import abbreviate
from realm.workspace.claims import Claim
from realm.workspace.tree import SHARED
from realm.workspace.watcher import Hints, Watcher

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.015
# A command that is over sooner is spared a live round.
_FIRST_LIVE_SECONDS = 0.05
_POLL_SECONDS, _IDLE_SECONDS, _BLIND_SECONDS = 0.1, 5, 2
_LONG_WORK_SECONDS = 0.25
_QUIET_SECONDS = 2
# The first checkpoint of so little takes less time than the sandbox's start.
_SMALL_FILES, _SMALL_BYTES = 300, 4 << 20
_MAX_COMMAND = 2000
_MAX_NOTICES = 20


@dataclass(eq=False)
class OpenStep:
    """A command or a write, from just before it starts until its changes have gone out."""

    text: str
    tell: Callable[[str], object]
    since: float
    #: Whether a caller waits for it. Otherwise it is a job.
    attached: bool = True
    #: Whether another command ran beside it.
    mixed: bool = False
    #: Once a command has ended.
    exit_code: int | None = None
    failed: bool = False
    durable: bool = False
    #: Whether a failure to send is a notice, and no error.
    tells_of_failure: bool = False
    #: The checkpoint that has its changes so far, and when that last grew.
    checkpoint: int | None = None
    sent_at: float = 0


class Sync:
    """`stop` ends the session. `mount` gives the sandbox the copy's mounts."""

    stop: Callable[[str], Awaitable[None]]
    mount: Callable[[Copy], Awaitable[None]]

    def __init__(
        self, watcher: Watcher, claim: Claim, history: History, secrets: Secrets, audit: Audit
    ) -> None:
        self._watcher = watcher
        self._claim = claim
        self._history = history
        self.secrets = secrets
        self._audit = audit
        history.prepare = self._prepare
        self.copy: Copy | None = None
        self._policy: ResolvedPolicy | None = None
        self._lock = trio.StrictFIFOLock()
        self._stirred, self._work_is_due = trio.Event(), trio.Event()
        self._steps: list[OpenStep] = []
        self._last: OpenStep | None = None
        #: Why the copy has to be made anew, before anything more runs.
        self._doubt: str | None = None
        self._must_catch_up = False
        self._notices: list[str] = []
        self._announced: set[str] = set()
        self._has_unsent = unsent_command(claim.state_folder) is not None
        #: What an agent's own tool is about to write in the folder, which is then its step.
        self.reserved: set[str] = set()
        self.held_count: int | None = None

    def close(self) -> None:
        copy, self.copy = self.copy, None
        if copy:
            copy.close()
            copy.place.close()

    # In the history's thread

    def _prepare(self, recorder: Recorder) -> None:
        assert self._policy
        rules = self._policy.rules
        recorder.grafts = {SHARED: rules.git_folder} if rules.git_folder else {}
        if self.secrets.use(rules):
            recorder.watcher.give(Hints(everything=True))

    def _open(self, recorder: Recorder, rules: Rules, report: list[str]) -> Copy:
        if self.copy and not self._doubt:
            return self.copy
        self.close()
        place = Place(self._claim.state_folder, rules)
        try:
            if why := self._doubt or place.doubt:
                place.doubt = why
                paths = salvage(place, recorder, rules, self._watcher, why)
                place.clear()
                place.mark(None)
                kept = f"; its unsent changes to {abbreviate(paths)} are held: see `realm review`"
                report.append(
                    f"the sandbox's copy was made anew, because {why}{kept * bool(paths)}"
                )
            if not place.base.notes.get("complete"):
                held.overrule(recorder.store)
            self.copy = Copy(
                place, self._watcher, self.secrets, self._claim.state_folder / "etc/gitignore"
            )
        except BaseException:
            place.close()
            raise
        self._doubt, self.held_count = None, None
        return self.copy

    def _sync(
        self, recorder: Recorder, rules: Rules, moment: Moment, catches_up: bool
    ) -> Report | Untrusted:
        said: list[str] = []
        copy = self._open(recorder, rules, said)
        self._notices += said
        try:
            report = copy.sync(recorder, rules, moment, self._history.is_in_place)
        except Untrusted as doubt:
            return doubt
        except BaseException:
            if "policy" not in copy.base.notes:
                # The next try clears what there is of the first copy.
                self.close()
            raise
        if moment.latest and (status := moment.cause.exit_code) is not None:
            # A live round may have sent the last of its changes. On a full disk, it goes without.
            with suppress(sqlite3.OperationalError):
                recorder.store.amend(moment.latest, exit_code=status)
        settings = recorder.coverage.settings
        if settings.enabled:
            recorder.start_filling()
            too_large = (
                report.bytes > settings.max_workspace_mb << 20 or report.files > settings.max_files
            )
            is_short = not (recorder.filling or recorder.watcher.hints.everything)
            if too_large and recorder.filling:
                recorder.fill()
            elif report.is_first and report.files < _SMALL_FILES and report.bytes < _SMALL_BYTES:
                recorder.finish_filling()
            elif catches_up and (self._must_catch_up or (is_short and recorder.watcher.drain())):
                recorder.capture(Cause())
                self._must_catch_up = False
            self.secrets.save()
        if report.has_held or self.held_count is None:
            self.held_count = held.count(recorder.store)
        return report

    # On the event loop

    def _credited(self) -> OpenStep | None:
        return next((one for one in reversed(self._steps) if one.attached), None) or (
            self._steps[-1] if self._steps else self._last
        )

    def _moment(self, step: OpenStep | None, *, live: bool, ended: OpenStep | None) -> Moment:
        assert self._policy
        if step:
            now = time.monotonic()
            is_long = now - step.since > self._policy.settings.history.split_after_seconds
            extends = None if is_long and now - step.sent_at > _QUIET_SECONDS else step.checkpoint
            cause = Cause("command", step.text, step.mixed, extends=extends)
            cause = replace(cause, job=not step.attached, exit_code=step.exit_code)
        else:
            cause = Cause("command", unsent_command(self._claim.state_folder) or "(the sandbox)")
        return Moment(
            cause,
            live=live,
            busy=any(one is not ended for one in self._steps),
            attended=bool(step and step.attached and step in self._steps),
            latest=step.checkpoint if step and step in self._steps else None,
            durable=bool(ended and ended.durable),
            reserved=frozenset(self.reserved) if live else frozenset(),
        )

    async def _run(
        self,
        step: OpenStep | None,
        progress: Progress | None,
        *,
        live: bool = False,
        ended: OpenStep | None = None,
        catches_up: bool = False,
    ) -> None:
        """Call it with the lock."""
        policy = self._policy
        assert policy
        moment = self._moment(step, live=live, ended=ended)
        report = await self._history.use(
            policy.settings.history,
            lambda recorder: self._sync(recorder, policy.rules, moment, catches_up),
            progress,
        )
        if isinstance(report, Untrusted):
            self._doubt = str(report)
            return
        assert self.copy
        if step and report.has_sent:
            step.checkpoint, step.sent_at = report.step, time.monotonic()
        said = report.notices
        for reason, paths in report.held.items():
            self._audit.deny(refusal := notices.held(paths, reason))
            said.append(f"{refusal}; {refusal.fix}")
        # Nobody may ever read a job's output, so the next command tells of them too.
        if step and step in self._steps and not step.attached and live:
            for notice in said:
                step.tell(notice)
        self._notices += [one for one in said if one not in self._notices]
        del self._notices[:-_MAX_NOTICES]
        self._has_unsent = bool(self.copy.unsent)
        if self._history.has_long_work():
            self._work_is_due.set()
        await self.mount(self.copy)

    def _is_current(self, policy: ResolvedPolicy) -> bool:
        copy = self.copy
        return bool(
            copy
            and not (self._lock.locked() or self._doubt or self._must_catch_up)
            and self._history.has_settings(policy.settings.history)
            and not copy.is_behind(policy.rules)
        )

    async def before(self, policy: ResolvedPolicy, progress: Progress | None = None) -> None:
        """The barrier before a command: afterwards the copy has all that the user has saved."""
        is_idle = self._is_current(policy) and not self._history.has_hints()
        if is_idle and self.copy and self.copy.place.is_in_place():
            self._policy = policy
            return
        for _ in range(3):
            if self._doubt:
                await self.stop(self._doubt)
            async with self._lock:
                self._policy = policy
                await self._run(self._credited(), progress, catches_up=True)
                self._mark()
            if not self._doubt:
                break
        else:
            raise self._remade()
        if error := self._failure(outward=False):
            raise error

    async def settle(self, policy: ResolvedPolicy, progress: Progress | None = None) -> None:
        """For what works on the folder: send out any unsent work, but make no copy just for it."""
        if self.copy or self._has_unsent:
            await self.before(policy, progress)
        else:
            self._policy = policy

    async def send_unsent(self, policy: ResolvedPolicy, progress: Progress | None = None) -> None:
        """As `settle`, but if nothing can have to go out, the user's edits wait for a command."""
        copy = self.copy
        if copy and not (self._steps or self._doubt or copy.waiting or copy.in_copy.drain()):
            self._policy = policy
        else:
            await self.settle(policy, progress)

    async def evict(self, remove: Callable[[], None]) -> None:
        """Only a copy that has not been opened: a session may be about to start in one."""
        async with self._lock:
            if not self.copy:
                remove()

    async def use_history[T](self, policy: ResolvedPolicy, work: Callable[[Recorder], T]) -> T:
        """With no sync first."""
        self._policy = policy
        return await self._history.use(policy.settings.history, work)

    def _mark(self) -> None:
        if self.copy and not self._doubt:
            step = self._steps[-1] if self._steps else None
            if step or not self._has_unsent:
                self.copy.place.mark(step.text if step else None)

    @contextmanager
    def step(
        self, argv: list[str], tell: Callable[[str], object], *, attached: bool
    ) -> Iterator[OpenStep]:
        """Enter it straight after `before`."""
        step = OpenStep(shlex.join(argv)[:_MAX_COMMAND], tell, time.monotonic(), attached)
        beside = [one for one in self._steps if one.attached] if attached else []
        for one in [*beside, step] if beside else ():
            one.mixed = True
        self._steps.append(step)
        if len(self._steps) == 1:
            # Those were Realm's own.
            self._watcher.opened.clear()
        self._mark()
        try:
            yield step
        finally:
            self._steps.remove(step)
            self._last = step
            self._mark()

    async def after(self, policy: ResolvedPolicy, step: OpenStep, *, lingers: bool = False) -> None:
        """The barrier before a result returns. Raises if the step's changes cannot go out."""
        lacks_status = step.checkpoint and step.exit_code is not None
        if not self._doubt and (lacks_status or not self._is_current(self._policy or policy)):
            with trio.CancelScope(shield=True):
                async with self._lock:
                    # If this fails, the marker must stay.
                    self._has_unsent = True
                    if not self._doubt:
                        await self._run(step, None, ended=None if lingers else step)
        if self._doubt:
            raise self._remade()
        if error := self._failure(outward=True):
            raise error

    @property
    def cannot_send(self) -> bool:
        return bool(self.copy and not self.copy.unsent.isdisjoint(self.copy.failed))

    def unsent(self) -> tuple[list[str], bool, int | None]:
        """The paths that are known to be; whether none is; and the last command's checkpoint."""
        paths = sorted(self.copy.unsent) if self.copy else []
        is_all_sent = not (paths or self._has_unsent)
        return paths, is_all_sent, self._last.checkpoint if self._last else None

    async def discard_copy(self) -> None:
        """With whatever is unsent in it. The next command makes another."""
        await self.stop("`realm undo` has discarded the last one")
        async with self._lock:
            if self.copy:
                place = self.copy.place
                self.close()
                await trio.to_thread.run_sync(place.delete)
            self._has_unsent = False

    def _remade(self) -> RealmError:
        reason = f"nothing was sent to your folder, because {self._doubt}"
        fix = "the next command gets a new copy, and `realm review` shows what was unsent"
        return RealmError(errors.SYNC_FAILED, reason, fix)

    def _failure(self, *, outward: bool) -> RealmError | None:
        assert self.copy
        failed = {
            p: one for p, one in self.copy.failed.items() if (p in self.copy.unsent) == outward
        }
        if not failed:
            return None
        error = next(iter(failed.values()))
        code, fix = errors.OUT_OF_RESOURCES.get(
            error.errno or 0, (errors.SYNC_FAILED, "correct that")
        )
        where = "your folder" if outward else "the sandbox's copy"
        reason = f"cannot write {abbreviate(list(failed))} to {where}: {error.strerror}"
        return RealmError(
            code, reason, f"{fix}; the change is kept, and the next command tries again"
        )

    def take_notices(self, *, failed: bool = False, keep: bool = False) -> list[str]:
        """A stand-in that was opened is named the first time, and after each failure.

        With `keep`, what the rounds have said is left for the next caller too.
        """
        if self._watcher.opened and self.copy:
            opened, self._watcher.opened = self._watcher.opened, set()
            marked = self.copy.base.marked
            rows = {p: row for p in sorted(opened) if (row := marked.get(p)) and row.role & SECRET}
            for path in list(rows)[:_MAX_NOTICES]:
                self._audit.deny(notices.hidden(path))
            known = self._announced.union(p for p, row in rows.items() if stand_ins.is_tracked(row))
            if news := [path for path in rows if failed or path not in known]:
                what = "hidden as a secret, so the command read a stand-in"
                self._notices.append(notices.about_secrets(news, what))
                self._announced.update(news)
        said, self._notices = self._notices, self._notices[:] if keep else []
        return said + self.secrets.take_notices() + self._history.take_notices()

    async def watch(self) -> None:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._keep_live)
            tasks.start_soon(self._keep_history)
            # Apart from the rounds, or a large `rm -rf` would overflow the kernel's queue.
            while True:
                if not self._watcher.inotify:
                    await trio.sleep(_BLIND_SECONDS)
                    continue
                await trio.lowlevel.wait_readable(self._watcher.inotify.fileno())
                self._watcher.drain()
                await trio.sleep(_GATHER_SECONDS)
                self._stirred.set()

    async def _keep_live(self) -> None:
        while True:
            seconds = _POLL_SECONDS if self._steps else _IDLE_SECONDS
            seconds = _BLIND_SECONDS if self._watcher.blind else seconds
            with trio.move_on_after(seconds):
                await self._stirred.wait()
            self._stirred = trio.Event()
            first = self._steps[0].since + _FIRST_LIVE_SECONDS if self._steps else 0
            if (early := first - time.monotonic()) > 0:
                await trio.sleep(early)
                self._stirred.set()
                continue
            started = trio.current_time()
            try:
                await self._live_round()
            except RealmError as error:
                log.warning("%s", error)
                await trio.sleep(_BLIND_SECONDS)
            # At most half of a core, however much keeps changing.
            await trio.sleep(trio.current_time() - started)

    def _wants_live_rounds(self) -> bool:
        """Also while a change waits, as for an editor to close its file."""
        return bool(self._steps or (self.copy and self.copy.unsent - self.copy.failed.keys()))

    async def _live_round(self) -> None:
        if self._wants_live_rounds() and self.copy and self._policy and not self._lock.locked():
            if not self._doubt and self.copy.is_behind(self._policy.rules):
                async with self._lock:
                    if self._wants_live_rounds() and not self._doubt:
                        await self._run(self._credited(), None, live=True)
                        self._mark()
            if self._doubt:
                await self.stop(self._doubt)

    async def _keep_history(self) -> None:
        while True:
            await self._work_is_due.wait()
            await trio.sleep(_LONG_WORK_SECONDS)
            self._work_is_due = trio.Event()
            try:
                while self._history.has_long_work() and not self._must_catch_up:
                    await self._history.do_long_work()
            except RealmError as error:
                # The next command tries, and is refused with the reason.
                log.warning("%s", error)
                self._must_catch_up = True
