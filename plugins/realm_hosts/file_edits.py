"""Works out the change to one of a host's files before anything is written, and then writes it."""

import base64
import json
import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from realm.kernel import atomic
from realm.kernel.errors import SCHEMA_INVALID, RealmError
from realm_hosts.documents import Document, Edit, Edits
from realm_hosts.keys import value_at
from realm_hosts.receipts import FORMAT, read_receipt, receipt_file


@dataclass(frozen=True)
class FileEdit:
    path: Path
    #: None is no file.
    before: bytes | None
    after: bytes | None
    #: Where to keep what an uninstall needs, and that; None to forget it.
    receipt_file: Path | None = None
    receipt: dict[str, Any] | None = None
    #: The folders that go with the file, if they are then empty.
    folders: tuple[str, ...] = ()

    def write(self) -> None:
        if self.receipt_file and self.receipt:
            self.receipt_file.parent.mkdir(0o700, parents=True, exist_ok=True)
            atomic.write(self.receipt_file, json.dumps(self.receipt).encode())
        # Through a symlink, as into a folder of dotfiles.
        real = Path(os.path.realpath(self.path))
        if self.after is None:
            real.unlink(missing_ok=True)
            for folder in self.folders:
                with suppress(OSError):
                    os.rmdir(folder)
        elif self.after != self.before:
            real.parent.mkdir(parents=True, exist_ok=True)
            mode = 0o644 if self.before is None else stat.S_IMODE(real.stat().st_mode)
            atomic.write(real, self.after)
            real.chmod(mode)
        if self.receipt_file and not self.receipt:
            self.receipt_file.unlink(missing_ok=True)


def current(path: Path) -> bytes | None:
    """The bytes of a file that is about to be changed."""
    if os.path.lexists(path) and not (path.is_file() and os.access(path, os.R_OK | os.W_OK)):
        raise RealmError(SCHEMA_INVALID, f"{path} is not a file that you can change", "replace it")
    return path.read_bytes() if path.exists() else None


def adding(path: Path, edits_for: Edits, receipts: Path, origin: dict[str, Any]) -> FileEdit:
    before, receipt = current(path), read_receipt(file := receipt_file(receipts, path))
    try:
        clean = _without_realm(path, before, receipt, [e for e in edits_for({}) if e.mark])
        document, present = Document(path, clean), Document(path, before).values
        edits = [_with_additions(edit, present, receipt) for edit in edits_for(document.values)]
        undos = list(filter(None, map(document.apply, edits)))
        after: bytes | None = document.dumps()
    except RealmError as error:
        wanted = "; ".join(
            f"{'.'.join(e.key)} {'gets' if e.kind == 'add' else '='} {json.dumps(e.value)}"
            for e in edits_for({})
        )
        raise RealmError(error.code, error.reason, f"{error.fix}, or by hand: {wanted}") from None
    # With the order of its keys, since that can matter.
    if before is not None and repr(present) == repr(document.values):
        after = before
    fields = {
        "format": FORMAT,
        "undos": undos,
        "original": None if clean is None else base64.b64encode(clean).decode(),
        "written": atomic.digest(after or b""),
        "path": str(path),
        "origin": origin,
        "folders": [str(up) for up in path.parents if not up.exists()] or _folders(path, receipt),
    }
    return FileEdit(path, before, after, file, fields)


def removing(path: Path, edits_for: Edits, receipts: Path) -> FileEdit:
    before, receipt = current(path), read_receipt(file := receipt_file(receipts, path))
    after = _without_realm(path, before, receipt, [] if receipt else edits_for({}))
    return FileEdit(path, before, after, file, None, _folders(path, receipt))


def _folders(path: Path, receipt: dict[str, Any] | None) -> tuple[str, ...]:
    if not receipt:
        return ()
    # Version 0.1.0 kept no list.
    guessed = [str(path.parent)] if path.parent.name.startswith(".") else []
    return tuple(receipt.get("folders", guessed))


def _with_additions(edit: Edit, present: dict[str, Any], receipt: dict[str, Any] | None) -> Edit:
    """What the user or the host has added to Realm's server outlasts a second install."""
    found = value_at(present, *edit.key)
    earlier = [u["value"] for u in (receipt or {}).get("undos", ()) if tuple(u["key"]) == edit.key]
    if not (edit.is_server and earlier and isinstance(found, dict)):
        return edit
    added = {key: value for key, value in found.items() if key not in earlier[0]}
    return edit._replace(value=edit.value | added)


def _without_realm(
    path: Path, data: bytes | None, receipt: dict[str, Any] | None, edits: list[Edit]
) -> bytes | None:
    if data is None:
        return None
    if receipt and receipt["written"] == atomic.digest(data):
        return None if receipt["original"] is None else base64.b64decode(receipt["original"])
    document = Document(path, data)
    for undo in reversed(receipt["undos"] if receipt else []):
        document.revert(undo)
    # With no receipt, as in a project that has moved, only what names Realm is known to be Realm's.
    for edit in [] if receipt else edits:
        document.withdraw(edit)
    if Document(path, data).values == document.values:
        return data
    left = document.dumps()
    is_bare = not left.translate(None, b"{} \t\r\n")
    return None if is_bare and receipt and receipt["original"] is None else left
