"""Opens a database whose path is over the 512 bytes that SQLite takes.

A folder's descriptor gives it a short path, but SQLite would resolve that back into the long one.
So this registers a copy of its file layer that leaves a path as it is.
"""

import _sqlite3
import ctypes
import os
import sqlite3
import weakref
from functools import cache
from pathlib import Path
from typing import Any

from realm.kernel import errors
from realm.kernel.errors import RealmError

LONG = 480
_NAME = b"realm-as-given"
_FullPathname = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p
)


class _Vfs(ctypes.Structure):
    """`sqlite3_vfs`, version 3."""

    _fields_ = (
        ("numbers", ctypes.c_int * 3),
        ("pNext", ctypes.c_void_p),
        ("zName", ctypes.c_char_p),
        ("pAppData_to_xAccess", ctypes.c_void_p * 4),
        ("xFullPathname", _FullPathname),
        ("others", ctypes.c_void_p * 12),
    )


def _as_given(_vfs: int, path: bytes, _size: int, out: int) -> int:
    ctypes.memmove(out, path, len(path) + 1)
    return 0


@cache
def _register() -> _Vfs:
    library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    library.sqlite3_vfs_find.restype = ctypes.POINTER(_Vfs)
    vfs = _Vfs.from_buffer_copy(library.sqlite3_vfs_find(None).contents)
    vfs.zName, vfs.xFullPathname = _NAME, _FullPathname(_as_given)
    library.sqlite3_vfs_register(ctypes.byref(vfs), 0)
    return vfs


class _Connection(sqlite3.Connection):
    """Unlike its base, it can have a finalizer."""


def connect(file: Path, **options: Any) -> sqlite3.Connection:
    try:
        _register()
    except AttributeError:
        reason = f"this Python's SQLite cannot open a path as long as {file}"
        raise RealmError(errors.STATE_UNUSABLE, reason, "use a shorter REALM_HOME") from None
    folder = os.open(file.parent, os.O_PATH)
    uri = f"file:/proc/self/fd/{folder}/{file.name}?vfs={_NAME.decode()}"
    db: sqlite3.Connection = sqlite3.connect(uri, uri=True, factory=_Connection, **options)
    weakref.finalize(db, os.close, folder)
    return db
