"""`realm log` and `diff`."""

import itertools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from realm.cli import changes, options, pager
from realm.cli.pager import Line
from realm.client.box import Box
from realm.kernel.errors import RealmError
from realm.protocol.defaults import LOG_LIMIT, MAX_LOG_LIMIT
from realm.text import printable

_stat = click.option("--stat", is_flag=True, help="One line for each file.")
_since = click.option("--since", metavar="ID", help="All that came after this checkpoint.")


def _shown(box: Box, name: int | str | None, paths: Sequence[str], stat: bool) -> Iterator[Line]:
    """The first page is fetched at once, so that an error comes before any pager starts."""

    def lines(found: Mapping[str, Any]) -> Iterator[Line]:
        yield changes.heading(found)
        step, offset = found["checkpoint"], 0
        is_range = found["since"] is not None
        others = list(changes.beyond_files({**({} if is_range else step), **found}))
        if not (found["paths"] or others):
            yield "  no changes", None
        yield from ((f"  {line}", None) for line in others)
        while True:
            for row in (one for one in found["paths"] if not one["git"]):
                yield from changes.file_patch(row, stat)
            if not found["more"] or found["paths"][-1]["git"]:
                return
            offset += len(found["paths"])
            fixed = f"{found['since']}..{step['id']}" if is_range else step["id"]
            found = box.diff(fixed, paths, renames=True, offset=offset)

    return lines(box.diff(name, paths, renames=True, offset=0))


def _each(
    box: Box, steps: Sequence[Mapping[str, Any]], paths: Sequence[str], stat: bool
) -> Iterator[Line]:
    for step in steps:
        yield from _shown(box, step["id"], paths, stat)
        yield "", None


def _table(found: Mapping[str, Any]) -> Iterator[Line]:
    listed = found["checkpoints"]
    rows = [
        (
            *(one["id"], changes.age(one["at"]), one.get("exit_code", "")),
            *(changes.summary(one["counts"]), changes.title(one)),
        )
        for one in listed
    ]
    header, *lines = options.table([("ID", "WHEN", "EXIT", "FILES", "WHAT"), *rows])
    yield (header if rows else "no history yet"), None
    for one, line in zip(listed, lines, strict=True):
        yield line, "red" if one.get("exit_code") else None
        for more in changes.beyond_files(one, with_commits=False):
            yield " " * (header.index("WHAT") + 2) + more, "cyan"
    yield from ((printable(line), None) for line in changes.left_out(found["left_out"]))


@options.command()
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, MAX_LOG_LIMIT),
    default=LOG_LIMIT,
    help="How many to list.",
)
@click.option("-p", "--patch", is_flag=True, help="Show what each changed.")
@_stat
@_since
@options.paths
def log(limit: int, patch: bool, stat: bool, since: str | None, paths: tuple[str, ...]) -> None:
    """List the steps that commands made, and your edits between them."""
    box, chosen = options.box(), options.from_here(paths)
    found = box.log(chosen, span=since and f"{since}..", limit=limit)
    if options.wants_json():
        options.show(found, [])
    elif patch or stat:
        pager.show(_each(box, found["checkpoints"], chosen, stat))
    else:
        pager.show(_table(found))


def _split(box: Box, words: Sequence[str], since: str | None) -> tuple[str | None, Sequence[str]]:
    """The checkpoint or the range that the arguments start with, and the paths."""
    numbers = list(itertools.takewhile(lambda word: word.isdigit(), words[:2]))
    if since and numbers and not os.path.lexists(numbers[0]):
        raise click.UsageError("give either an ID or --since")
    if since:
        return f"{since}..", words
    if len(numbers) == 2 and not os.path.lexists(numbers[1]):
        return "..".join(numbers), words[2:]
    if not words or numbers:
        return next(iter(words), None), words[1:]
    return (None, words) if _is_a_path(box, words[0]) else (words[0], words[1:])


def _is_a_path(box: Box, word: str) -> bool:
    if os.path.lexists(word):
        return True
    try:
        # It may be a file that has been deleted.
        return bool(box.log(options.from_here([word]), limit=1)["checkpoints"])
    except RealmError:
        return False


@options.command()
@_stat
@_since
@click.option("--by-step", is_flag=True, help="Show each step of a range, oldest first.")
@click.option("--binary", is_flag=True, help="Print a whole patch, for `git apply`.")
@click.argument(
    "words", nargs=-1, type=click.Path(readable=False), metavar="[ID | ID..ID] [PATH]..."
)
def diff(
    stat: bool, since: str | None, by_step: bool, binary: bool, words: tuple[str, ...]
) -> None:
    """Show what a step changed, or a range of them. By default, the last step."""
    if binary and (stat or by_step or options.wants_json()):
        raise click.UsageError("--binary does not go with --stat, --by-step or --json")
    box = options.box()
    name, paths = _split(box, words, since)
    chosen = options.from_here(paths)
    if binary and sys.stdout.isatty():
        pager.show(map(changes.patch_line, os.fsdecode(box.patch(name, chosen)).split("\n")[:-1]))
    elif binary:
        click.echo(box.patch(name, chosen), nl=False)
    elif by_step and name:
        steps = box.log(chosen, span=name, limit=MAX_LOG_LIMIT)["checkpoints"][::-1]
        if options.wants_json():
            options.show({"steps": [box.diff(one["id"], chosen) for one in steps]}, [])
        else:
            pager.show(_each(box, steps, chosen, stat))
    elif options.wants_json():
        options.show(box.diff(name, chosen), [])
    else:
        pager.show(_shown(box, name, chosen, stat))
