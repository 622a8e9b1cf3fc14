"""The host's end against a guest that misbehaves."""

import socket
from contextlib import closing

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from realm.guest import protocol
from realm.guest.host import GuestSandbox
from realm.kernel.errors import RealmError
from realm.ports import Command
from realm.protocol.async_wire import AsyncChannel


@pytest.fixture
async def pair():
    ours, theirs = socket.socketpair()
    sandbox = GuestSandbox("test", None, ours)
    with theirs:
        theirs.setblocking(False)
        yield sandbox, AsyncChannel(theirs)
    sandbox.close()


async def spawn(sandbox, guest):
    process = await sandbox.spawn(Command(["true"], "/", {}))
    await guest.areceive()
    return process, socket.socket(fileno=guest.take_fds()[0])


async def test_chatter_on_the_control_socket_ends_the_sandbox(pair):
    sandbox, guest = pair
    guest.socket.send(bytes([protocol.READY, 0]) + b"x" * 9999)
    assert await sandbox.ready()
    assert "broke the protocol" in await sandbox.wait()


@pytest.mark.parametrize("report", [b"\xff\xff" * 999, bytes([protocol.RAW, 0]), b"\x02"])
async def test_a_malformed_report_is_never_an_exit_status(pair, report):
    process, worker = await spawn(*pair)
    with worker:
        worker.recv(4096)
        worker.send(report)
    with pytest.raises(RealmError, match="COMMAND_LOST"):
        await process.wait()
    await process.end()


async def test_a_command_that_the_worker_never_read_is_safe_to_send_again(pair):
    process, worker = await spawn(*pair)
    worker.close()
    with pytest.raises(RealmError, match="COMMAND_NOT_STARTED"):
        await process.wait()
    await process.end()


async def test_a_guest_that_will_not_end_a_command_loses_its_sandbox(pair, autojump_clock):
    process, worker = await spawn(*pair)
    with worker:
        await process.end()
    with trio.fail_after(1):
        assert "did not end a command" in await pair[0].wait()


@given(st.binary(max_size=8))
def test_only_a_well_formed_report_is_an_exit_status(report):
    async def outcome():
        ours, theirs = socket.socketpair()
        with closing(GuestSandbox("test", None, ours)) as sandbox, theirs:
            theirs.setblocking(False)
            process, worker = await spawn(sandbox, AsyncChannel(theirs))
            with worker:
                worker.recv(4096)
                worker.send(report)
            try:
                return (await process.wait()).status
            except RealmError as error:
                return error.code
            finally:
                await process.end()

    is_exit = len(report) > 1 and report[0] in (
        protocol.EXITED,
        protocol.LINGERING,
        protocol.KILLED,
    )
    assert trio.run(outcome) == (report[1] if is_exit else "COMMAND_LOST")
