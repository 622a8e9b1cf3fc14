from dataclasses import replace
from pathlib import Path

import pytest
import trio

from realm.kernel.errors import Code, RealmError
from realm.ports import Command, Mount

BROKEN = RealmError(Code("BROKEN"), "it broke", "mend it")


async def test_a_session_goes_up_and_down_and_leaves_nothing(rig, autojump_clock):
    await rig.start()
    record = rig.store.read(rig.session.stack.session)
    assert (record.driver, record.endpoint) == ("fake", "here")
    assert record.sandbox == f"fake-{record.session}"
    for _ in range(2):
        await rig.session.stop("done")
    assert rig.moves == ["connecting", "active", "stopping", "unbound"]
    assert rig.leftovers == []


async def test_the_record_exists_before_the_sandbox(rig, autojump_clock, monkeypatch):
    seen, create = [], rig.driver.create

    async def watched(session, spec):
        seen.append(rig.store.read(session).sandbox)
        return await create(session, spec)

    monkeypatch.setattr(rig.driver, "create", watched)
    await rig.start()
    assert seen == [None]


async def test_concurrent_and_repeated_starts_give_one_sandbox(rig, autojump_clock):
    rig.script.delays["driver.create"] = 3
    async with trio.open_nursery() as callers:
        for _ in range(20):
            callers.start_soon(rig.admit)
    await rig.start()
    assert rig.script.calls.count("driver.create") == 1


async def test_a_caller_that_leaves_does_not_undo_the_start(rig, autojump_clock):
    rig.script.delays["driver.create"] = 3
    with trio.move_on_after(1):
        await rig.start()
    await rig.admit()
    assert rig.moves == ["connecting", "active"]


@pytest.mark.parametrize("step", ["driver.probe", "driver.create", "bridge.connect"])
@pytest.mark.parametrize(("failure", "code"), [(BROKEN, "BROKEN"), (KeyError(), "DRIVER_FAILED")])
async def test_a_failed_start_removes_what_it_made_and_the_next_command_tries_again(
    rig, autojump_clock, step, failure, code
):
    rig.use(runtime=rig.runtime, bridge=rig.bridge)
    rig.script.fail_next(step, failure)
    with pytest.raises(RealmError, match=code):
        await rig.admit()
    assert (rig.status.state, rig.status.code) == ("error", code)
    assert (rig.leftovers, rig.runtime.running) == ([], False)
    await rig.admit()
    assert rig.status.state == "active"


async def test_one_deadline_covers_sandbox_and_runtime(rig, autojump_clock):
    rig.use(runtime=rig.runtime, startup_timeout=10)
    rig.script.delays = {"driver.create": 6, "runtime.start": 6}
    with pytest.raises(RealmError, match=r"runtime was not ready.*STARTUP_BUDGET_EXCEEDED"):
        await rig.start()
    assert (trio.current_time(), rig.leftovers) == (10, [])


async def test_a_dead_sandbox_closes_the_gate_and_the_next_command_starts_one(rig, autojump_clock):
    await rig.start()
    first = rig.session.stack
    first.sandbox.die()
    await trio.sleep(1)
    assert (rig.status.code, rig.leftovers) == ("SANDBOX_DIED", [])
    with pytest.raises(RealmError, match="REALM_NOT_ACTIVE"):
        await rig.session.spawn(Command(["true"], "/", {}))
    await rig.admit()
    assert rig.session.stack.session != first.session


async def test_a_new_start_first_removes_what_a_failed_teardown_left(rig, autojump_clock):
    await rig.start()
    rig.script.fail_next("driver.remove", BROKEN)
    rig.session.stack.sandbox.die()
    await trio.sleep(1)
    await rig.admit()
    assert rig.leftovers == [rig.session.stack.session] * 2


async def test_a_caller_may_decline_the_start(rig, autojump_clock):
    with pytest.raises(RealmError, match="REALM_UNBOUND"):
        await rig.session.admit("command", "fail-closed", None)
    assert rig.script.calls == []


async def test_advisory_mode_lets_a_write_but_no_command_past_a_failed_start(rig, autojump_clock):
    rig.script.fail_next("driver.probe", BROKEN, times=2)
    assert "error" in await rig.admit("write", "advisory")
    with pytest.raises(RealmError, match="BROKEN"):
        await rig.admit("command", "advisory")


async def test_a_stop_cancels_a_start(rig, autojump_clock, nursery):
    rig.script.delays["driver.create"] = 20

    async def waiting_command():
        with pytest.raises(RealmError, match="REALM_STOPPING"):
            await rig.admit()

    rig.script.delays["driver.remove"] = 1
    nursery.start_soon(waiting_command)
    await trio.sleep(1)
    await rig.session.stop("enough")
    assert rig.moves == ["connecting", "stopping", "unbound"]
    assert (trio.current_time(), rig.leftovers) == (2, [])


async def test_a_stop_closes_the_bridge_first_and_outlasts_one_that_hangs(rig, autojump_clock):
    rig.use(runtime=rig.runtime, bridge=rig.bridge)
    await rig.start()
    rig.script.calls.clear()
    rig.script.delays["bridge.close"] = 999
    await rig.session.stop("done")
    assert rig.script.calls[:3] == ["bridge.close", "runtime.stop", "driver.remove"]
    assert rig.leftovers == []


@pytest.mark.parametrize("obstacle", ["hangs", "survives"])
async def test_an_interrupted_teardown_resumes_from_stopping(rig, autojump_clock, obstacle):
    rig.use(bridge=rig.bridge)
    await rig.start()
    session = rig.session.stack.session
    if obstacle == "hangs":
        rig.script.delays["driver.remove"] = 999
    else:
        rig.driver.immortal.add(session)
    with pytest.raises(RealmError, match="REALM_STOPPING"):
        await rig.session.stop("done")
    assert (rig.status.state, rig.store.list()) == ("stopping", [session])
    with pytest.raises(RealmError, match="REALM_STOPPING"):
        await rig.admit()

    rig.script.delays.clear()
    rig.driver.immortal.clear()
    await rig.session.stop("done")
    assert (rig.status.state, rig.leftovers) == ("unbound", [])
    assert rig.script.calls.count("bridge.close") == 1


async def test_a_driver_that_shows_the_copy_gets_the_spec_as_it_is(rig, autojump_clock):
    rig.driver.capabilities = frozenset({"shows-copy"})
    rig.use(spec=replace(rig.plan.spec, copy=Path("/state/copy")))
    await rig.start()
    assert rig.session.stack.sandbox.spec == rig.plan.spec


async def test_any_other_driver_gets_the_copy_as_its_workspace(rig, autojump_clock):
    rig.driver.capabilities = frozenset({"protect-paths"})
    deps = Mount("write", "/work/deps", "/work/deps")
    rig.use(spec=replace(rig.plan.spec, copy=Path("/state/copy"), mounts=(deps,)))
    await rig.start()
    given = rig.session.stack.sandbox.spec
    assert (given.workspace, given.copy) == (Path("/state/copy"), None)
    assert given.mounts == (Mount("write", "/work", "/state/copy"), deps)
    assert rig.store.read(rig.session.stack.session).workspace == "/work"


async def test_commands_go_through_the_runtime(rig, autojump_clock):
    rig.use(runtime=rig.runtime)
    await rig.start()
    await rig.session.spawn(Command(["true"], "/", {}))
    assert rig.script.calls[-1] == "runtime.spawn"
