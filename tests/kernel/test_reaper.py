import pytest

from realm.kernel.errors import RealmError
from realm.kernel.reaper import reap, sweep
from realm.kernel.store import Record, Store, Target
from realm.testing import FakeDriver


class World:
    def __init__(self, folder):
        self.folder = folder
        self.store = Store(folder)
        self.drivers = {"one": FakeDriver(), "two": FakeDriver()}

    async def orphan(self, session, driver="one", sandbox="known"):
        record = Record(session=session, workspace="/w", driver=driver, sandbox=sandbox)
        self.store.write(record, None)
        await self.drivers[driver].create(session, None)

    async def reap(self, live=()):
        done = await reap(
            self.store,
            lambda target: self.drivers[target.driver],
            lambda session: session in live,
            always=[],
            installed=lambda: [Target(driver=name) for name in self.drivers],
        )
        return done.sandboxes_removed, done.records_deleted, [one.code for one in done.failures]


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


async def test_a_sweep_counts_and_a_repeat_does_nothing(world, autojump_clock):
    await world.orphan("a")
    await world.orphan("b")
    assert [await sweep(world.drivers["one"], lambda _: True) for _ in range(2)] == [2, 0]


async def test_a_survivor_fails_the_sweep(world, autojump_clock):
    await world.orphan("a")
    world.drivers["one"].immortal.add("a")
    with pytest.raises(RealmError, match="REALM_STOPPING"):
        await sweep(world.drivers["one"], lambda _: True)


async def test_the_reaper_finds_a_sandbox_whose_record_has_no_id_and_spares_a_live_one(
    world, autojump_clock
):
    await world.orphan("dead", sandbox=None)
    await world.orphan("live")
    assert await world.reap(live={"live"}) == (1, 1, [])
    assert world.store.list() == list(world.drivers["one"].sandboxes) == ["live"]


async def test_the_reaper_keeps_records_when_a_sandbox_survives(world, autojump_clock):
    await world.orphan("a")
    world.drivers["one"].immortal.add("a")
    assert await world.reap() == (0, 0, ["REALM_STOPPING"])
    assert world.store.list() == ["a"]


async def test_one_unreachable_driver_holds_back_only_its_own_records_and_corrupt_ones(
    world, autojump_clock
):
    await world.orphan("a", "one")
    await world.orphan("b", "two")
    (world.folder / "bad.json").write_text("{")
    world.drivers["two"].script.delays["driver.list"] = float("inf")
    assert await world.reap() == (1, 1, ["TOOL_TIMEOUT"])
    assert world.store.list() == ["b", "bad"]

    world.drivers["two"].script.delays.clear()
    assert await world.reap() == (1, 2, [])


async def test_a_corrupt_record_has_every_installed_driver_swept(world, autojump_clock):
    await world.orphan("a", "two")
    (world.folder / "a.json").write_text("")
    assert await world.reap() == (1, 1, [])
