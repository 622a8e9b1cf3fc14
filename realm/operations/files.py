"""The file operations, under the same policy as commands."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated

import trio
from pydantic import Field

from realm.git.keys import without_credentials
from realm.kernel import errors
from realm.kernel.atomic import digest
from realm.kernel.errors import Code, RealmError
from realm.operations import places
from realm.operations.call import Call
from realm.operations.parameters import PathParams
from realm.operations.places import Place
from realm.ports import operation
from realm.protocol import results
from realm.sync import access, notices
from realm.wire import MAX_FILE
from realm.workspace import files

EDIT_MISMATCH = Code("EDIT_MISMATCH")
MAX_ENTRIES = 10_000
# Up to here, reading takes less time than handing over to a thread.
_SMALL = 1 << 18
IsHidden = Callable[[str], bool]
Position = Annotated[int, Field(ge=0, lt=1 << 62)]


class ReadParams(PathParams):
    offset: Position = 0
    length: Annotated[int, Field(ge=0, le=MAX_FILE)] | None = None


class LsParams(PathParams):
    offset: Position = 0


class ChangeParams(PathParams):
    #: The hash that the writer last saw, or "" for a file that must not exist yet.
    expect: Annotated[str, Field(pattern="^([0-9a-f]{64})?$")] | None = None


class WriteParams(ChangeParams):
    data: Annotated[bytes, Field(max_length=MAX_FILE, strict=True)]


class EditParams(ChangeParams):
    old: Annotated[bytes, Field(min_length=1, strict=True)]
    new: Annotated[bytes, Field(strict=True)]
    all: bool = False


def _too_large(path: str, fix: str) -> RealmError:
    return RealmError(errors.LIMIT_EXCEEDED, f"{path} is over {MAX_FILE >> 20} MB", fix)


async def _look[T](
    call: Call, given: str, work: Callable[[Place, IsHidden], T], *, quick: bool
) -> T:
    """Call `work` on a path as commands see it: with `quick` on the event loop, if it is small."""
    copy = call.workspace.sync.copy or await call.copy()
    with places.reach(call, copy, given) as place:
        found = place.tree.lstat(place.path) if quick and place.path else None
        run = partial(work, place, lambda path: not place.top and access.is_hidden(copy, path))
        return run() if found and found.st_size <= _SMALL else await trio.to_thread.run_sync(run)


@operation(mutation=None, needs="files")
async def read(call: Call, params: ReadParams) -> results.FileData:
    def take(place: Place, is_hidden: IsHidden) -> results.FileData:
        name = place.name
        if is_hidden(place.path):
            raise notices.hidden(name)
        files.require_access(place.tree, place.path, os.R_OK)
        with files.opened(place.tree, place.path) as (fd, found):
            start, size, is_config = params.offset, found.st_size, access.is_git_config(name)
            if params.length is None and size - start > MAX_FILE:
                raise _too_large(name, "read it in parts, with an offset and a length")
            end = start + (MAX_FILE if params.length is None else params.length)
            if size > MAX_FILE and not is_config:
                part = os.pread(fd, end - start, start)
                return {"path": name, "data": part, "size": size, "hash": None}
            whole = os.pread(fd, min(size, MAX_FILE), 0)
        whole = without_credentials(whole) if is_config else whole
        return {"path": name, "data": whole[start:end], "size": len(whole), "hash": digest(whole)}

    return await _look(call, params.path, take, quick=True)


@operation(mutation=None, needs="files")
async def ls(call: Call, params: LsParams) -> results.Listing:
    def listing(place: Place, is_hidden: IsHidden) -> results.Listing:
        tree, path, _ = place
        try:
            paths = [os.path.join(path, name) for name in sorted(os.listdir(tree.folder(path)))]
            wanted = os.R_OK
        except NotADirectoryError:
            paths, wanted = [path], os.F_OK
        files.require_access(tree, path, wanted)
        page, entries = paths[params.offset :][:MAX_ENTRIES], []
        for one in page:
            with suppress(PermissionError):
                if found := tree.lstat(one):
                    entries.append(_entry(one, found, is_hidden))
        more = max(0, len(paths) - params.offset - len(page))
        return {"path": place.name, "entries": entries, "more": more}

    return await _look(call, params.path, listing, quick=False)


def _entry(path: str, found: os.stat_result, is_hidden: IsHidden) -> results.FileEntry:
    kind = files.kind_of(found)
    hidden = kind == "file" and is_hidden(path)
    return {
        "name": path.rpartition("/")[2],
        "kind": kind,
        "size": found.st_size if kind == "file" and not hidden else None,
        "mode": f"{found.st_mode & 0o7777:o}",
        "hidden": hidden,
    }


async def _change(
    call: Call, verb: str, params: ChangeParams, make: Callable[[Callable[[], bytes]], bytes]
) -> results.FileWritten:
    """`make` gives the new contents. It gets a function that reads the old."""
    umask, copy = call.client.umask, await call.copy()
    with places.reach(call, copy, params.path) as place:
        name, is_own = place.name, bool(place.top)
        if not is_own:
            access.require_writable(copy, name)

    def write() -> bytes:
        with places.reach(call, copy, name) as now:
            tree, path, _ = now
            if now.name != name:
                reason = f"{name} was moved while it was being written"
                raise RealmError(errors.LOCK_CONFLICT, reason, "try again")
            old = tree.lstat(path) if path else os.fstat(tree.folder(""))
            if old:
                files.require_file(name, old)
            if not is_own:
                access.require_writable(copy, name)
            files.require_access(tree, path, os.W_OK)

            def contents() -> bytes:
                files.require_access(tree, path, os.R_OK)
                with files.opened(tree, path) as (fd, found):
                    if found.st_size > MAX_FILE:
                        raise _too_large(name, "change it with a command")
                    return os.pread(fd, found.st_size, 0)

            if params.expect is not None and params.expect != (digest(contents()) if old else ""):
                reason = f"{name} is not as the writer last saw it, so nothing was written"
                raise RealmError(errors.LOCK_CONFLICT, reason, "read it again, and try again")
            data = make(contents)
            if not old:
                files.make_parents(tree, path, umask)
            # What goes out from the copy is synced to disk on its way.
            files.replace(tree, path, data, old, umask, durable=bool(copy.mounts.holder_of(name)))
            return data

    async with call.workspace.file_lock(name), call.step([verb, name]) as step:
        step.durable = True
        data = await trio.to_thread.run_sync(write)
    return {"path": name, "size": len(data), "hash": digest(data), "notices": []}


@operation(mutation="write", step="own", needs="files")
async def write(call: Call, params: WriteParams) -> results.FileWritten:
    return await _change(call, "write", params, lambda _: params.data)


def replaced(data: bytes, old: bytes, new: bytes, everywhere: bool, path: str) -> bytes:
    if b"\r" not in old + new and 0 < data.count(b"\n") == data.count(b"\r\n"):
        # The file has Windows line endings, and keeps them.
        old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
    count = data.count(old)
    if not count:
        fix = "read the file again, and copy the text exactly"
        raise RealmError(EDIT_MISMATCH, f"{path} does not hold the text to replace", fix)
    if not everywhere and data.find(old) != data.rfind(old):
        fix = "give more of the text around it, or replace all"
        raise RealmError(EDIT_MISMATCH, f"{path} holds the text to replace more than once", fix)
    if len(data) + count * (len(new) - len(old)) > MAX_FILE:
        raise _too_large(f"the new {path}", "change it with a command")
    return data.replace(old, new)


@operation(mutation="write", step="own", needs="files")
async def edit(call: Call, params: EditParams) -> results.FileWritten:
    def make(contents: Callable[[], bytes]) -> bytes:
        return replaced(contents(), params.old, params.new, params.all, params.path)

    return await _change(call, "edit", params, make)
