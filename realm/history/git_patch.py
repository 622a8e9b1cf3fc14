"""Writes changes as a patch that `git apply` reproduces exactly."""

import os
import re
from collections.abc import Callable, Mapping
from typing import BinaryIO

from realm.git.objects import blob_id
from realm.history import codes, lines, patch
from realm.history.entries import FILE, LEFT_OUT, LINK, Change, Entry, is_gits, kind_of
from realm.history.objects import Damaged, Reader
from realm.history.recorder import Recorder
from realm.kernel import errors
from realm.kernel.errors import RealmError

_MAX_BYTES = 512 << 20
_UNSAFE = re.compile(rb"[^!#-\[\]-~]")
_DIGITS = 40


def write(
    recorder: Recorder,
    changes: Mapping[str, Change],
    is_secret: Callable[[str], bool],
    file: BinaryIO,
) -> list[str]:
    """Gives the paths that it cannot hold. As for git, folders and `.git` are not part of it."""
    objects, missing = Reader(recorder.store.db), []
    for path in sorted(one for one in changes if not is_gits(one)):
        if LEFT_OUT in map(kind_of, changes[path]) or is_secret(path):
            missing.append(path)
            continue
        old, new = (one if kind_of(one) in (FILE, LINK) else None for one in changes[path])
        if any(one and one.size > _MAX_BYTES for one in (old, new)):
            reason = f"{path} is over {_MAX_BYTES >> 20} MB, which is too large for a patch"
            raise RealmError(errors.LIMIT_EXCEEDED, reason, "name the other paths")
        is_other_kind = old and new and old.kind != new.kind
        try:
            for pair in [(old, None), (None, new)] if is_other_kind else [(old, new)]:
                file.write(_section(objects, path, *pair))
        except Damaged:
            raise codes.damaged(
                f"a copy of {path} does not match its hash", recorder.folder
            ) from None
        recorder.advance()
    return missing


def _name(prefix: str, path: str) -> str:
    name = prefix + _UNSAFE.sub(lambda found: b"\\%03o" % found[0][0], os.fsencode(path)).decode()
    return f'"{name}"' if "\\" in name else name


def _mode(entry: Entry | None) -> str | None:
    if not entry:
        return None
    return "120000" if entry.kind == LINK else "100755" if entry.mode & 0o100 else "100644"


def _section(objects: Reader, path: str, old: Entry | None, new: Entry | None) -> bytes:
    was, now, a, b = _mode(old), _mode(new), _name("a/", path), _name("b/", path)
    before, after = patch.contents(objects, old), patch.contents(objects, new)
    if was == now and before == after:
        return b""
    header = [f"diff --git {a} {b}"]
    if not (was and now):
        header.append(f"deleted file mode {was}" if was else f"new file mode {now}")
    elif was != now:
        header += f"old mode {was}", f"new mode {now}"
    if before != after or not (was and now):
        ids = (
            blob_id(data, _DIGITS).decode() if entry else "0" * _DIGITS
            for data, entry in ((before, old), (after, new))
        )
        header.append(f"index {'..'.join(ids)}" + f" {now}" * (was == now))
    body = lines.patch(before, after) if before != after else b""
    if body.startswith(b"@@"):
        header += f"--- {a if old else '/dev/null'}", f"+++ {b if new else '/dev/null'}"
    return "".join(f"{line}\n" for line in header).encode() + body
