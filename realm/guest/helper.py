"""The daemon's end of the `enter` helper. One serves every sandbox, and ends with this process."""

import socket
import subprocess
from contextlib import closing
from typing import Any

from realm.guest.launch import python_argv
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.protocol.async_wire import AsyncChannel
from realm.wire import Channel

_running: tuple[subprocess.Popen[bytes], Channel] | None = None


def start() -> Channel:
    global _running
    if _running and _running[0].poll() is not None:
        _running[1].close()
        _running = None
    if not _running:
        ours, theirs = socket.socketpair()
        with theirs:
            argv = python_argv("realm.guest.enter")
            process = subprocess.Popen(
                argv, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, env={}
            )
        _running = process, Channel(ours)
    return _running[1]


async def ask(name: str, argument: object, namespace: int | None) -> tuple[Any, list[int]]:
    """Call a function of `enter`, in the user namespace that owns `namespace`.

    Gives its answer, and the descriptors that came with that.
    """
    problem, answer, fds = "the sandbox has ended", None, []
    if namespace is not None:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with closing(AsyncChannel(ours)) as channel, theirs:
            try:
                start().send(name, [theirs.fileno()])
                theirs.close()
                await channel.asend((name, argument), [namespace])
                problem, answer = await channel.areceive()
                fds = channel.take_fds()
            except EOFError, ConnectionError:
                problem = "the helper ended"
    if problem:
        raise RealmError(
            errors.RESTART_NEEDED,
            f"cannot change the running sandbox: {problem}",
            "run `realm down` and try again; this needs Linux 5.12 or later",
        )
    return answer, fds
