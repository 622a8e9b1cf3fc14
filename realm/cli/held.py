"""`realm review`, `accept` and `reject`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import click

from realm.cli import changes, confirmation, options
from realm.cli.messages import say
from realm.text import printable

_paths = click.argument("paths", nargs=-1, type=click.Path(readable=False), metavar="[PATH]...")


def _lines(found: Mapping[str, Any], stat: bool) -> Iterator[tuple[str, str | None]]:
    for reason in dict.fromkeys(row["reason"] for row in found["held"]):
        yield printable(f"held, because {reason}:"), "yellow"
        for row in (one for one in found["held"] if one["reason"] == reason):
            yield from changes.file_patch(row, stat, titled=True)
            if row["commit"]:
                yield (
                    f"  commit {row['commit'][:12]} has this version; a checkout would write it",
                    "red",
                )
    if found["more"]:
        yield f"and {found['more']} more", None


def _show(found: Mapping[str, Any], stat: bool) -> None:
    if options.wants_json():
        options.show(found, [])
        return
    for line, colour in _lines(found, stat) if found["held"] else [("nothing is held", None)]:
        click.secho(line, fg=colour)


@options.command()
@click.option("--stat", is_flag=True, help="One line for each file.")
@_paths
def review(stat: bool, paths: tuple[str, ...]) -> None:
    """Show the sandbox's changes that are held back from your folder."""
    _show(found := options.box().review(options.from_here(paths)), stat)
    if found["held"] and not options.wants_json():
        click.echo("settle them with `realm accept [PATH]...` or `realm reject [PATH]...`")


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
    count = len(done["held"]) + done["more"] - len(done["failed"])
    options.show(done, [f"{done_as} {count} {'change' if count == 1 else 'changes'}"])
    for path, why in done["failed"].items():
        say(f"{path} stays held: {why}")
    if done["failed"]:
        raise SystemExit(1)


@options.command()
@confirmation.yes
@confirmation.dry_run
@_paths
def accept(yes: bool, dry_run: bool, paths: tuple[str, ...]) -> None:
    """Write held changes to your folder. `realm undo` takes that back."""
    _settle(options.box().accept, paths, yes, dry_run, "accepted")


@options.command()
@confirmation.yes
@confirmation.dry_run
@_paths
def reject(yes: bool, dry_run: bool, paths: tuple[str, ...]) -> None:
    """Discard held changes for good. Commands then see your version."""
    _settle(options.box().reject, paths, yes, dry_run, "rejected")
