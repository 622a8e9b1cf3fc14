"""`realm checkpoint`, `capture-plan`, `seal` and `gc`."""

import click

from realm.cli import changes, confirmation, options
from realm.cli.messages import say
from realm.text import counted

_label = click.option("-m", "--message", "label", help="A label. It is then never evicted.")


@options.command()
@_label
@click.option("--remove", metavar="LABEL", help="Only take this label off its checkpoints.")
def checkpoint(label: str | None, remove: str | None) -> None:
    """Save the workspace as it is now."""
    if remove is None:
        made = options.box().checkpoint(label)
        options.show(made, [f"checkpoint {made['id']}"])
    elif label is None:
        found = options.box().checkpoint(remove, remove=True)
        options.show(found, [f"checkpoint {found['id']} has no label now, and may be evicted"])
    else:
        raise click.UsageError("give either --message or --remove")


@options.command("capture-plan")
@options.paths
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
@click.option("--all", "everywhere", is_flag=True, help="For every workspace.")
@click.option("-y", "--yes", is_flag=True, expose_value=False, help="Accepted; gc never asks.")
@confirmation.dry_run
def gc(everywhere: bool, dry_run: bool) -> None:
    """Free space: evict the checkpoints that the settings do not keep, and idle copies."""
    done = options.box(anywhere=everywhere).gc(all=everywhere, dry_run=dry_run)
    evicted, freed = counted(done["evicted"], "checkpoint"), changes.size(done["freed_bytes"])
    line = (
        f"evicted {evicted} and freed {freed}; history takes {changes.size(done['history_bytes'])}"
    )
    options.show(done, [f"would evict {evicted}" if dry_run else line])
    for folder, why in done.get("failed", {}).items():
        say(f"{folder}: {why}")
    if done.get("failed"):
        raise SystemExit(1)
