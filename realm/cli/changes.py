"""Puts checkpoints and changes into words."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from realm.cli.pager import Line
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
    forms = {"added": "+{}", "changed": "~{}", "deleted": "-{}"}
    return " ".join(form.format(counts[name]) for name, form in forms.items() if counts[name])


def title(checkpoint: Mapping[str, Any]) -> str:
    edits = "(your edits)" if any(checkpoint["counts"].values()) else "(checkpoint)"
    text = checkpoint["command"] or (
        "(first checkpoint)" if checkpoint["kind"] == "start" else edits
    )
    marks = [mark for mark in ("job", "mixed", "undone") if checkpoint.get(mark)]
    if not checkpoint["undone"] and checkpoint.keys() & {"left", "undone_paths"}:
        marks.append("undone in part")
    label = [f'"{checkpoint["label"]}"'] if checkpoint["label"] else []
    shown = text if len(text) <= 100 else f"{text[:99]}…"
    return printable(" ".join([shown, *label, *(f"[{mark}]" for mark in marks)]))


def beyond_files(found: Mapping[str, Any], *, with_commits: bool = True) -> Iterator[str]:
    """What happened in git, and in dependency folders."""
    for change in found["git"]:
        yield printable(change["text"])
        for commit in change["commits"] if with_commits else ():
            yield printable(f"  {commit['id'][:7]} {commit['subject']}")
    if found["counts"]["git"] and not found["git"]:
        yield "git's own records changed, but no branch, tag or stash"
    for old, new in found.get("renames", ())[:_SHOWN]:
        yield printable(f"moved {old} to {new}")
    if touched := found.get("dependencies"):
        yield printable(f"packages changed in {abbreviate(touched)}, which undo does not cover")


def left_out(paths: Mapping[str, str]) -> Iterator[str]:
    for reason in dict.fromkeys(paths.values()):
        named = sorted((path for path in paths if paths[path] == reason), key=len)
        yield f"not covered ({reason}): {abbreviate(named, 4)}"


def _name(row: Mapping[str, Any]) -> str:
    return printable(row["path"]) + ("/" if row["kind"] == "folder" else "")


def name_of(row: Mapping[str, Any]) -> str:
    return f"{printable(row['from_path'])} to {_name(row)}" if "from_path" in row else _name(row)


def moves(plan: Mapping[str, Any]) -> Iterator[str]:
    for now, to in plan["moved_back"].items():
        yield f"  move back   {now} to {to}"
    rows, merged = [row for row in plan["paths"] if not row["git"]], set(plan["merged"])
    for row in rows[:_SHOWN]:
        note = "  (keeping the later changes)" * (row["path"] in merged)
        yield f"  {_ACTIONS[row['change']]}  {_name(row)}{note}"
    if more := len(rows[_SHOWN:]) + plan["more"]:
        yield f"  and {more} more (--json lists up to 10,000)"
    if plan["git"]:
        yield "  in git, this means:"
    only_git = {"git": plan["git"], "counts": plan["counts"]}
    yield from (f"  {'  ' * bool(plan['git'])}{line}" for line in beyond_files(only_git))
    if plan["kept_refs"]:
        yield f"    those commits stay reachable at {abbreviate(plan['kept_refs'])}"


def file_patch(row: Mapping[str, Any], stat: bool, titled: bool = False) -> Iterator[Line]:
    before = printable(row.get("from_path", row["path"]))
    lines = row["patch"].split("\n") if row["patch"] else []
    old, new = row["modes"]
    notes = [f"mode {old} to {new}"] if old and new and old != new else []
    if row["patch"] is None:
        notes.append("not shown as text")
    elif stat and lines:
        notes.append(" ".join(f"{c}{sum(line[0] == c for line in lines)}" for c in "+-"))
    if titled and row["kind"] == "symlink":
        notes.append("a symlink")
    if titled or stat or notes or not lines or "from_path" in row:
        yield f"  {row['change']:<8}{name_of(row)}  {', '.join(notes)}".rstrip(), None
    if lines and not stat:
        yield "--- " + ("/dev/null" if row["change"] == "added" else f"a/{before}"), None
        yield "+++ " + ("/dev/null" if row["change"] == "deleted" else f"b/{_name(row)}"), None
        for line in lines:
            yield patch_line(line)


def patch_line(line: str) -> Line:
    return "\t".join(map(printable, line.split("\t"))), _COLOURS.get(line[:1])


def heading(found: Mapping[str, Any]) -> Line:
    step = found["checkpoint"]
    if found["since"] is not None:
        return f"from checkpoint {found['since']} to {step['id']}", "yellow"
    status = f"  (exit {step['exit_code']})" if step.get("exit_code") else ""
    return f"{step['id']}: {title(step)}{status}", "yellow"
