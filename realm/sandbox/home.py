"""Equips a sandbox's home with the user's settings for their tools, and with their caches."""

import glob
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from realm.folders import make_private
from realm.kernel import atomic
from realm.kernel.errors import RealmError
from realm.policy import credentials
from realm.ports import Layer
from realm.sandbox.tools import Cache
from realm.workspace import files
from realm.workspace.tree import Tree

_GIVEN, _CACHES = "given.json", "caches"
_MAX_BYTES = 1 << 20


def write_settings(home: Path, wanted: Mapping[str, bytes]) -> list[str]:
    """A file that a command has changed stays as it is. Gives those that are out of date."""
    record, given = home.with_name(_GIVEN), dict[str, str]()
    with suppress(OSError, ValueError, TypeError):
        given = dict(json.loads(record.read_bytes()))
    now = dict(given)
    with Tree(str(home)) as tree:
        for name in given.keys() | wanted.keys():
            with suppress(OSError, RealmError):
                _put(tree, name, wanted.get(name), now)
    if now != given:
        atomic.write(record, json.dumps(now).encode(), durable=False)
    return [name for name, data in wanted.items() if now.get(name) != atomic.digest(data)]


def _put(tree: Tree, name: str, data: bytes | None, given: dict[str, str]) -> None:
    present = None
    if old := tree.lstat(name):
        with files.opened(tree, name) as (fd, _):
            present = os.read(fd, _MAX_BYTES)
        if present != data and atomic.digest(present) != given.get(name):
            return
    if data is not None:
        if present != data:
            files.make_parents(tree, name, 0o077)
            files.replace(tree, name, data, old, 0o077, durable=False)
        given[name] = atomic.digest(data)
    elif old:
        folder, last = tree.at(name)
        os.unlink(last, dir_fd=folder)


def layers(home: Path, caches: Sequence[Cache]) -> list[Layer]:
    """Make the folders that take what commands add to these."""
    found = []
    for cache in caches:
        top = home.with_name(_CACHES) / atomic.digest(os.fsencode(cache.target))[:16]
        make_private(top / "upper")
        with Tree(str(top)) as tree:
            if tree.lstat("work"):
                tree.purge("work")
            make_private(top / "work")
            is_covered = _cover(tree, cache)
        source = cache.source if is_covered and not _lists_a_credential(cache) else None
        found.append(Layer(cache.target, source, str(top / "upper"), str(top / "work")))
    return found


def _cover(tree: Tree, cache: Cache) -> bool:
    """Hide the parts that stay out beneath opaque folders. False if that cannot be done."""
    names = (name for one in cache.kind.without for name in glob.glob(one, root_dir=cache.source))
    try:
        for name in names if cache.source else ():
            found = tree.lstat(path := f"upper/{name}")
            # Anything else that a command has left at that name hides the host's too.
            if not found or files.kind_of(found) == "folder":
                files.make_parents(tree, f"{path}/x", 0o022)
                os.setxattr(tree.folder(path), "user.overlay.opaque", b"y")
    except OSError:
        return False
    return True


def _lists_a_credential(cache: Cache) -> bool:
    patterns = (f"{glob.escape(cache.source)}/{one}" for one in cache.kind.listings if cache.source)
    for path in (path for one in patterns for path in glob.glob(one) if os.path.isfile(path)):
        with suppress(OSError), open(path, "rb") as file:
            # In pieces that overlap, since pnpm's can be large.
            tail = b""
            while piece := file.read(1 << 22):
                if credentials.IN_A_URL.search(tail + piece):
                    return True
                tail = piece[-1024:]
    return False
