"""Realm's own words on stderr. On the fast path."""

import os

from realm.client.connection import Caller
from realm.kernel.errors import RealmError
from realm.streams import write_all
from realm.text import printable


def say(*lines: str) -> None:
    text = "realm: " + "\n  ".join(map(printable, lines)) + "\n"
    try:
        # The terminal may be raw just now.
        write_all(2, (text.replace("\n", "\r\n") if os.isatty(2) else text).encode())
    except OSError:
        # The exit status is all that is left to tell it with.
        return


class ProgressBar:
    """Shows a long checkpoint on a terminal, and leaves no trace of itself."""

    def __init__(self) -> None:
        self._shown = False

    def __call__(self, done: int, total: int) -> None:
        if (total or self._shown) and os.isatty(2):
            self._shown = done < total
            bar = ("#" * (20 * done // max(total, 1))).ljust(20)
            line = f"realm: saving a checkpoint [{bar}] {done >> 20} of {total >> 20} MB"
            write_all(2, f"\r\x1b[K{line if self._shown else ''}".encode())


def listening(caller: Caller) -> Caller:
    said = set()

    def say_once(notice: str) -> None:
        if notice not in said:
            said.add(notice)
            say(notice)

    caller.on_progress, caller.on_notice = ProgressBar(), say_once
    return caller


def complain(error: RealmError) -> None:
    say(str(error), f"fix: {error.fix}")
