"""`realm allow`, `init` and `trust`."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from realm.cli import options

_MEANINGS = {
    "pass_env": "commands get these variables of yours",
    "files.read_only": "commands can read these",
    "files.writable": "commands can change these, and undo does not cover them",
    "files.expose": "commands can read and change these, secret or not",
    "accept_missing": "the sandbox may go without these protections",
    "drivers": "Realm may run or contact this, outside the sandbox",
    "history": "changes what can be undone",
}


@options.command()
@click.option(
    "--file",
    "files",
    multiple=True,
    required=True,
    metavar="PATH",
    type=click.Path(readable=False),
    help="Show a hidden file to commands, or let them change a protected one.",
)
@click.option("--remove", is_flag=True, help="Take it back.")
def allow(files: tuple[str, ...], remove: bool) -> None:
    """Let commands in this workspace use something, at once and from now on."""
    done = options.box().allow_files(options.from_here(files), remove=remove)
    verb = "no longer exposed" if remove else "exposed"
    options.show(done, [f"{verb}: {path}" for path in done["paths"]])


@options.command()
def init() -> None:
    """Write a realm.toml for this project, with each setting commented out."""
    done = options.box().init()
    options.show(done, [f"wrote {done['path']}; after editing it, run `realm trust`"])


def _grants(found: dict[str, Any]) -> Iterator[str]:
    yield f"{found['path']} sets:" if found["grants"] else f"{found['path']} sets nothing"
    for one in found["grants"]:
        meaning = _MEANINGS.get(one["key"]) or _MEANINGS.get(one["key"].partition(".")[0])
        value = json.dumps(one["value"], ensure_ascii=False)
        yield f"{'+' if one['new'] else ' '} {one['key']} = {value}" + (
            f"  # {meaning}" if meaning else ""
        )


@options.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("-n", "--dry-run", is_flag=True, help="Only show what it grants.")
def trust(yes: bool, dry_run: bool) -> None:
    """Show what this project's realm.toml grants, and accept it as it is now."""
    box = options.box()
    found = box.trust(dry_run=True)
    if dry_run or not options.wants_json():
        options.show(found, _grants(found))
    if dry_run:
        return
    if sys.stdin.isatty() and not (yes or found["trusted"]):
        click.confirm("Trust it?", abort=True, err=True)
    options.show(box.trust(expect=found["hash"]), ["trusted"])
