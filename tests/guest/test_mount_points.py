"""The daemon's answers to a guest that asks for what it should not."""

import os
import socket

import pytest
import trio

from realm.guest.mount_points import MountPoints
from realm.guest.protocol import DECLINED


@pytest.fixture
def points(tmp_path):
    """For a sandbox that shows the copy at /copy, with nothing mounted in it."""
    (tmp_path / "copy/plain").mkdir(parents=True)
    (tmp_path / "outside/empty").mkdir(parents=True)
    (tmp_path / "copy/link").symlink_to(tmp_path / "outside")
    return MountPoints(str(tmp_path), "/copy", str(tmp_path / "copy"))


@pytest.mark.parametrize(
    "paths",
    [
        ["/copy/plain"],
        ["/copy/plain", "/copy/other"],
        ["/copy/link/empty"],
        ["/copy/../outside/empty"],
        ["/outside/empty"],
        ["/copy"],
        ["/copy//.git"],
        ["plain"],
        [""],
        ["/copy/" + "a/" * 1000 + "a"],
        ["/copy/plain"] * 3,
    ],
)
def test_what_is_no_mount_point_is_declined(points, tmp_path, paths):
    assert points.answer(0, paths) == DECLINED
    assert sorted(os.listdir(tmp_path / "copy")) == ["link", "plain"]
    assert os.listdir(tmp_path / "outside") == ["empty"]


def test_nothing_is_done_beneath_a_folder_that_the_sandbox_sees_differently(points, tmp_path):
    (tmp_path / "outside/plain").mkdir()
    elsewhere = MountPoints(str(tmp_path), "/outside", str(tmp_path / "copy"))
    assert elsewhere.answer(0, ["/outside/plain"]) == DECLINED
    assert (tmp_path / "copy/plain").exists()


@pytest.mark.parametrize("packet", [b"x", b"x" * 20000], ids=["short", "long"])
async def test_a_malformed_request_ends_the_answers(points, packet):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs, trio.fail_after(5):
        ours.setblocking(False)
        theirs.send(b"\7\0/copy/\xff")
        theirs.send(packet)
        await points.serve(ours)
        assert theirs.recv(9) == bytes((7, DECLINED))
