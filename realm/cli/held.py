"""`realm review`, `accept` and `reject`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import click

from realm.cli import changes, confirmation, options, pager
from realm.cli.messages import say
from realm.cli.pager import Line
from realm.text import abbreviate, counted, printable

_SHOWN_FILES = 20
_CHANGES = ("added", "changed", "renamed", "deleted")


def _summary(found: Mapping[str, Any], since: str | None, held: int) -> Iterator[Line]:
    start = "So far"
    if found["looked_at"]:
        start = f"Since you last looked, {changes.age(found['looked_at'])}"
    elif since:
        start = f"Since checkpoint {found['since']}"
    failed = f", of which {found['failed_steps']} failed" * bool(found["failed_steps"])
    yield f"{start}: {counted(found['steps'], 'step')}{failed}", "yellow"
    rows, counts = found["paths"][:_SHOWN_FILES], found["counts"]
    kinds = [f"{counts[name]:,} {name}" for name in _CHANGES if counts[name]]
    more = len(found["paths"]) + found["more"] - len(rows)
    refusals = [f"{one['reason']} ({one['code']})" for one in found["refusals"]]
    sections = {
        "files": [
            *[", ".join(kinds)] * bool(kinds),
            *(f"  {row['change']:<8}{changes.name_of(row)}" for row in rows),
            *[f"  and {more:,} more"] * bool(more),
        ],
        "git": list(changes.beyond_files({"git": found["git"], "counts": {"git": 0}})),
        "dependencies": found["dependencies"],
        "hosts reached": found["hosts"],
        "refused": refusals,
        "held": [counted(held, "change") + ", shown below"] * bool(held),
    }
    for name, lines in sections.items():
        for number, line in enumerate(lines):
            yield printable(f"  {'' if number else name:<15}{line}"), None
    if evicted := found["evicted_steps"]:
        yield (
            f"{counted(evicted, 'step')} of those did not fit the history, so no diff has them",
            "red",
        )
    if found["steps"]:
        yield f"to see every line: realm diff --since {found['since']}", None


def _held(found: Mapping[str, Any], stat: bool) -> Iterator[Line]:
    if not found["held"]:
        yield "nothing is held", None
    for reason in dict.fromkeys(row["reason"] for row in found["held"]):
        yield printable(f"held, because {reason}:"), "yellow"
        for row in (one for one in found["held"] if one["reason"] == reason):
            yield from changes.file_patch(row, stat, titled=True)
            if row["warning"]:
                yield printable(f"  {row['warning']}"), "red"
            if commit := row["commit"]:
                yield f"  it is in commit {commit[:12]} too, so a checkout would write it", "red"
    if found["more"]:
        yield f"and {found['more']} more", None


def _show(found: Mapping[str, Any], stat: bool) -> None:
    if options.wants_json():
        options.show(found, [])
        return
    for line, colour in _held(found, stat):
        click.secho(line, fg=colour)


@options.command()
@click.option("--stat", is_flag=True, help="One line for each held file.")
@click.option("--since", metavar="ID", help="Sum up from this checkpoint, not from your last look.")
@options.paths
def review(stat: bool, since: str | None, paths: tuple[str, ...]) -> None:
    """Sum up what the sandbox has done since you last looked, and show what is held."""
    is_whole = not paths and not options.wants_json()
    found = options.box().review(
        options.from_here(paths), summary=not paths, since=since, seen=is_whole and not since
    )
    if options.wants_json():
        options.show(found, [])
        return
    lines = list(_held(found, stat))
    if summary := found.get("summary"):
        held = len(found["held"]) + found["more"]
        lines[:0] = [*_summary(summary, since, held), ("", None)]
    if found["held"]:
        lines.append(
            ("settle them with `realm accept [PATH]...` or `realm reject [PATH]...`", None)
        )
    pager.show(lines)


def _settle(
    settle: Callable[..., Mapping[str, Any]],
    paths: tuple[str, ...],
    yes: bool,
    dry_run: bool,
    done_as: str,
) -> None:
    chosen = options.from_here(paths)
    found = options.box().review(chosen)
    if dry_run or (found["held"] and not options.wants_json()):
        _show(found, stat=yes)
    if dry_run:
        return
    if found["held"] and not yes:
        confirmation.ask(f"nothing was {done_as}")
    done = settle(chosen, expect=found["fingerprint"])
    paths_shown = {row["path"] for row in done["held"]}
    count = len(paths_shown - done["failed"].keys()) + done["more"]
    options.show(done, [f"{done_as} {counted(count, 'change')}"])
    for why in dict.fromkeys(done["failed"].values()):
        staying = [path for path, one in done["failed"].items() if one == why]
        say(f"still held: {abbreviate(staying)}", why)
    if done["failed"]:
        raise SystemExit(1)


@options.command()
@confirmation.yes
@confirmation.dry_run
@options.paths
def accept(yes: bool, dry_run: bool, paths: tuple[str, ...]) -> None:
    """Write held changes to your folder. `realm undo` takes that back."""
    _settle(options.box().accept, paths, yes, dry_run, "accepted")


@options.command()
@confirmation.yes
@confirmation.dry_run
@options.paths
def reject(yes: bool, dry_run: bool, paths: tuple[str, ...]) -> None:
    """Discard held changes for good. Commands then see your version."""
    _settle(options.box().reject, paths, yes, dry_run, "rejected")
