"""Tells whether a tree has been left alone. A worker runs it, so it imports little."""

import os
from collections.abc import Callable, Sequence


def is_untouched(roots: Sequence[str], since_ns: int, _: Callable[[int], object]) -> bool:
    """Any change gives a file or its folder a new ctime, and no program can put that back."""
    pending = list(roots)
    try:
        while pending:
            if os.lstat(folder := pending.pop()).st_ctime_ns >= since_ns:
                return False
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    elif entry.stat(follow_symlinks=False).st_ctime_ns >= since_ns:
                        return False
    except OSError:
        return False
    return True
