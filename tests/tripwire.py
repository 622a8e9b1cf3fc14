"""Crashes a forked child at a chosen write."""

import os
import signal

from realm.history import writer


def kill_after(count):
    """Let `count` changes to files through, and die at the next. Gives a call that counts too."""
    calls = iter(range(count))

    def trip():
        if next(calls, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    def counted(function):
        return lambda *args, **options: trip() or function(*args, **options)

    for name in ("rename", "unlink", "rmdir", "mkdir", "fchmod"):
        setattr(os, name, counted(getattr(os, name)))
    writer.rename = counted(writer.rename)
    return trip
