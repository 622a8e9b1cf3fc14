from dataclasses import replace
from pathlib import Path

import pytest
import trio

from realm.kernel.session import Session
from realm.kernel.stack import SessionPlan
from realm.kernel.states import Machine
from realm.kernel.store import Store, Target
from realm.ports import SandboxSpec
from realm.testing import FakeBridge, FakeDriver, FakeRuntime, Script


class Rig:
    """A session over fakes that share one script."""

    def __init__(self, folder, nursery):
        self.script = Script()
        self.driver = FakeDriver(script=self.script)
        self.runtime = FakeRuntime(script=self.script)
        self.bridge = FakeBridge(script=self.script)
        self.store = Store(folder)
        self.session = Session(self.store, "owner", nursery, Machine())
        self.moves = []
        self.session.machine.subscribe(lambda status: self.moves.append(str(status.state)))
        spec = SandboxSpec(Path("/work"), Path("/home"))
        self.plan = SessionPlan(Target(driver="fake", endpoint="here"), self.driver, spec)

    def use(self, **changes):
        self.plan = replace(self.plan, **changes)

    def make_plan(self):
        return self.plan

    async def start(self, **options):
        await self.session.start(self.make_plan, **options)

    async def admit(self, mutation="command", mode="fail-closed"):
        return await self.session.admit(mutation, mode, self.make_plan)

    @property
    def status(self):
        return self.session.machine.status

    @property
    def leftovers(self):
        return [*self.driver.sandboxes, *self.store.list()]


@pytest.fixture
def rig(tmp_path, nursery, monkeypatch):
    async def inline(function, *args):
        await trio.lowlevel.checkpoint()
        return function(*args)

    # The mock clock would jump to the next deadline while a thread writes the record.
    monkeypatch.setattr(trio.to_thread, "run_sync", inline)
    return Rig(tmp_path, nursery)
