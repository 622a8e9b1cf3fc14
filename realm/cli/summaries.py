"""Keeps what `--help` says of the plugins' commands, since finding them is a third of its time."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from realm.folders import Folders
from realm.kernel.errors import RealmError
lazy from realm.kernel import atomic


def _file() -> Path:
    return Path(Folders(dict(os.environ)).runtime, "commands.json")


def _stamps(sources: Iterable[str]) -> list[object]:
    """Installing or removing a package changes the folder that holds it."""
    paths = [*sys.path, *sources]
    return [[path, os.path.exists(path) and os.stat(path).st_mtime_ns] for path in paths]


def recall() -> dict[str, str] | None:
    with suppress(OSError, ValueError, KeyError, TypeError, RealmError):
        kept = json.loads(_file().read_bytes())
        if kept["stamps"] == _stamps(kept["sources"]):
            return dict(kept["summaries"])
    return None


def keep(summaries: dict[str, str], sources: list[str]) -> None:
    """Only where there is a state folder already. `sources` are the files that they come from."""
    kept = {"summaries": summaries, "sources": sources, "stamps": _stamps(sources)}
    with suppress(RealmError):
        atomic.write(_file(), json.dumps(kept).encode(), durable=False)
