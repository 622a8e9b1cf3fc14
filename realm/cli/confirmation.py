"""`--yes` and `--dry-run`, for the commands that ask before they act."""

import sys

import click

from realm.kernel.errors import Code, RealmError

CONFIRMATION_NEEDED = Code("CONFIRMATION_NEEDED")

yes = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
dry_run = click.option("-n", "--dry-run", is_flag=True, help="Only show what would happen.")


def ask(otherwise: str) -> None:
    """Return only if the user agrees. `otherwise` says what did not happen."""
    if not sys.stdin.isatty():
        reason = f"{otherwise}, since there is no terminal to ask on"
        raise RealmError(CONFIRMATION_NEEDED, reason, "add --yes")
    click.confirm("Go ahead?", abort=True, err=True)
