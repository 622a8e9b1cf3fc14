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

_SECONDS = 10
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
    """With no usable answer, a path counts as untracked.

    A repository with its `own_excludes` file does not read the one that lists the masks.
    """
    names = {os.fsencode(path[len(tree) + 1 :]): path for path in paths}
    asked = [name for name in names if b"\n" not in name and not name.endswith(b"\r")]
    env = {**env, **_ENV}
    lines = b"".join(b":0:%b\n" % name for name in asked)
    staged = _blobs(
        asked, await _run(sandbox, env, tree, ["cat-file", "--batch", "--buffer"], lines)
    )
    untracked = b"".join(b"./%b\0" % name for name in names if name not in staged)
    argv = [
        "-c",
        "core.excludesFile=/dev/null",
        "check-ignore",
        "--no-index",
        "--verbose",
        "--stdin",
        "-z",
    ]
    fields = (await _run(sandbox, env, tree, argv, untracked)).split(b"\0") if untracked else []
    added = {
        name[2:]: pattern[:1] == b"!"
        for pattern, name in zip(fields[2::4], fields[3::4], strict=False)
    }
    return {
        path: InGit(staged.get(name), name not in staged and added.get(name, own_excludes))
        for name, path in names.items()
    }


def _blobs(names: list[bytes], answer: bytes) -> dict[bytes, bytes]:
    found, at = {}, 0
    with suppress(ValueError):
        for name in names:
            header = answer[at : (end := answer.index(b"\n", at))]
            at = end + 1
            if not header.endswith(b" missing"):
                _, kind, size = header.split()
                data, at = answer[at : at + int(size)], at + int(size) + 1
                if kind == b"blob" and len(data) == int(size):
                    found[name] = data
    return found


async def _run(
    sandbox: Sandbox, env: Mapping[str, str], tree: str, argv: list[str], given: bytes
) -> bytes:
    answer = bytearray()
    reader, writer = os.pipe()
    async with trio.lowlevel.FdStream(reader) as output:
        with open(os.memfd_create("paths"), "w+b") as stdin, open(writer, "wb") as stdout:
            stdin.write(given)
            stdin.seek(0)
            command = Command([*_GIT, *argv], tree, env, stdin.fileno(), stdout.fileno())
            process = await sandbox.spawn(command)
        try:
            with trio.move_on_after(_SECONDS), suppress(RealmError):
                while len(answer) < _MAX_ANSWER and (data := await output.receive_some()):
                    answer += data
                if len(answer) < _MAX_ANSWER:
                    await process.wait()
        finally:
            with trio.CancelScope(shield=True):
                await process.end()
    return bytes(answer)
