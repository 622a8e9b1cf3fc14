"""Fills a new copy. Nothing runs in it yet, so files are written in place, by several processes."""

import errno
import itertools
import os
import time
from collections import Counter
from collections.abc import Mapping

from realm import workers
from realm.history import writer
from realm.history.entries import FILE, FOLDER, LINK, Seen
from realm.history.recorder import Recorder
from realm.history.writer import Move, Outcome
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.sync import copier, notices
from realm.sync.databases import PAGE, SIDE_FILES
from realm.sync.secrets import Secrets
from realm.sync.side import Side
from realm.sync.stand_ins import YOUNG_NS

_TELLING = (*SIDE_FILES, ".git", "config")
# Making a file takes about as long as copying so many bytes.
_FILE_COST = 40 << 10
_LEAST_SHARE = 40 << 20
_BLOCK = 4096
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
    free = disk.f_bavail * disk.f_frsize
    if not disk.f_blocks or needed + _SPARE_BYTES * bool(needed >> 20) <= free:
        return
    for path, seen in files.items():
        sizes[path.lstrip("/").partition("/")[0]] += seen.size
    largest = ", ".join(f"{name} ({size >> 20:,} MB)" for name, size in sizes.most_common(4))
    name = next((one for one, _ in sizes.most_common() if one != ".git"), "PATH")
    share = notices.allow_line(name, "--share")
    raise RealmError(
        errors.DISK_FULL,
        f"the sandbox's copy of the project needs {needed >> 20:,} MB, and the disk of {root} has "
        f"{free >> 20:,} MB free; the largest parts: {largest}",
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
    # Each folder gets its own mode only once it has been filled.
    open_up = {
        path: Move(None, new._replace(mode=new.mode | 0o700))
        for path, (before, new, _) in moves.items()
        if new and new.kind == FOLDER and not before
    }
    outcome = copy.write(open_up, temporary)
    roots = [(side.tree.root, dict(side.tree.grafts)) for side in (folder, copy)]
    shares = _shares(plain)
    if len(shares) == 1:
        results = [copier.copy_files(roots[0], roots[1], shares[0], recorder.advance)]
    else:
        with workers.started(copier.copy_files, [(*roots, share) for share in shares]) as wait:
            results = wait(recorder.advance)
    for (path, _), result in zip(itertools.chain(*shares), itertools.chain(*results), strict=True):
        if isinstance(result, bytes):
            outcome.done[path] = Seen.unpack(result)
        elif result == errno.ESTALE:
            outcome.failed[path] = writer.changed()
        else:
            outcome.failed[path] = OSError(result, os.strerror(result))
    rest = copy.write({p: m for p, m in moves.items() if open_up.get(p) != m}, temporary)
    return Outcome(outcome.done | rest.done, outcome.failed | rest.failed)


def _shares(files: Mapping[str, Seen]) -> list[list[tuple[str, bytes]]]:
    """Runs of paths, with their stamps, that are about equal work: one for each core."""
    paths = sorted(files)
    costs = list(itertools.accumulate((files[p].size + _FILE_COST for p in paths), initial=0))
    count = workers.count(costs[-1], _LEAST_SHARE)
    shares: list[list[tuple[str, bytes]]] = [[] for _ in range(count)]
    for path, cost in zip(paths, costs, strict=False):
        shares[cost * count // costs[-1]].append((path, files[path].stamp()))
    return shares
