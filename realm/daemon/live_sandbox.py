"""What belongs to one start of a sandbox: the policy that it began with, and what has changed."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

import trio

from realm.audit.writer import Audit
from realm.daemon.jobs import Jobs
from realm.daemon.limiter import Limiter
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import bounded
from realm.kernel.stack import Stack, for_driver
from realm.network.service import Network
from realm.policy import inside
from realm.ports import Layering, Mount, Mounting, Refreshable, Sandbox, SandboxSpec
from realm.sandbox import home
from realm.sandbox.resolution import ResolvedPolicy
from realm.sync.copy import Copy
from realm.sync.mounts import Mounted


class LiveSandbox:
    def __init__(self, policy: ResolvedPolicy, network: Network, jobs: Jobs, audit: Audit) -> None:
        self.started = self.in_force = policy
        self._granted = policy.granted
        self._network = network
        self._jobs = jobs
        self._audit = audit
        self._mounted: dict[str, Mounted] = {}
        self._layered: set[str] = set()
        self._layering = trio.Lock()
        self._outdated: list[str] = []
        self._said: set[str] = set()
        #: Whether its mounts have been checked since it started.
        self.is_mounted = False
        self.limiter: Limiter | None = None

    @asynccontextmanager
    async def attach(self, sandbox: Sandbox, tasks: trio.Nursery) -> AsyncIterator[None]:
        """`tasks` is the session's nursery, which ends with the sandbox."""
        self.limiter = Limiter(sandbox, self._jobs, self._audit)
        tasks.start_soon(self.limiter.run)
        await self._equip(sandbox, self.started)
        async with self._network.attach(sandbox, tasks):
            yield

    async def enforce(self, stack: Stack, policy: ResolvedPolicy) -> None:
        """Bring the sandbox into line with a later caller's policy, or refuse that caller."""
        started = self.started
        if policy.selection != started.selection:
            raise restart_needed("the settings of the driver, runtime or bridge have changed")
        if policy.settings.limits != started.settings.limits:
            raise restart_needed("the limits have changed")
        refreshable = isinstance(stack.sandbox, Refreshable)
        added = policy.granted - self._granted
        if self._granted - policy.granted or any(
            m.kind == "write" or not refreshable for m in added
        ):
            raise restart_needed("files.read_only, files.show or files.writable has changed")
        self._granted = policy.granted
        policy.write_files()
        if isinstance(stack.sandbox, Refreshable):
            spec = for_driver(stack.plan.driver, replace(policy.spec, copy=stack.plan.spec.copy))
            with bounded(policy.settings.startup_timeout, "update the sandbox's mounts"):
                await stack.sandbox.refresh(spec)
        if stack.sandbox:
            await self._equip(stack.sandbox, policy)
        self.in_force = policy

    async def _equip(self, sandbox: Sandbox, policy: ResolvedPolicy) -> None:
        """Give it the user's settings for their tools, and the caches that it lacks."""
        needs, folder = policy.needs, policy.spec.home
        settings = dict(needs.home)
        if isinstance(sandbox, Layering) and not self.started.selection.runtime:
            async with self._layering:
                if lacking := [one for one in needs.caches if one.target not in self._layered]:
                    layers = await trio.to_thread.run_sync(home.layers, folder, lacking)
                    self._layered.update(one.target for one in lacking)
                    await sandbox.layer(layers)
            for cache in needs.caches:
                for name, line in cache.kind.named_in.items():
                    settings[name] = settings.get(name, b"") + os.fsencode(
                        line.format(cache.target)
                    )
        self._outdated = [
            f"the sandbox has its own ~/{name}, so your settings in that file do not apply; to use "
            f"yours: realm run -- rm {inside.HOME}/{name} && realm down"
            for name in home.write_settings(folder, settings)
        ]

    def unsaid(self, notices: list[str]) -> list[str]:
        """Each is told once in a session."""
        news = [one for one in (*notices, *self._outdated) if one not in self._said]
        self._said.update(news)
        return news

    def spec(self, copy: Copy) -> SandboxSpec:
        """For the start: the policy's, with the copy and all that is mounted in it."""
        spec, place, rules = self.started.spec, copy.place, self.started.rules
        self._mounted = dict(copy.mounts.current)
        mounts = [*spec.mounts, *(self._mount(path, one) for path, one in self._mounted.items())]
        if rules.git_folder:
            mounts.append(Mount("write", rules.git_folder, str(place.shared)))
        for name in ("objects", "lfs/objects") if place.borrowed else ():
            if os.path.isdir(source := f"{place.borrowed}/{name}"):
                mounts.append(Mount("read", f"{inside.GIT}/{name}", source))
        mounts.sort(key=lambda mount: mount.target.split("/"))
        return replace(spec, mounts=tuple(mounts), copy=place.files)

    def _mount(self, path: str, mounted: Mounted) -> Mount:
        place = f"{self.started.rules.workspace}/{path}"
        return Mount("write" if mounted.writable else "read", place, place)

    async def mount(self, sandbox: Sandbox, copy: Copy) -> bool:
        """Give it the mounts that are new in the copy. False if it has to start again for those."""
        wanted = dict(copy.mounts.current)
        if not isinstance(sandbox, Mounting):
            # A driver may mount its spec anew for each command, so one that has gone counts too.
            return wanted == self._mounted
        # Not by path: a mount whose point a command has renamed is in place already.
        present = set(self._mounted.values())
        if lacking := [self._mount(p, one) for p, one in wanted.items() if one not in present]:
            with bounded(self.started.settings.startup_timeout, "update the sandbox's mounts"):
                await sandbox.mount(lacking)
        self._mounted = wanted
        return True


def restart_needed(why: str) -> RealmError:
    return RealmError(
        errors.RESTART_NEEDED,
        f"{why} since the session started",
        "run `realm down`; the next command starts a new session",
    )
