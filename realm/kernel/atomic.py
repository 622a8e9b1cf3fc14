"""Writes Realm's own files so that a reader, or a crash, sees the old bytes or the new."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from realm.kernel import errors
from realm.kernel.errors import RealmError

_DRAFT = ".tmp"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Put `data` at `path`, mode 0600. Only a `durable` write is sure to outlast a power cut."""
    try:
        fd, temporary = tempfile.mkstemp(prefix=_DRAFT, dir=path.parent)
        try:
            with open(fd, "wb") as file:
                file.write(data)
                file.flush()
                if durable:
                    os.fsync(fd)
            os.replace(temporary, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise
        if durable:
            _sync_folder(path.parent)
    except OSError as error:
        raise errors.from_os_error(error, f"write {path}") from error


def swap(path: Path, data: bytes, expected: str | None) -> str:
    """Write only if the file still has the hash `expected` (None: is absent); give the new hash."""
    try:
        found = digest(path.read_bytes())
    except FileNotFoundError:
        found = None
    if found != expected:
        raise RealmError(
            errors.LOCK_CONFLICT, f"{path} changed since it was last read", "try again"
        )
    write(path, data)
    return digest(data)


def discard_drafts(*folders: Path) -> None:
    """Remove what a crash left of its writes. Nobody may be writing in these folders."""
    for folder in folders:
        with suppress(OSError):
            for draft in folder.glob(f"{_DRAFT}*"):
                draft.unlink()


def _sync_folder(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
