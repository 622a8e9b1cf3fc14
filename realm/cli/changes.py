"""Puts checkpoints and changes into words."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from realm.text import abbreviate, printable

_SHOWN = 40
_ACTIONS = {"added": "bring back", "changed": "revert    ", "deleted": "delete    "}
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def age(then: float) -> str:
    seconds = max(0, int(time.time() - then))
    for length, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= length:
            return f"{seconds // length} {unit} ago"
    return f"{seconds} s ago"


def size(number: int) -> str:
    return f"{number / (1 << 20):,.1f} MB"


def summary(counts: Mapping[str, int]) -> str:
    forms = {"added": "+{}", "changed": "~{}", "deleted": "-{}", "git": "git:{}"}
    return " ".join(form.format(counts[name]) for name, form in forms.items() if counts[name])


def title(checkpoint: Mapping[str, Any]) -> str:
    edits = "(your edits)" if any(checkpoint["counts"].values()) else "(checkpoint)"
    text = checkpoint["command"] or (
        "(first checkpoint)" if checkpoint["kind"] == "start" else edits
    )
    marks = [f"[{mark}]" for mark in ("mixed", "undone") if checkpoint[mark]]
    label = [f'"{checkpoint["label"]}"'] if checkpoint["label"] else []
    return " ".join([text if len(text) <= 100 else f"{text[:99]}…", *label, *marks])


def left_out(paths: Mapping[str, str]) -> Iterator[str]:
    for reason in dict.fromkeys(paths.values()):
        named = sorted((path for path in paths if paths[path] == reason), key=len)
        yield f"not covered ({reason}): {abbreviate(named, 4)}"


def _name(row: Mapping[str, Any]) -> str:
    return printable(row["path"]) + ("/" if row["kind"] == "folder" else "")


def _rest(found: Mapping[str, Any], shown: int) -> Iterator[str]:
    in_git = sum(row["git"] for row in found["paths"])
    if more := len(found["paths"]) - in_git - shown + found["more"]:
        yield f"  and {more} more (--json lists up to 10,000)"
    if in_git:
        yield f"  {'and ' * bool(shown)}{found['counts']['git'] or in_git} in .git"


def moves(plan: Mapping[str, Any]) -> Iterator[str]:
    rows = [row for row in plan["paths"] if not row["git"]][:_SHOWN]
    yield from (f"  {_ACTIONS[row['change']]}  {_name(row)}" for row in rows)
    yield from _rest(plan, len(rows))


def file_patch(
    row: Mapping[str, Any], stat: bool, titled: bool = False
) -> Iterator[tuple[str, str | None]]:
    """Lines that are safe to print, each with its colour."""
    lines = row["patch"].split("\n") if row["patch"] else []
    old, new = row["modes"]
    notes = [f"mode {old} to {new}"] if old and new and old != new else []
    if row["patch"] is None:
        notes.append("not shown as text")
    elif stat and lines:
        notes.append(" ".join(f"{c}{sum(line[0] == c for line in lines)}" for c in "+-"))
    if titled and row["kind"] == "symlink":
        notes.append("a symlink")
    if titled or stat or notes or not lines:
        yield f"  {row['change']:<8}{_name(row)}  {', '.join(notes)}".rstrip(), None
    if lines and not stat:
        yield "--- " + ("/dev/null" if row["change"] == "added" else f"a/{_name(row)}"), None
        yield "+++ " + ("/dev/null" if row["change"] == "deleted" else f"b/{_name(row)}"), None
        for line in lines:
            yield "\t".join(map(printable, line.split("\t"))), _COLOURS.get(line[0])


def patch(found: Mapping[str, Any], stat: bool) -> Iterator[tuple[str, str | None]]:
    yield printable(f"{found['checkpoint']['id']}: {title(found['checkpoint'])}"), "yellow"
    rows = [row for row in found["paths"] if not row["git"]]
    for row in rows:
        yield from file_patch(row, stat)
    yield from ((line, None) for line in _rest(found, len(rows)))
    if not found["paths"]:
        yield "  no changes", None
