"""Runs a function in other processes. Threads are slower than none for many small system calls."""

import importlib
import marshal
import os
import signal
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
lazy import subprocess

from realm.guest import linux
from realm.syscalls import memory_file
lazy from realm.guest.launch import python_argv

_PR_SET_PDEATHSIG = 1
_COUNT = struct.Struct("Q")
_REPORTED_BYTES = 1 << 20
_MOST = 6


@contextmanager
def started(
    function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]
) -> Iterator[Callable[[Callable[[int], object]], list[Any]]]:
    """Start a worker for each job. `function` gets its arguments, and one to report progress to.

    Gives a function that waits for their results, and passes on their progress in bytes.
    """
    where = [path for path in sys.path if path], function.__module__, function.__name__
    with ExitStack() as stack:
        reading, writing = os.pipe()
        progress = stack.enter_context(open(reading, "rb"))
        workers = []
        try:
            for job in jobs:
                fd = memory_file("job", marshal.dumps((*where, job)))
                file = stack.enter_context(open(fd, "r+b"))
                process = subprocess.Popen(
                    python_argv(__name__), stdin=file, stdout=writing, env={}
                )
                stack.enter_context(process)
                stack.callback(process.kill)
                workers.append((process, file))
        finally:
            os.close(writing)

        def results(advance: Callable[[int], object]) -> list[Any]:
            while count := progress.read(_COUNT.size):
                advance(*_COUNT.unpack(count))
            for process, file in workers:
                if status := process.wait():
                    raise ChildProcessError(0, f"a worker process ended with status {status}")
                file.seek(0)
            return [marshal.loads(file.read()) for _, file in workers]

        yield results


def count(work: int, least: int) -> int:
    """How many to share `work` among, if less than `least` is not worth starting one for."""
    return max(1, min(len(os.sched_getaffinity(0)), _MOST, work // least))


def main() -> None:
    linux.call("prctl", _PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    unreported = 0

    def advance(size: int) -> None:
        nonlocal unreported
        unreported += size
        if unreported > _REPORTED_BYTES:
            os.write(1, _COUNT.pack(unreported))
            unreported = 0

    sys.path, module, name, job = marshal.loads(sys.stdin.buffer.read())
    result = marshal.dumps(getattr(importlib.import_module(module), name)(*job, advance))
    with open(0, "wb", closefd=False) as file:
        file.seek(0)
        file.write(result)
