"""Works out an install or an uninstall in full before it writes anything, and then writes it."""

import base64
import json
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from realm.kernel import atomic
from realm.kernel.errors import SCHEMA_INVALID, RealmError
from realm_hosts.documents import Document, Edit, Edits
from realm_hosts.receipts import FORMAT, read_receipt


@dataclass(frozen=True)
class FileEdit:
    path: Path
    #: None is no file.
    before: bytes | None
    after: bytes | None
    #: Where to keep what an uninstall needs, and that; None to forget it.
    receipt_file: Path
    receipt: dict[str, Any] | None

    def write(self) -> None:
        if self.receipt:
            self.receipt_file.parent.mkdir(0o700, parents=True, exist_ok=True)
            atomic.write(self.receipt_file, json.dumps(self.receipt).encode())
        # Through a symlink, as into a folder of dotfiles.
        real = Path(os.path.realpath(self.path))
        if self.after is None:
            real.unlink(missing_ok=True)
            if (
                real.parent.name.startswith(".")
                and real.parent.is_dir()
                and not os.listdir(real.parent)
            ):
                real.parent.rmdir()
        elif self.after != self.before:
            real.parent.mkdir(parents=True, exist_ok=True)
            mode = 0o644 if self.before is None else stat.S_IMODE(real.stat().st_mode)
            atomic.write(real, self.after)
            real.chmod(mode)
        if not self.receipt:
            self.receipt_file.unlink(missing_ok=True)


def plan(path: Path, edits_for: Edits, receipts: Path, *, remove: bool) -> FileEdit:
    if os.path.lexists(path) and not (path.is_file() and os.access(path, os.R_OK | os.W_OK)):
        raise RealmError(SCHEMA_INVALID, f"{path} is not a file that you can change", "replace it")
    before = path.read_bytes() if path.exists() else None
    receipt_file = receipts / f"{atomic.digest(bytes(path))[:16]}.json"
    receipt = read_receipt(receipt_file)
    if remove:
        return FileEdit(
            path, before, _without_realm(path, before, receipt, edits_for({})), receipt_file, None
        )
    try:
        clean = _without_realm(path, before, receipt, [])
        document = Document(path, clean)
        undos = list(filter(None, map(document.apply, edits_for(document.values))))
        after: bytes | None = document.dumps()
    except RealmError as error:
        wanted = "; ".join(
            f"{'.'.join(e.key)} {'gets' if e.kind == 'add' else '='} {json.dumps(e.value)}"
            for e in edits_for({})
        )
        raise RealmError(error.code, error.reason, f"{error.fix}, or by hand: {wanted}") from None
    # With the order of its keys, since that can matter.
    if before is not None and repr(Document(path, before).values) == repr(document.values):
        after = before
    original = None if clean is None else base64.b64encode(clean).decode()
    written = atomic.digest(after or b"")
    fields = {"format": FORMAT, "undos": undos, "original": original, "written": written}
    return FileEdit(path, before, after, receipt_file, fields)


def _without_realm(
    path: Path, data: bytes | None, receipt: dict[str, Any] | None, edits: list[Edit]
) -> bytes | None:
    if data is None:
        return None
    if receipt and receipt["written"] == atomic.digest(data):
        return None if receipt["original"] is None else base64.b64decode(receipt["original"])
    # With no receipt, only what names Realm is known to be Realm's.
    ours = [edit for edit in edits if "realm" in json.dumps([edit.key, edit.value])]
    guesses = [edit._asdict() | {"made": len(edit.key)} for edit in ours]
    document = Document(path, data)
    for undo in reversed(receipt["undos"] if receipt else guesses):
        document.revert(undo)
    return data if Document(path, data).values == document.values else document.dumps()
