"""Realm's own words on stderr. On the fast path."""

from __future__ import annotations

from realm.kernel.errors import RealmError
from realm.streams import write_all
from realm.text import printable


def say(*lines: str) -> None:
    text = "realm: " + "\n  ".join(map(printable, lines)) + "\n"
    try:
        write_all(2, text.encode())
    except OSError:
        # The exit status is all that is left to tell it with.
        return


def complain(error: RealmError) -> None:
    say(str(error), f"fix: {error.fix}")
