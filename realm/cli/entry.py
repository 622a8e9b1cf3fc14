"""The entry point. It sends `realm run -- …` past click, which takes longer to import than the
whole command takes to run, and straight to the function that click's `run` calls too."""

import os
import sys


def main() -> None:
    for fd in (0, 1, 2):
        try:
            os.fstat(fd)
        except OSError:
            # Or the next descriptor that Realm opens would pass for this stream.
            os.open(os.devnull, os.O_RDWR)
    if sys.argv[1:3] == ["run", "--"] and len(sys.argv) > 3:
        from realm.cli.foreground import run

        os._exit(run(None, sys.argv[3:]))
    from realm.cli.app import app

    app(prog_name="realm")
