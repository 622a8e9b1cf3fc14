"""`realm log`, `diff`, `undo`, `restore`, `checkpoint`, `capture-plan`, `seal` and `gc`."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import click

from realm.cli import changes, confirmation, options
from realm.cli.messages import say
from realm.protocol.defaults import LOG_LIMIT, MAX_LOG_LIMIT

_paths = click.argument("paths", nargs=-1, type=click.Path(readable=False), metavar="[PATH]...")
_label = click.option("-m", "--message", "label", help="A label. It is then kept for good.")


@options.command()
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, MAX_LOG_LIMIT),
    default=LOG_LIMIT,
    help="How many to list.",
)
def log(limit: int) -> None:
    """List the steps that commands made, and your edits between them."""
    found = options.box().log(limit=limit)
    rows = [
        (one["id"], changes.age(one["at"]), changes.summary(one["counts"]), changes.title(one))
        for one in found["checkpoints"]
    ]
    lines = options.table([("ID", "WHEN", "FILES", "WHAT"), *rows]) if rows else ["no history yet"]
    options.show(found, [*lines, *changes.left_out(found["left_out"])])


@options.command()
@click.option("--stat", is_flag=True, help="One line for each file.")
@click.argument("checkpoint", metavar="[ID]", required=False)
@_paths
def diff(stat: bool, checkpoint: str | None, paths: tuple[str, ...]) -> None:
    """Show what a step changed: by default, the one that `undo` would take back."""
    if checkpoint and not checkpoint.isdigit() and os.path.lexists(checkpoint):
        paths = (checkpoint, *paths)
        checkpoint = None
    found = options.box().diff(checkpoint, paths=options.from_here(paths))
    if options.wants_json():
        options.show(found, [])
    else:
        for line, colour in changes.patch(found, stat):
            click.secho(line, fg=colour)


def _preview(title: str, plan: Mapping[str, Any]) -> Iterator[str]:
    yield title
    if plan.get("step", {}).get("mixed"):
        yield "  This step is mixed: another command may have made some of these changes."
    yield from changes.moves(plan)
    if not plan["paths"] and not plan["not_covered"]:
        yield "  nothing differs"
    for path in plan["not_covered"]:
        yield f"  not covered, so left as it is: {path}"


def _travel(
    go: Callable[..., Mapping[str, Any]], title: Callable[[Any], str], yes: bool, dry_run: bool
) -> None:
    plan = go(dry_run=True)
    if dry_run or not options.wants_json():
        options.show(plan, _preview(title(plan), plan))
    if dry_run:
        return
    if not yes and plan["paths"]:
        confirmation.ask("nothing was written")
    done = go(expect=plan["fingerprint"])
    partly = bool(done["failed"] or done["not_covered"])
    back = f"`realm restore {done['saved']}` brings back how things were just before"
    outcome = (
        f"{'done in part' if partly else 'done'}; {back}" if done["id"] else "nothing to write"
    )
    options.show(done, [outcome])
    for path, why in done["failed"].items():
        say(f"could not restore {path}: {why}")
    if done["not_covered"]:
        say(
            "what is not covered was left as it is",
            "move back what was moved; for a saved copy, move it away and `realm restore ID PATH`",
        )
    if partly:
        raise SystemExit(1)


@options.command()
@confirmation.yes
@confirmation.dry_run
@click.option("--step", type=int, metavar="ID", help="This step, and not the last one.")
@_paths
def undo(yes: bool, dry_run: bool, step: int | None, paths: tuple[str, ...]) -> None:
    """Take back the last step, and keep your edits since. Run it again for the step before."""
    go = partial(options.box().undo, paths=options.from_here(paths), step=step)
    _travel(go, lambda plan: f"undo {plan['step']['id']}: {plan['step']['command']}", yes, dry_run)


@options.command()
@confirmation.yes
@confirmation.dry_run
@click.argument("checkpoint", metavar="ID")
@_paths
def restore(yes: bool, dry_run: bool, checkpoint: str, paths: tuple[str, ...]) -> None:
    """Put the workspace, or some paths, back as at a checkpoint (its id or label)."""

    def title(plan: Mapping[str, Any]) -> str:
        return f"restore {plan['checkpoint']['id']}: {changes.title(plan['checkpoint'])}"

    _travel(
        partial(options.box().restore, checkpoint, paths=options.from_here(paths)),
        title,
        yes,
        dry_run,
    )


@options.command()
@_label
def checkpoint(label: str | None) -> None:
    """Save the workspace as it is now."""
    made = options.box().checkpoint(label)
    options.show(made, [f"checkpoint {made['id']}"])


@options.command("capture-plan")
@_paths
def capture_plan(paths: tuple[str, ...]) -> None:
    """List what the next checkpoint would read, and print a token for `seal`."""
    plan = options.box().capture_plan(options.from_here(paths))
    options.show(plan, [plan["token"], *(f"  {path}" for path in plan["paths"])])


@options.command()
@_label
@click.argument("token")
def seal(label: str | None, token: str) -> None:
    """Make the checkpoint that a capture plan lists, and nothing else."""
    made = options.box().seal(token, label)
    options.show(made, [f"checkpoint {made['id']}"])


@options.command()
@click.option("-y", "--yes", is_flag=True, expose_value=False, help="Accepted; gc never asks.")
@confirmation.dry_run
def gc(dry_run: bool) -> None:
    """Evict the checkpoints that the settings no longer keep, and free their space."""
    done = options.box().gc(dry_run=dry_run)
    sizes = (
        f"freed {changes.size(done['freed_bytes'])}; {changes.size(done['history_bytes'])} is left"
    )
    line = (
        f"past their age: {done['evicted']}" if dry_run else f"evicted {done['evicted']}; {sizes}"
    )
    options.show(done, [line])
