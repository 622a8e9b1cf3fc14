import pytest
import trio

from realm.kernel.errors import RealmError


async def test_down_degrades_and_up_recovers(rig, autojump_clock):
    rig.use(bridge=rig.bridge)
    await rig.start()
    assert rig.script.calls[-2:] == ["bridge.subscribe", "bridge.connect"]
    rig.bridge.emit("down")
    rig.bridge.emit("down")
    assert rig.status.code == "FAKE_UNREACHABLE"
    with pytest.raises(RealmError, match="REALM_NOT_ACTIVE"):
        await rig.admit()
    rig.bridge.emit("up")
    assert rig.moves == ["connecting", "active", "degraded", "active"]


async def test_a_mismatch_waits_for_retry(rig, autojump_clock):
    rig.use(bridge=rig.bridge)
    await rig.start()
    rig.bridge.emit("mismatch")
    assert (rig.status.state, rig.status.code) == ("error", "FAKE_MISMATCH")
    await trio.sleep(100)
    with pytest.raises(RealmError, match="REALM_NOT_ACTIVE") as refusal:
        await rig.admit()
    assert "realm retry" in refusal.value.fix
    assert rig.script.calls.count("bridge.connect") == 1
    await rig.start(retry=True)
    assert rig.status.state == "active"


async def test_a_mismatch_in_the_first_handshake_ends_the_start(rig, autojump_clock, monkeypatch):
    async def connect(deadline, tasks):
        rig.bridge.emit("mismatch")

    monkeypatch.setattr(rig.bridge, "connect", connect)
    rig.use(bridge=rig.bridge)
    with pytest.raises(RealmError, match="FAKE_MISMATCH"):
        await rig.start()
    assert (rig.moves, rig.leftovers) == (["connecting", "error"], [])
    assert not rig.session.dormant


async def test_an_unreachable_bridge_ends_the_start_with_its_own_code(rig, autojump_clock):
    rig.use(bridge=rig.bridge)
    rig.script.delays["bridge.connect"] = 999
    with pytest.raises(RealmError, match="FAKE_UNREACHABLE"):
        await rig.start()
    assert (rig.status.state, rig.leftovers) == ("error", [])


@pytest.mark.parametrize("kind", ["up", "down", "mismatch"])
async def test_events_are_dropped_while_stopping_and_after(rig, autojump_clock, nursery, kind):
    rig.use(bridge=rig.bridge)
    await rig.start()
    rig.script.delays["bridge.close"] = 2
    nursery.start_soon(rig.session.stop, "done")
    for _ in range(3):
        await trio.sleep(1)
        rig.bridge.emit(kind)
    assert rig.moves == ["connecting", "active", "stopping", "unbound"]


async def test_a_recovered_bridge_does_not_hide_a_runtime_that_is_down(rig, autojump_clock):
    rig.use(bridge=rig.bridge, runtime=rig.runtime)
    await rig.start()
    rig.bridge.emit("down")
    rig.script.delays["runtime.start"] = 10
    rig.runtime.running = False
    await trio.sleep(3)
    rig.bridge.emit("up")
    assert rig.status.state == "degraded"
    await trio.sleep(10)
    assert rig.status.state == "active"
