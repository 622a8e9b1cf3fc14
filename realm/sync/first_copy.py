"""Fills a new copy. Nothing runs in it yet, so files are written in place, on several threads."""

import os
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from realm.history import writer
from realm.history.entries import FILE, FOLDER, LINK, Seen
from realm.history.recorder import Recorder
from realm.history.writer import Move, Outcome
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.sync import notices
from realm.sync.databases import PAGE, SIDE_FILES
from realm.sync.secrets import Secrets
from realm.sync.side import Side, copy_bytes, require_as_seen
from realm.sync.stand_ins import YOUNG_NS
from realm.workspace.tree import Tree

_TELLING = (*SIDE_FILES, ".git", "config")
_BATCH = 400
_BLOCK = 4096
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
# Room for the base, and for a first command to work in.
_SPARE_BYTES = 1 << 20


def take_plain(changed: dict[str, Seen | None], secrets: Secrets) -> dict[str, Seen]:
    """Take out the files that no step of a round would have anything to say about."""
    files = {path: seen for path, seen in changed.items() if seen and seen.kind == FILE}
    # First the secrets, so that their links are known by their inodes.
    for path, seen in changed.items():
        if seen and seen.kind == LINK and secrets.rules.is_secret(path):
            secrets.follow(path)
    suspects = {path for path in files if secrets.is_suspect(path)}
    for path in suspects:
        secrets.is_hidden(path, (seen := files[path]).inode, seen.size, seen.mtime_ns)
    inodes, young = secrets.inodes(), time.time_ns() - YOUNG_NS if secrets.hidden else 1 << 64
    # A bare repository has any name, and is known by its HEAD.
    gits = tuple({path[:-4] for path in files if f"/{path}".casefold().endswith("/head")})
    plain = {
        path: seen
        for path, seen in files.items()
        if (seen.size % PAGE or not seen.size)
        and seen.ctime_ns < young
        and seen.inode not in inodes
        and path not in suspects
        and not path.endswith(_TELLING)
        and not path.startswith(gits)
        and ".git/" not in path
    }
    beside = (path.rpartition("-")[0] for path in files if path.endswith(SIDE_FILES))
    for path in beside:
        plain.pop(path, None)
    for path in plain:
        del changed[path]
    return plain


def require_room(root: str, files: Mapping[str, Seen]) -> None:
    sizes: Counter[str] = Counter()
    disk = os.statvfs(root)
    needed = sum(seen.size + _BLOCK // 2 for seen in files.values())
    if (
        not disk.f_blocks
        or needed + _SPARE_BYTES * bool(needed >> 20) <= disk.f_bavail * disk.f_frsize
    ):
        return
    for path, seen in files.items():
        sizes[path.lstrip("/").partition("/")[0]] += seen.size
    largest = ", ".join(f"{name} ({size >> 20:,} MB)" for name, size in sizes.most_common(4))
    name = next((one for one, _ in sizes.most_common() if one != ".git"), "PATH")
    share = notices.allow_line(name, "--share")
    raise RealmError(
        errors.DISK_FULL,
        f"the sandbox's copy of the project needs {needed >> 20:,} MB, and the disk of {root} has "
        f"{disk.f_bavail * disk.f_frsize >> 20:,} MB free; the largest parts: {largest}",
        f"free some space, or let commands use a part directly: {share}",
    )


def write(
    folder: Side,
    copy: Side,
    moves: Mapping[str, Move],
    plain: Mapping[str, Seen],
    recorder: Recorder,
) -> Outcome:
    """`plain` are the files to copy just as they are, and `moves` all else."""
    require_room(copy.tree.root, plain)
    recorder.expect(sum(seen.size for seen in plain.values()))
    temporary = writer.temporary_name()
    folders = {
        p: m for p, m in moves.items() if m.after and m.after.kind == FOLDER and not m.before
    }
    open_up = {
        p: Move(None, m.after._replace(mode=m.after.mode | 0o700))
        for p, m in folders.items()
        if m.after
    }
    outcome = copy.write(open_up, temporary)
    paths = sorted(plain)

    def copy_batch(start: int) -> Outcome:
        part = Outcome()
        with (
            Tree(folder.tree.root, folder.tree.grafts) as source,
            Tree(copy.tree.root, copy.tree.grafts) as target,
        ):
            for path in paths[start : start + _BATCH]:
                try:
                    part.done[path] = _copy_file(source, target, path, plain[path])
                except (FileNotFoundError, NotADirectoryError):
                    part.failed[path] = writer.changed()
                except OSError as error:
                    part.failed[path] = error
        return part

    pool = ThreadPoolExecutor(min(4, os.cpu_count() or 1))
    try:
        for part in pool.map(copy_batch, range(0, len(paths), _BATCH)):
            outcome.done |= part.done
            outcome.failed |= part.failed
            recorder.advance(sum(seen.size for seen in part.done.values() if seen))
    finally:
        pool.shutdown(cancel_futures=True)
    rest = copy.write({p: m for p, m in moves.items() if open_up.get(p) != m}, temporary)
    return Outcome(outcome.done | rest.done, outcome.failed | rest.failed)


def _copy_file(source: Tree, target: Tree, path: str, seen: Seen) -> Seen:
    original = source.open(path)
    try:
        require_as_seen(original, seen, True)
        folder, name = target.at(path)
        fd = os.open(name, _CREATE, 0o600, dir_fd=folder)
        try:
            copy_bytes(original, fd, 0, seen.size, int)
            writer.finish(
                fd, writer.New(FILE, seen.mode & 0o777, b"", os.fstat(original).st_mtime_ns)
            )
            return Seen.of(os.fstat(fd))
        except BaseException:
            os.unlink(name, dir_fd=folder)
            raise
        finally:
            os.close(fd)
    finally:
        os.close(original)
