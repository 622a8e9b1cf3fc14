"""Removes or renames a mount point in the copy, when the guest asks for that.

From the host, rmdir detaches the mount and a rename carries it along. Sync then does the same to
the user's folder. The guest is untrusted: what is mounted where is learned from the kernel.
"""

import errno
import os
import socket
import stat
from contextlib import ExitStack, suppress
from typing import NamedTuple

import trio

from realm.guest import linux, protocol
from realm.workspace.tree import Tree, is_too_deep

RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
_MAX_REQUEST = 2 + 2 * linux.PATH_MAX


class Declined(Exception):
    """The call is none of Realm's business, so Linux answers it."""


class _Entry(NamedTuple):
    #: Its open folder in the copy.
    folder: int
    name: str
    is_mount: bool = False
    #: Whether the user's folder that is mounted there has anything in it.
    is_filled: bool = False


class MountPoints:
    """`root` is the sandbox's root as the host reaches it, and `workspace` a path inside."""

    def __init__(self, root: str, workspace: str, copy: str) -> None:
        self._root = root
        self._workspace = workspace
        self._copy = copy

    async def serve(self, guest: socket.socket) -> None:
        """Answer until the guest hangs up, or stops reading the answers."""
        with suppress(OSError, trio.ClosedResourceError):
            while guest.fileno() >= 0:
                await trio.lowlevel.wait_readable(guest)
                request = guest.recv(_MAX_REQUEST + 1)
                if not 2 < len(request) <= _MAX_REQUEST:
                    return
                paths = os.fsdecode(request[2:]).split("\0")
                error = await trio.to_thread.run_sync(self.answer, request[1], paths)
                guest.send(bytes((request[0], error)), socket.MSG_NOSIGNAL)

    def answer(self, flags: int, paths: list[str]) -> int:
        """Remove one path, or rename the first of two. Gives 0, an errno, or `DECLINED`."""
        if len(paths) > 2 or flags not in (0, RENAME_NOREPLACE, RENAME_EXCHANGE):
            return protocol.DECLINED
        with ExitStack() as trees:
            try:
                entries = [self._find(trees, self._relative(path)) for path in paths]
            except Declined, OSError:
                return protocol.DECLINED
            if not any(entry.is_mount for entry in entries):
                return protocol.DECLINED
            return _carry_out(flags, *entries)

    def _relative(self, path: str) -> str:
        relative = path.removeprefix(f"{self._workspace}/")
        is_plain = {"", ".", ".."}.isdisjoint(relative.split("/"))
        if relative == path or not is_plain or is_too_deep(relative):
            raise Declined
        return relative

    def _find(self, trees: ExitStack, path: str) -> _Entry:
        """A path is a mount point if the sandbox sees another folder there than the copy has."""
        copy, inside = (trees.enter_context(Tree(top)) for top in (self._copy, f"{self._root}/."))
        shown = f"{self._workspace[1:]}/{path}"
        folder, name = copy.at(path)
        if not os.path.sameopenfile(folder, inside.at(shown)[0]):
            raise Declined
        own, seen = copy.lstat(path), inside.lstat(shown)
        if not (own and seen) or os.path.samestat(own, seen):
            return _Entry(folder, name)
        if not stat.S_ISDIR(own.st_mode):
            raise Declined
        mounted = inside.folder(shown)
        if os.fstatvfs(mounted).f_flag & os.ST_RDONLY:
            raise Declined
        with os.scandir(mounted) as entries:
            return _Entry(folder, name, is_mount=True, is_filled=any(entries))


def _carry_out(flags: int, old: _Entry, new: _Entry | None = None) -> int:
    if (old.is_filled and not new) or (new and new.is_filled and not flags):
        return errno.ENOTEMPTY
    try:
        if new:
            names = os.fsencode(old.name), os.fsencode(new.name)
            linux.call("renameat2", old.folder, names[0], new.folder, names[1], flags)
        else:
            os.rmdir(old.name, dir_fd=old.folder)
    except OSError as error:
        return error.errno or errno.EIO
    return 0
