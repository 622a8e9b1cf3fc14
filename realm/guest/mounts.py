"""Keeps a running sandbox's mounts in step with its spec, through the `enter` helper."""

import os
import socket
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from realm.async_wire import AsyncChannel
from realm.guest.launch import python_argv
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.ports import Mount, SandboxSpec

#: A kind, a target and a source. Beside the kinds of `Mount` there are `protect` (read-only in
#: place), `pin` (cannot be renamed) and `seal` (a mount made read-only as it is).
Change = tuple[str, str, str]
#: Takes a mount namespace's descriptor, and the changes to make there.
Apply = Callable[[int, list[Change]], Awaitable[None]]


def protections(workspace: Path, protected: Iterable[str]) -> list[Change]:
    """Protect each path, and pin its parents: renaming one would let another take its place."""
    changes: dict[str, Change] = {}
    for path in sorted(protected):
        for parent in reversed(Path(path).parents):
            if workspace in parent.parents:
                changes.setdefault(str(parent), ("pin", str(parent), ""))
        changes[path] = ("protect", path, "")
    return list(changes.values())


def _in_force(root: str, mount: Mount) -> bool:
    inside = root + mount.target
    try:
        if mount.kind == "link":
            # Once something is mounted at that name, it stays.
            return (
                os.readlink(inside) == mount.source
                if os.path.islink(inside)
                else (os.path.lexists(inside))
            )
        return os.path.samestat(os.lstat(inside), os.stat(mount.source)) and bool(
            os.statvfs(inside).f_flag & os.ST_RDONLY
        )
    except OSError:
        return not os.path.lexists(mount.source) and mount.kind == "read"


def missing(pid: int, spec: SandboxSpec) -> list[Change]:
    """What `spec` asks for that the sandbox of process `pid` does not have right now."""
    root = f"/proc/{pid}/root"
    changes: list[Change] = [
        (mount.kind, mount.target, mount.source)
        for mount in spec.mounts
        if mount.kind in ("read", "link") and not _in_force(root, mount)
    ]
    exposed = [path for path in spec.protected if not _in_force(root, Mount("read", path, path))]
    return changes + protections(spec.workspace, exposed)


@asynccontextmanager
async def helper() -> AsyncIterator[Apply]:
    """Start the helper. What this yields may be called once."""
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    channel = AsyncChannel(ours)

    async def apply(namespace: int, changes: list[Change]) -> None:
        try:
            await channel.asend(changes, [namespace])
            problem = await channel.areceive()
        except (EOFError, ConnectionError):
            problem = "the helper ended"
        if problem:
            raise RealmError(
                errors.RESTART_NEEDED,
                f"cannot change the mounts of the running sandbox: {problem}",
                "run `realm down`; the next command starts a sandbox with your current PATH",
            )

    with ours, theirs:
        process = await trio.lowlevel.open_process(
            python_argv("realm.guest.enter"),
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            env={},
        )
        theirs.close()
        try:
            yield apply
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
