"""Appends to one workspace's log. Each line is written at once, and synced in a batch."""

import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio

from realm.audit import chain
from realm.audit.chain import Head
from realm.folders import make_private
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.redaction import redacted
from realm.protocol.timestamps import timestamp

log = logging.getLogger(__name__)

FILE_BYTES = 16 << 20
KEPT_FILES = 8
#: A longer line is shortened, so that it takes thousands of commands to fill the kept files.
LINE_BYTES = 20 << 10
SYNC_SECONDS = 1


class Audit:
    def __init__(self, folder: Path, tasks: trio.Nursery) -> None:
        self.folder = folder
        self._tasks = tasks
        self._head = Head()
        self._head_fd = self._fd = -1
        self._path = ""
        self._inode = self._size = 0
        self._syncing = False

    @property
    def is_open(self) -> bool:
        return self._fd >= 0

    def require(self, event: str, **fields: Any) -> int:
        """Write a line, or refuse what it was to announce. Gives its number."""
        try:
            # A result goes wherever its admission went.
            if not (self.is_open if event == "result" else self._is_in_place()):
                self._open()
            if self._size >= FILE_BYTES:
                self._rotate()
            return self._append(event, fields)
        except (OSError, RealmError) as error:
            self.close()
            why = error.reason if isinstance(error, RealmError) else error.strerror
            raise RealmError(
                errors.AUDIT_WRITE_FAILED,
                f"cannot write the audit log in {self.folder}, so nothing was done: {why}",
                "free some space on that disk, or make that folder writable for you",
            ) from error

    def note(self, event: str, **fields: Any) -> int | None:
        """For what has happened already, or must happen anyway. It makes no workspace's folder."""
        try:
            return (
                self.require(event, **fields)
                if self.is_open or self.folder.parent.exists()
                else None
            )
        except RealmError as error:
            log.warning("%s", error)
            return None

    def deny(self, error: RealmError, **fields: Any) -> None:
        said = redacted({"reason": error.reason, "fix": error.fix})
        self.note("denial", **fields, code=str(error.code), **said)

    def _is_in_place(self) -> bool:
        try:
            return self.is_open and os.stat(self._path).st_ino == self._inode
        except OSError:
            return False

    def _append(self, event: str, fields: dict[str, Any]) -> int:
        frame = {"at": timestamp(time.time()), "event": event}
        line, link = chain.line_after(self._head.written, frame | fields)
        if len(line) > LINE_BYTES:
            line, link = chain.line_after(self._head.written, frame | redacted(fields))
        if (written := os.write(self._fd, line)) < len(line):
            # A short write hides its cause, and the next one shows it.
            try:
                os.write(self._fd, line[written:])
            except OSError:
                os.ftruncate(self._fd, self._size)
                raise
        self._size += len(line)
        self._head.written = link
        os.pwrite(self._head_fd, self._head.pack(), 0)
        if not self._syncing:
            self._syncing = True
            self._tasks.start_soon(self._sync_soon)
        return link[0]

    def _open(self) -> None:
        self.close()
        make_private(self.folder)
        head, found = Head.read(self.folder), chain.files(self.folder)
        broken = _contradicts(found, head.required) if head else chain.was_begun(self.folder)
        head = head or Head(int(found[0].stem) if found else 1)
        last, torn = _tail(found)
        # If lines are missing, the chain goes on from the head, so that the gap stays on record.
        written = last if last[0] + bool(torn) >= head.required[0] else head.required
        self._head = Head(head.first, written, min(head.synced, written), chain.boot_id())
        self._head_fd = os.open(self.folder / chain.HEAD, os.O_WRONLY | os.O_CREAT, 0o600)
        # A bad head is the only evidence, so it stays until a line has taken its place.
        if not broken:
            os.pwrite(self._head_fd, self._head.pack(), 0)
        self._use(found[-1] if found else chain.file_for(self.folder, written[0] + 1))
        if torn:
            self._size -= torn
            os.ftruncate(self._fd, self._size)
        if broken:
            self._append(chain.BROKEN_EVENT, {})
            os.ftruncate(self._head_fd, len(self._head.pack()))
        if torn:
            self._append("torn", {"bytes": torn})

    def _use(self, file: Path) -> None:
        self._fd = os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
        found = os.fstat(self._fd)
        self._path, self._inode, self._size = str(file), found.st_ino, found.st_size

    def _rotate(self) -> None:
        os.fsync(self._fd)
        os.close(self._fd)
        self._fd = -1
        self._use(chain.file_for(self.folder, self._head.written[0] + 1))
        if old := (found := chain.files(self.folder))[:-KEPT_FILES]:
            self._head.first = int(found[-KEPT_FILES].stem)
            os.pwrite(self._head_fd, self._head.pack(), 0)
            os.fsync(self._head_fd)
            for file in old:
                file.unlink()

    async def _sync_soon(self) -> None:
        try:
            await trio.sleep(SYNC_SECONDS)
        finally:
            self._syncing = False
            head, link = self._head, self._head.written
            with trio.CancelScope(shield=True), suppress(OSError):
                await trio.to_thread.run_sync(_sync, self._path, self.folder)
                head.synced = max(head.synced, link)
                if self.is_open:
                    os.pwrite(self._head_fd, self._head.pack(), 0)

    def close(self) -> None:
        for fd in (self._fd, self._head_fd):
            if fd >= 0:
                os.close(fd)
        self._fd = self._head_fd = -1


def _tail(found: list[Path]) -> tuple[chain.Link, int]:
    """The last whole line's link, and the size of the piece that a crash left after it."""
    torn = None
    for file in reversed(found):
        lines = chain.backwards(file)
        piece = next(lines)
        torn = len(piece) if torn is None else torn
        if parsed := next(filter(None, map(chain.link_of, lines)), None):
            return parsed[0], torn
    return chain.START, torn or 0


def _contradicts(found: list[Path], link: chain.Link) -> bool:
    """Whether the line with this link's number has another hash."""
    for file in reversed(found):
        for (number, own), _ in filter(None, map(chain.link_of, chain.backwards(file))):
            if number <= link[0]:
                return number == link[0] and own != link[1]
    return False


def _sync(path: str, folder: Path) -> None:
    for name in (path, folder / chain.HEAD, folder):
        fd = os.open(name, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
