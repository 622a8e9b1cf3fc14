import pytest
import trio

from realm.kernel.backoff import Backoff
from realm.kernel.errors import RealmError
from realm.kernel.supervisor import supervise

LONGEST = Backoff(0.5, 8, random=lambda: 1)


async def test_five_failures_in_a_row_are_a_crash_loop(rig, autojump_clock):
    rig.script.fail_next("runtime.start", OSError(), times=5)
    times = []
    with pytest.raises(RealmError, match="FAKE_CRASH_LOOP"):
        await supervise(
            rig.runtime, None, lambda _: times.append(trio.current_time()), backoff=LONGEST
        )
    assert [*times, trio.current_time()] == [0, 0.5, 1.5, 3.5, 7.5]


@pytest.mark.parametrize(("lifetime", "loops"), [(50, True), (61, False)])
async def test_a_minute_alive_resets_the_count(rig, autojump_clock, lifetime, loops):
    rig.use(runtime=rig.runtime)
    await rig.start()
    for _ in range(8):
        await trio.sleep(lifetime)
        rig.runtime.running = False
        await trio.sleep(9.5 if not loops else 1)
    assert rig.status.code == ("FAKE_CRASH_LOOP" if loops else None)


@pytest.mark.parametrize("call", ["runtime.start", "runtime.alive"])
async def test_a_hung_call_times_out(rig, autojump_clock, call):
    rig.script.delays[call] = float("inf")
    heard = []
    with pytest.raises(RealmError, match="FAKE_CRASH_LOOP"):
        await supervise(rig.runtime, None, heard.append)
    assert [failure.code for failure in heard if failure] == ["TOOL_TIMEOUT"] * 4


async def test_a_crash_loop_waits_for_retry(rig, autojump_clock):
    rig.use(runtime=rig.runtime)
    rig.script.fail_next("runtime.start", OSError(), times=5)
    with pytest.raises(RealmError, match="FAKE_CRASH_LOOP"):
        await rig.admit()
    with pytest.raises(RealmError, match="REALM_NOT_ACTIVE"):
        await rig.admit()
    assert rig.leftovers == []
    await rig.start(retry=True)
    assert rig.status.state == "active"
