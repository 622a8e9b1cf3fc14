"""Finds and signals a command's processes from the host, by a mark that they inherit.

No exec can do that for another: each has its own Landlock domain, which closes `/proc/*/environ`,
and 0.1 forbids signals to a process group. The mark is a random hard limit on file locks. Linux
ignores that limit, but shows it to everyone and keeps it through `setsid`, `env -i` and `exec`.
"""

import os
import re
import secrets
import select
from collections.abc import Collection, Generator
from contextlib import closing, suppress

import trio

from realm.syscalls import pidfd_open, pidfd_send_signal

_LIMIT = re.compile(rb"^Max file locks +\S+ +(\d+) ", re.MULTILINE)
_LISTINGS = 10


def new() -> int:
    return 10**17 + secrets.randbelow(10**17)


def setter(mark: int) -> str:
    """Shell code that marks its shell. The option is -x in bash and BusyBox, and -w in dash."""
    return f"{{ ulimit -x {mark} || ulimit -w {mark}; }} 2>/dev/null"


def _mark_of(pid: str) -> int | None:
    with suppress(OSError), open(f"/proc/{pid}/limits", "rb", buffering=0) as file:
        if found := _LIMIT.search(file.read(4096)):
            return int(found[1])
    return None


def _has_ended(pidfd: int) -> bool:
    poll = select.poll()
    poll.register(pidfd, select.POLLIN)
    return bool(poll.poll(0))


def _bearers(marks: Collection[int]) -> Generator[int]:
    """A pidfd, lent until the next, for each living process that has one of `marks`."""
    seen: set[str] = set()
    # Listed again, since a process may fork and exit between a listing and its turn.
    for _ in range(_LISTINGS):
        if not (unseen := set(filter(str.isdigit, os.listdir("/proc"))) - seen):
            return
        seen |= unseen
        for pid in (pid for pid in unseen if _mark_of(pid) in marks):
            try:
                pidfd = pidfd_open(int(pid))
            except ProcessLookupError:
                continue
            try:
                # Read again, in case the number went to another process meanwhile.
                if _mark_of(pid) in marks and not _has_ended(pidfd):
                    yield pidfd
            finally:
                os.close(pidfd)


async def any_alive(*marks: int) -> bool:
    def look() -> bool:
        with closing(_bearers(marks)) as found:
            return next(found, None) is not None

    return await trio.to_thread.run_sync(look)


async def send(mark: int, number: int) -> bool:
    """Signal every process with this mark, and say whether one got the signal."""

    def to_all() -> bool:
        reached = False
        for pidfd in _bearers([mark]):
            with suppress(ProcessLookupError, PermissionError):
                pidfd_send_signal(pidfd, number)
                reached = True
        return reached

    return await trio.to_thread.run_sync(to_all)
