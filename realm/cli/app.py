"""The click group that holds Realm's subcommands and those of its plugins."""

import sys

import click

from realm import __version__
from realm.cli import (
    audit,
    diff,
    files,
    held,
    history,
    inspection,
    jobs,
    options,
    policy,
    restoring,
    run,
    session,
    summaries,
    workspaces,
)
from realm.cli.messages import complain
from realm.kernel.errors import RealmError
lazy from realm.client.extensions import COMMANDS

_SECTIONS = {
    "Run": [run.run, run.shell],
    "History": [
        *(restoring.undo, diff.log, diff.diff, restoring.restore, history.checkpoint),
        *(history.capture_plan, history.seal, history.gc),
    ],
    "Review": [held.review, held.accept, held.reject],
    "Files": [files.read, files.write, files.ls],
    "Policy": [policy.allow, policy.forward, audit.why, audit.audit, policy.init, policy.trust],
    "Jobs": [jobs.ps, jobs.logs, jobs.kill],
    "Session": [session.up, session.down, session.status, session.retry, session.reap],
    "Workspaces": [workspaces.workspaces, workspaces.forget, workspaces.adopt],
    "Set-up": [inspection.doctor, inspection.config, inspection.drivers, inspection.completion],
}


class _App(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*self.commands, *COMMANDS.names()]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or cmd_name not in self.list_commands(ctx):
            return self.commands.get(cmd_name)
        try:
            return COMMANDS.load(cmd_name)
        except RealmError as error:
            return _broken(cmd_name, error)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {title: _summaries(commands) for title, commands in _SECTIONS.items()}
        sections["From plugins"] = summaries.recall() or self._plugins_summaries(ctx)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(list(rows.items()))

    def _plugins_summaries(self, ctx: click.Context) -> dict[str, str]:
        added = [point for point in COMMANDS.points() if point.name not in self.commands]
        found = {point.name: self.get_command(ctx, point.name) for point in added}
        rows = {name: one.get_short_help_str(100) for name, one in found.items() if one}
        files = [getattr(sys.modules.get(point.module), "__file__", "") for point in added]
        # One that does not load is tried again each time.
        if all(files):
            summaries.keep(rows, files)
        return rows


def _summaries(commands: list[click.Command]) -> dict[str, str]:
    return {str(one.name): one.get_short_help_str(100) for one in commands}


def _broken(name: str, error: RealmError) -> click.Command:
    @click.command(
        name, context_settings={"ignore_unknown_options": True, "allow_extra_args": True}
    )
    def stand_in() -> None:
        """Does not load: see `realm doctor`."""
        complain(error)
        raise SystemExit(1)

    return stand_in


@click.group(
    cls=_App,
    commands=[command for section in _SECTIONS.values() for command in section],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@options.shared
@click.version_option(__version__, message="realm %(version)s")
def app() -> None:
    """Run commands in a locked-down sandbox around one project.

    \b
      realm run -- pytest -x    run a command; the sandbox starts by itself
      realm undo                take back what it changed
      realm shell               open a shell in it
      realm doctor              find out why something does not work
    """
