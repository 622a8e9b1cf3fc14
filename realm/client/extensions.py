"""The subcommands that plugins add."""

import click

from realm.kernel.registry import Group

COMMANDS: Group[click.Command] = Group("realm.commands", "command", click.Command, instances=True)
