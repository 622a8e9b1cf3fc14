"""Moves a dependency folder that a command made from the copy to the user's folder."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress

from realm.history import writer
from realm.history.entries import FOLDER, Seen, seen_in
from realm.sync import git_folders
from realm.sync.base import SECRET, Base
from realm.sync.side import Side
from realm.workspace.tree import Tree, is_too_deep, parent_of


def is_vacant(folder: Side, path: str) -> bool:
    """Whether the user has nothing there but empty folders."""
    if not (seen := folder.look(path)):
        return True
    return seen.kind == FOLDER and all(is_folder for _, _, is_folder in folder.tree.beneath(path))


def is_unfit(copy: Side, path: str, base: Base) -> bool:
    """Whether it holds a stand-in, or a repository that the host's git would act on."""
    rows = base.with_role(SECRET).values()
    stand_ins = {(seen.inode, seen.mtime_ns) for row in rows if (seen := seen_in(row.copy))}
    for holder, name, is_folder in copy.tree.beneath(path, unlock=True):
        is_bare = name == "HEAD" and git_folders.is_bare(os.listdir(holder))
        if is_bare or name.casefold() == ".git":
            return True
        if stand_ins and not is_folder:
            seen = Seen.of(os.lstat(name, dir_fd=holder))
            if (seen.inode, seen.mtime_ns) in stand_ins:
                return True
    return False


def empty_folders(copy: Side, top: str) -> Iterator[str]:
    """Those beneath `top`. Any of them may be a mount point that a command has moved there."""
    pending = [top]
    while pending:
        path = pending.pop()
        with suppress(OSError):
            with os.scandir(copy.tree.folder(path)) as found:
                entries = {one.name: one.is_dir(follow_symlinks=False) for one in found}
            if not entries:
                yield path
            elif not is_too_deep(path):
                pending += [f"{path}/{name}" for name, is_folder in entries.items() if is_folder]


def move_out(copy: Side, folder: Side, path: str) -> None:
    """Only while nothing runs, and to a vacant place."""
    if folder.look(path):
        for holder, name, _ in folder.tree.beneath(path):
            os.rmdir(name, dir_fd=holder)
    folder.make_parents(path)
    (source, name), (target, _) = copy.tree.at(path), folder.tree.at(path)
    try:
        os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _copy_over(f"/proc/self/fd/{source}/{name}", folder.tree, path)
        copy.tree.purge(path)


def _copy_over(source: str, tree: Tree, path: str) -> None:
    """For a state folder on another file system. It takes its name only once it is whole."""
    draft = os.path.join(parent_of(path), writer.temporary_name())
    folder, name = tree.at(draft)
    try:
        shutil.copytree(source, f"/proc/self/fd/{folder}/{name}", True, copy_function=_copy_file)
        os.rename(name, os.path.basename(path), src_dir_fd=folder, dst_dir_fd=folder)
    except OSError as error:
        with suppress(FileNotFoundError):
            tree.purge(draft)
        if isinstance(error, shutil.Error):
            raise OSError(errno.EIO, error.args[0][0][2]) from None
        raise


def _copy_file(old: str, new: str) -> None:
    # A socket or a FIFO does not cross.
    if os.path.isfile(old):
        shutil.copy2(old, new)
