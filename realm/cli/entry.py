"""The entry point. It sends `realm run -- …` and `realm hook …` past click, which takes longer to
import than they take to run, and straight to the functions that click's commands call too."""

import gc
import os
import sys

lazy from realm.cli.foreground import run

# By name, since a search of the entry points would take longer than the hook does.
_HOOKS = "realm_hosts.hook"


def main() -> None:
    for fd in (0, 1, 2):
        try:
            os.fstat(fd)
        except OSError:
            # Or the next descriptor that Realm opens would pass for this stream.
            os.open(os.devnull, os.O_RDWR)
    if sys.argv[1:3] == ["run", "--"] and len(sys.argv) > 3:
        os._exit(run(None, sys.argv[3:]))
    if sys.argv[1:2] == ["hook"] and sys.argv[2:] and not any(w[:1] == "-" for w in sys.argv[2:]):
        os._exit(__import__(_HOOKS, fromlist=["main"]).main(sys.argv[2:]))
    # Collecting finds no garbage among imports, neither now nor at exit.
    gc.disable()
    from realm.cli.app import app

    gc.freeze()
    gc.enable()
    app(prog_name="realm")
