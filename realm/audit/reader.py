"""Reads a workspace's log. It needs no daemon."""

import itertools
import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from realm.audit import chain

Record = dict[str, Any]
_POLL_SECONDS = 0.2


def _lines(folder: Path) -> Iterator[bytes]:
    for file in reversed(chain.files(folder)):
        with suppress(FileNotFoundError):
            yield from itertools.islice(chain.backwards(file), 1, None)


def newest_first(folder: Path) -> Iterator[Record]:
    return (json.loads(line) for line in _lines(folder) if chain.link_of(line))


def latest(folder: Path, limit: int) -> list[Record]:
    return list(itertools.islice(newest_first(folder), limit))[::-1]


def records(folder: Path, limit: int, follows: Callable[[], bool]) -> Iterator[Record]:
    found = latest(folder, max(limit, 1))
    yield from found[-limit:] if limit else ()
    seen = found[-1]["seq"] if found else 0
    while follows():
        time.sleep(_POLL_SECONDS)
        new = []
        for record in newest_first(folder):
            if record["seq"] <= seen:
                break
            new.append(record)
        seen = new[0]["seq"] if new else seen
        yield from reversed(new)


def since(folder: Path, start: str, event: str) -> Iterator[Record]:
    """Newest first. `start` is a timestamp."""
    mark, earliest = f'"event":"{event}"'.encode(), start.encode()
    for line in _lines(folder):
        if line.partition(b'"at":"')[2][: len(earliest)] < earliest:
            return
        if mark in line and chain.link_of(line):
            yield json.loads(line)


def denials(
    folder: Path, limit: int, start: str = "", is_wanted: Callable[[Record], bool] = bool
) -> list[Record]:
    """The latest of each, oldest first, with how often it came among the last thousand."""
    found: dict[tuple[str, str], Record] = {}
    for record in itertools.islice(filter(is_wanted, since(folder, start, "denial")), 1000):
        fields = {name: record[name] for name in ("at", "code", "reason", "fix")}
        found.setdefault((record["code"], record["reason"]), fields | {"count": 0})["count"] += 1
    return list(found.values())[:limit][::-1]
