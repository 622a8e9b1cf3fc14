"""`realm undo` and `restore`."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import click

from realm.cli import changes, confirmation, options
from realm.cli.messages import say
from realm.text import abbreviate


def _has_work(plan: Mapping[str, Any]) -> bool:
    return bool(plan["paths"] or plan["moved_back"] or "unsent" in plan)


def _preview(title: str, plan: Mapping[str, Any]) -> Iterator[str]:
    yield title
    if plan.get("step", {}).get("mixed"):
        yield "  This step is mixed: another command may have made some of these changes."
    if "unsent" in plan:
        yield "  this stops the sandbox and its jobs, and deletes its copy of the project"
    if unsent := plan.get("unsent"):
        yield f"  discard for good, since it could not be saved: {abbreviate(unsent)}"
    yield from changes.moves(plan)
    if not _has_work(plan) and not plan["not_covered"]:
        yield "  nothing differs"
    for path in plan["growing"]:
        yield f"  a job is adding to it, so left as it is: {path}"
    for path in plan["not_covered"]:
        yield f"  not covered, so left as it is: {path}"


@contextmanager
def _seen_through(what: str) -> Iterator[None]:
    """The daemon does not stop halfway, so Ctrl-C must not look as if it did."""

    def leave(*_: object) -> None:
        say(f"the {what} goes on without you, if it had begun to write", "`realm log` will show it")
        raise SystemExit(128 + signal.SIGINT)

    def explain(*_: object) -> None:
        signal.signal(signal.SIGINT, leave)
        say(f"finishing the {what}, since half of it would leave a mix of old and new files")

    before = signal.signal(signal.SIGINT, explain)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _carry_out(
    what: str,
    go: Callable[..., Mapping[str, Any]],
    title: Callable[[Any], str],
    yes: bool,
    dry_run: bool,
) -> None:
    plan = go(dry_run=True)
    if dry_run or not options.wants_json():
        options.show(plan, _preview(f"{what} {title(plan)}", plan))
    if dry_run:
        return
    if not yes and _has_work(plan):
        confirmation.ask("nothing was written")
    with _seen_through(what):
        done = go(expect=plan["fingerprint"])
    partly = bool(done["failed"] or done["not_covered"])
    outcome = "done" if "unsent" in done else "nothing to write"
    if done["id"]:
        back = f"`realm restore {done['saved']}` brings back how things were just before"
        outcome = f"{'done in part' if partly else 'done'}; {back}"
    options.show(done, [outcome])
    for path, why in done["failed"].items():
        say(f"could not restore {path}: {why}")
    if done["not_covered"]:
        say(
            f"the history does not cover {abbreviate(done['not_covered'])}",
            "install its packages again, or if it was moved, move it back yourself",
        )
    if partly and (earlier := done.get("step_before")):
        say(
            f"step {done['step']['id']} is not undone, so the next `realm undo` tries it again",
            f"for the step before it: realm undo --step {earlier}",
        )
    if partly:
        raise SystemExit(1)


@options.command()
@confirmation.yes
@confirmation.dry_run
@click.option("--step", type=click.IntRange(1), metavar="ID", help="This step, not the last one.")
@options.paths
def undo(yes: bool, dry_run: bool, step: int | None, paths: tuple[str, ...]) -> None:
    """Take back the last step, and keep your edits since. Run it again for the step before."""

    def title(plan: Mapping[str, Any]) -> str:
        found = plan.get("step")
        return f"{found['id']}: {found['command']}" if found else "the last command"

    go = partial(options.box().undo, paths=options.from_here(paths), step=step)
    _carry_out("undo", go, title, yes, dry_run)


@options.command()
@confirmation.yes
@confirmation.dry_run
@click.argument("checkpoint", metavar="ID")
@options.paths
def restore(yes: bool, dry_run: bool, checkpoint: str, paths: tuple[str, ...]) -> None:
    """Put the workspace, or some paths, back as at a checkpoint (its id or label)."""

    def title(plan: Mapping[str, Any]) -> str:
        return f"{plan['checkpoint']['id']}: {changes.title(plan['checkpoint'])}"

    go = partial(options.box().restore, checkpoint, paths=options.from_here(paths))
    _carry_out("restore", go, title, yes, dry_run)
