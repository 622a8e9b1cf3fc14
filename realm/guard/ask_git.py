"""Asks git, inside the sandbox, what it knows of some paths. It is told no more than their names.

It runs before their masks are in place, so it is set up to start no other program.
"""

import os
from collections.abc import Mapping
from contextlib import suppress

import trio

from realm.guard.masks import InGit
from realm.kernel.errors import RealmError
from realm.ports import Command, Sandbox
from realm.syscalls import memory_file

_SECONDS = 10
# What is staged, the three sides of a conflict, and the commit. For many paths, only the first.
_PLACES, _FEW = (b":0:", b":1:", b":2:", b":3:", b"HEAD:"), 2000
# With 127 there is no git, and with 128 no repository: nothing can be committed.
_FINISHED = (0, 1, 127, 128)
_MAX_ANSWER = 64 << 20
_GIT = ["git", "-c", "core.fsmonitor=false", "-c", "safe.directory=*"]
_ENV = {
    "HOME": "/nonexistent",
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_FLUSH": "0",
}


async def ask(
    sandbox: Sandbox, env: Mapping[str, str], tree: str, paths: list[str], own_excludes: bool
) -> dict[str, InGit]:
    """A repository with its `own_excludes` file does not read the one that lists the masks."""
    names = {os.fsencode(path[len(tree) + 1 :]): path for path in paths}
    asked = [name for name in names if b"\n" not in name and not name.endswith(b"\r")]
    env = {**env, **_ENV}
    places = _PLACES if len(asked) <= _FEW else _PLACES[:1]
    revisions = [place + name for name in asked for place in places]
    argv = ["cat-file", "--batch", "--buffer"]
    answer = await _run(sandbox, env, tree, argv, b"".join(one + b"\n" for one in revisions))
    if answer is None:
        return dict.fromkeys(paths, InGit(unignorable=True))
    blobs = _blobs(revisions, answer)
    untracked = b"".join(b"./%b\0" % name for name in names if b":0:" + name not in blobs)
    argv = ["-c", "core.excludesFile=/dev/null", "check-ignore", "--no-index", "-vz", "--stdin"]
    fields = ((untracked and await _run(sandbox, env, tree, argv, untracked)) or b"").split(b"\0")
    matched = zip(fields[2::4], fields[3::4], strict=False)
    added = {name[2:]: pattern[:1] == b"!" for pattern, name in matched}

    def verdict(name: bytes) -> InGit:
        staged, *sides, committed = (blobs.get(place + name) for place in _PLACES)
        # An empty one that is in no commit is only an intent to add.
        if staged or (staged is not None and (committed is not None or len(places) == 1)):
            return InGit(staged)
        merged = tuple(side for side in sides if side is not None)
        return InGit(
            None, staged is not None or bool(merged) or added.get(name, own_excludes), merged
        )

    return {path: verdict(name) for name, path in names.items()}


def _blobs(revisions: list[bytes], answer: bytes) -> dict[bytes, bytes]:
    found, at = {}, 0
    with suppress(ValueError):
        for revision in revisions:
            header = answer[at : (end := answer.index(b"\n", at))]
            at = end + 1
            if not header.endswith(b" missing"):
                _, kind, size = header.split()
                data, at = answer[at : at + int(size)], at + int(size) + 1
                if kind == b"blob" and len(data) == int(size):
                    found[revision] = data
    return found


async def _run(
    sandbox: Sandbox, env: Mapping[str, str], tree: str, argv: list[str], given: bytes
) -> bytes | None:
    """None if git is there, but could not finish."""
    answer = bytearray()
    reader, writer = os.pipe()
    async with trio.lowlevel.FdStream(reader) as output:
        with open(memory_file("paths", given), "rb") as stdin, open(writer, "wb") as stdout:
            command = Command([*_GIT, *argv], tree, env, stdin.fileno(), stdout.fileno())
            process = await sandbox.spawn(command)
        try:
            with trio.move_on_after(_SECONDS), suppress(RealmError):
                while len(answer) < _MAX_ANSWER and (data := await output.receive_some()):
                    answer += data
                if len(answer) < _MAX_ANSWER and (await process.wait()).status in _FINISHED:
                    return bytes(answer)
        finally:
            with trio.CancelScope(shield=True):
                await process.end()
    return None
