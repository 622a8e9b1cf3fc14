"""`realm workspaces`, `forget` and `adopt`."""

import os
import re
from collections.abc import Sequence

import click

from realm.cli import changes, confirmation, options
lazy from realm.protocol.results import KeptWorkspace

_PRESENCE = {"present": "", "gone": "(gone)", "unknown": "(cannot be reached)"}


def _table(found: Sequence[KeptWorkspace]) -> list[str]:
    rows = [
        (
            one["id"],
            changes.size(one["bytes"]),
            changes.age(one["last_used"]) if one["last_used"] else "never",
            f"{one['path']} {_PRESENCE[one['presence']]}" if one["path"] else "(not recorded)",
        )
        for one in found
    ]
    return options.table([("ID", "SIZE", "LAST USED", "FOLDER"), *rows]) if rows else []


def _id_or_path(name: str) -> str:
    is_id = re.fullmatch("[0-9a-f]{16}", name) and not os.path.lexists(name)
    # An empty one, as an unset variable gives, must not come to mean this folder.
    return name if is_id or not name else os.path.realpath(name)


@options.command()
def workspaces() -> None:
    """List the workspaces that Realm keeps history, grants and a home for."""
    found = options.box(anywhere=True).workspaces()
    options.show({"workspaces": found}, _table(found) or ["Realm keeps nothing yet"])


@options.command()
@confirmation.yes
@confirmation.dry_run
@click.option("--gone", is_flag=True, help="Every workspace whose folder no longer exists.")
@click.argument("names", nargs=-1, type=click.Path(readable=False), metavar="[ID | FOLDER]...")
def forget(yes: bool, dry_run: bool, gone: bool, names: tuple[str, ...]) -> None:
    """Delete what Realm keeps for a workspace: by default, this one.

    That is its history, grants, home and audit log. The project's own files stay.
    """
    box = options.box(anywhere=gone or bool(names))
    plan = box.forget(*map(_id_or_path, names), gone=gone, dry_run=True)
    found = plan["workspaces"]
    if not found:
        options.show(plan, ["no workspace's folder is gone"])
        return
    if dry_run or not options.wants_json():
        title = "delete the history, grants, home and audit log of:"
        options.show(plan, [title, *(f"  {line}" for line in _table(found))])
    if dry_run:
        return
    if not yes:
        confirmation.ask("nothing was deleted")
    done = box.forget(*(one["id"] for one in found))
    options.show(done, [f"freed {changes.size(sum(one['bytes'] for one in done['workspaces']))}"])


@options.command()
@click.argument("name", required=False, type=click.Path(readable=False), metavar="[ID | FOLDER]")
def adopt(name: str | None) -> None:
    """Take over the history, grants and home of the earlier folder at this path.

    With ID or FOLDER from `realm workspaces`, take over those of another folder that is gone.
    """
    done = options.box().adopt(None if name is None else _id_or_path(name))
    lines = [f"this folder now has the history, grants and home of {done['id']}"]
    if done["replaced"]:
        lines.append(f"to go back: realm adopt {done['replaced']}")
    options.show(done, lines)
