import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import anyio
import pytest
from scaffolding import eventually
from user import Nap

import realm


@pytest.fixture(params=["asyncio", "trio"])
def run(user, request):
    async def with_box(work):
        async with realm.connect_async(user.project, env=user.env) as box:
            return await work(box)

    return lambda work: anyio.run(with_box, work, backend=request.param)


def test_it_has_every_method_of_the_sync_one():
    def methods(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert methods(realm.Box) - methods(realm.AsyncBox) == {"interrupt"}


def test_more_commands_than_a_thread_pool_holds_run_at_once(run):
    barrier = "touch /tmp/$$; until [ $(ls /tmp | wc -l) -ge 50 ]; do sleep 0.2; done"

    async def work(box):
        results = []

        async def one():
            results.append((await box.run(barrier, timeout=60)).exit_code)

        async with anyio.create_task_group() as tasks:
            for _ in range(50):
                tasks.start_soon(one)
        return results

    assert run(work) == [0] * 50


def test_cancelling_ends_the_command_and_no_other(run):
    nap, spared = Nap(), Nap()

    async def work(box):
        await box.detach(str(spared))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(box.run, str(nap))
            await anyio.to_thread.run_sync(eventually, lambda: nap.pids)
            tasks.cancel_scope.cancel()
        await box.write("f", "after")
        return await box.read("f")

    assert run(work) == b"after"
    eventually(lambda: not nap.pids)
    assert spared.pids


def test_output_streams_and_leaving_early_ends_the_command(run):
    nap = Nap()

    async def work(box):
        *pieces, result = [one async for one in box.stream("echo a; sleep 0.1; echo b >&2; exit 3")]
        assert (pieces, result.exit_code) == ([("stdout", b"a\n"), ("stderr", b"b\n")], 3)
        async with aclosing(box.stream(f"echo up; {nap}")) as output:
            return await anext(output)

    assert run(work).data == b"up\n"
    eventually(lambda: not nap.pids)


@pytest.mark.own_daemon
def test_no_state_event_is_missed_and_they_end_with_the_daemon(user, box):
    events = box.events()
    assert next(events)["state"] == "unbound"
    box.up()
    box.down()
    assert [next(events)["state"] for _ in range(4)] == [
        "connecting",
        "active",
        "stopping",
        "unbound",
    ]
    user.realm("down", "--all")
    assert list(events) == []


def test_a_long_command_is_split_into_steps_at_quiet_moments(user, box):
    user.configure("[history]\nsplit_after_seconds = 1")
    box.detach("touch first; until [ -e /tmp/go ]; do sleep 0.1; done; sleep 2; touch second")
    eventually(lambda: len(box.log()["checkpoints"]) == 2, 30)
    box.run("touch /tmp/go")
    eventually(lambda: not box.ps())
    box.undo()
    assert [path.name for path in user.project.iterdir()] == ["first"]


def test_the_example_harness_runs(user):
    example = Path(__file__).parents[2] / "docs/examples/harness.py"
    assert subprocess.check_output([sys.executable, example], env=user.env) == b"5 of 20 passed\n"
