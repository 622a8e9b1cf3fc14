"""Gives Realm's own code files of its own.

uv and conda install a package by hard-linking it from a cache. A project's environment then holds
the very files that Realm runs on the host, and a command could write to them.
"""

import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution

from realm.kernel import errors, registry
from realm.kernel.errors import RealmError
from realm.sandbox.system import is_system


def separate(search_path: Iterable[str]) -> None:
    """Replace each shared file that Realm may load with a copy. Quick when there are none."""
    packages = cache(registry.packages)
    loaded = {name.partition(".")[0] for name in list(sys.modules)}
    for folder in {*filter(os.path.isdir, search_path)}:
        if is_system(os.path.realpath(folder)):
            continue
        if os.path.exists(f"{folder}/os.py"):
            _separate_tree(folder, f"{folder}/os.py")
            continue
        for entry in os.listdir(folder):
            name, path = entry.partition(".")[0], f"{folder}/{entry}"
            if entry.endswith(".dist-info") or not _is_shared(sample := _sample(path)):
                continue
            if name in loaded or entry.endswith(".pth") or name in _required(packages()):
                _separate_tree(path, sample)
    for path in _mapped_files():
        if not is_system(path):
            _separate(path)


def _sample(path: str) -> str:
    """One file of a package or a module. Their files are shared, or not, all together."""
    if not os.path.isdir(path):
        return path
    usual = f"{path}/__init__.py"
    return usual if os.path.exists(usual) else next(_files(path), usual)


@cache
def _required(packages: frozenset[str]) -> set[str]:
    """The modules of these and of all that they need: clients load more than the daemon does."""
    pending, seen, modules = [(name, "") for name in packages], set(), set()
    while pending:
        if (wanted := pending.pop()) in seen:
            continue
        seen.add(wanted)
        with suppress(PackageNotFoundError):
            package = distribution(wanted[0])
            modules.update(re.findall(r"^\w+", package.read_text("RECORD") or "", re.MULTILINE))
            for line in package.requires or ():
                name, extras = re.findall(r"^([\w.-]+) *(?:\[(.*?)\])?", line)[0]
                if wanted[1] in (re.findall(r"extra *== *.([\w.-]+)", line) or wanted[1:]):
                    pending += [(name, extra.strip()) for extra in extras.split(",")]
    return modules


def _mapped_files() -> set[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        return {"/" + path for line in maps if (path := line.rstrip("\n").partition("/")[2])}


def _is_shared(path: str) -> bool:
    try:
        found = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(found.st_mode) and found.st_nlink > 1 and found.st_uid == os.geteuid()


def _files(folder: str) -> Iterator[str]:
    for place, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - {"site-packages", "test"})
        yield from (f"{place}/{name}" for name in sorted(files))


def _separate_tree(folder: str, sample: str) -> None:
    # The sample goes last, so that an interrupted pass is done again.
    if _is_shared(sample):
        for path in sorted({*_files(folder), sample}, key=sample.__eq__):
            _separate(path)


def _separate(path: str) -> None:
    if not _is_shared(path):
        return
    try:
        with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as scratch:
            os.replace(shutil.copy2(path, scratch), path)
    except OSError as error:
        if error.errno in errors.OUT_OF_RESOURCES:
            raise errors.from_os_error(error, f"copy {path}") from error
        if not os.statvfs(path).f_flag & os.ST_RDONLY:
            raise RealmError(
                errors.WORKSPACE_REFUSED,
                f"Realm's own {path} has hard links, through which a command could change it",
                "install Realm again with pipx, or with uv's --link-mode=copy",
            ) from error
