"""The log's files and lines, and the check that none was changed, removed or reordered.

Each line ends with the hash of the line before, and its own. The file `head` names the first and
the last line, which the chain alone could not vouch for.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from realm.kernel.errors import Code, RealmError

AUDIT_BROKEN = Code("AUDIT_BROKEN")
FOLDER, HEAD = "audit", "head"
FORMAT = 1
#: A line's number and hash.
Link = tuple[int, str]
START: Link = (0, "0" * 64)
_LINE = re.compile(rb'(\{"seq":(\d+),.*,"prev":"([0-9a-f]{64})"),"hash":"([0-9a-f]{64})"\}')
_HEAD = re.compile(
    r"1 (\d{16}) (\d{16}) ([0-9a-f]{64}) (\d{16}) ([0-9a-f]{64}) ([0-9a-f-]{36})\n", re.ASCII
)
#: The event that is written on finding the head missing or wrong. A log that has one fails.
BROKEN_EVENT = "broken"
_BROKEN_LINE = re.compile(rb'\{"seq":\d+,"at":"[^"]*","event":"%b"' % BROKEN_EVENT.encode())
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@dataclass
class Head:
    first: int = 1
    written: Link = START
    synced: Link = START
    boot: str = ""

    @classmethod
    def read(cls, folder: Path) -> Head | None:
        try:
            with (folder / HEAD).open("rb") as file:
                match = _HEAD.fullmatch(file.read(1024).decode("latin-1"))
        except FileNotFoundError:
            return None
        if not match:
            return None
        first, written, latest, synced, safest, boot = match.groups()
        head = cls(int(first), (int(written), latest), (int(synced), safest), boot)
        return head if head.first <= head.written[0] + 1 else None

    def pack(self) -> bytes:
        """Always of one length, so that it is replaced with one write."""
        (written, latest), (synced, safest) = self.written, self.synced
        text = (
            f"{FORMAT} {self.first:016} {written:016} {latest} {synced:016} {safest} {self.boot}\n"
        )
        return text.encode()

    @property
    def required(self) -> Link:
        """The last line that must be there. A power cut may take those that were not yet synced."""
        return self.written if self.boot == boot_id() else self.synced


def file_for(folder: Path, first: int) -> Path:
    return folder / f"{first:012}.jsonl"


def files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]" * 12 + ".jsonl"))


def was_begun(folder: Path) -> bool:
    """Whether there must be a head. An empty one alone is what a full disk leaves of a new log."""
    head = folder / HEAD
    return bool(files(folder)) or (head.exists() and head.stat().st_size > 0)


def line_after(last: Link, fields: dict[str, Any]) -> tuple[bytes, Link]:
    body = f'{{"seq":{last[0] + 1},{_encode(fields)[1:-1]},"prev":"{last[1]}"'.encode()
    own = hashlib.sha256(body).hexdigest()
    return b'%b,"hash":"%b"}\n' % (body, own.encode()), (last[0] + 1, own)


def link_of(line: bytes) -> tuple[Link, str] | None:
    """The line's link and its predecessor's hash, if its own hash is right."""
    match = _LINE.fullmatch(line)
    if not match or hashlib.sha256(match[1]).hexdigest() != match[4].decode():
        return None
    return (int(match[2]), match[4].decode()), match[3].decode()


def backwards(file: Path, end: int | None = None) -> Iterator[bytes]:
    """The lines, last first. The first of them is what follows the last newline."""
    with file.open("rb") as opened:
        at, rest = opened.seek(0, 2) if end is None else end, b""
        while at:
            size = min(at, 1 << 16)
            opened.seek(at := at - size)
            rest, *lines = (opened.read(size) + rest).split(b"\n")
            yield from reversed(lines)
        yield rest


def verify(folder: Path) -> dict[str, Any]:
    def broken(what: str) -> RealmError:
        fix = f"find out who could write in {folder}; to start afresh, move that folder away"
        return RealmError(AUDIT_BROKEN, f"the audit log was tampered with: {what}", fix)

    head, found = Head.read(folder), files(folder)
    if not head:
        if was_begun(folder):
            raise broken(f"the file {HEAD} is missing or damaged")
        head = Head()
    last, count, torn = None, 0, False
    for file in (one for one in found if int(one.stem) >= head.first):
        with file.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                place = f"line {number} of {file.name}"
                if torn := not line.endswith(b"\n") and file == found[-1]:
                    break
                if not (parsed := link_of(line[:-1])):
                    raise broken(f"{place} was changed")
                link, previous = parsed
                if (link[0] - 1, previous) != (last or (head.first - 1, previous)):
                    raise broken(f"a record is missing or out of order before {place}")
                if link[0] == head.required[0] and link != head.required:
                    raise broken(f"{place} is not the record that was written")
                if _BROKEN_LINE.match(line):
                    raise broken(f"before {place}, the file {HEAD} was missing or did not match")
                last, count = link, count + 1
    if (last[0] if last else head.first - 1) + torn < head.required[0]:
        raise broken(f"it ends before record {head.required[0]}, which was written")
    return {"ok": True, "records": count, "torn": torn}
