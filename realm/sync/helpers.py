"""Runs a function in other processes. Threads are slower than none for many small system calls."""

import marshal
import os
import signal
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from realm.guest import linux
from realm.syscalls import memory_file

_PR_SET_PDEATHSIG = 1
_COUNT = struct.Struct("Q")
_REPORTED_BYTES = 1 << 20


@contextmanager
def started(
    module: str, jobs: Sequence[tuple[Any, ...]]
) -> Iterator[Callable[[Callable[[int], object]], list[Any]]]:
    """Start a process for each job, which is the arguments for what `module` serves.

    Gives a function that waits for their results, and passes on their progress.
    """
    # Not at the top, since each helper imports this file.
    import subprocess

    from realm.guest.launch import python_argv

    with ExitStack() as stack:
        reading, writing = os.pipe()
        progress = stack.enter_context(open(reading, "rb"))
        helpers = []
        try:
            for job in jobs:
                file = stack.enter_context(open(memory_file("job", marshal.dumps(job)), "r+b"))
                process = subprocess.Popen(python_argv(module), stdin=file, stdout=writing, env={})
                stack.enter_context(process)
                stack.callback(process.kill)
                helpers.append((process, file))
        finally:
            os.close(writing)

        def results(advance: Callable[[int], object]) -> list[Any]:
            while count := progress.read(_COUNT.size):
                advance(*_COUNT.unpack(count))
            for process, file in helpers:
                if status := process.wait():
                    raise ChildProcessError(0, f"a helper process ended with status {status}")
                file.seek(0)
            return [marshal.loads(file.read()) for _, file in helpers]

        yield results


def serve(function: Callable[..., Any]) -> None:
    """In the helper. `function` also gets one to report its progress with, in bytes."""
    linux.call("prctl", _PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    unreported = 0

    def advance(size: int) -> None:
        nonlocal unreported
        unreported += size
        if unreported > _REPORTED_BYTES:
            os.write(1, _COUNT.pack(unreported))
            unreported = 0

    result = marshal.dumps(function(*marshal.loads(sys.stdin.buffer.read()), advance))
    with open(0, "wb", closefd=False) as file:
        file.seek(0)
        file.write(result)
