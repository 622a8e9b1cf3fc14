"""What all subcommands share: `-C`, `--json`, and the way that errors are shown.

Public, for the `realm.commands` that plugins add.
"""

import functools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import click

from realm.cli.messages import complain, listening
from realm.client.box import Box
from realm.client.connection import Caller
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.text import printable
lazy from realm.ports import Context
lazy from realm.settings import selection


def _remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value is not None and value is not False:
        context.meta[f"realm.{parameter.name}"] = value


def shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """Both options count before the subcommand and after it."""
    function = click.option(
        "--json",
        is_flag=True,
        expose_value=False,
        callback=_remember,
        help="Print Realm's own result, or error, as one JSON object.",
    )(function)
    return click.option(
        "-C",
        "workspace",
        metavar="DIR",
        type=click.Path(file_okay=True, readable=False),
        expose_value=False,
        callback=_remember,
        help="The workspace. By default the enclosing git work tree, or else this folder.",
    )(function)


paths = click.argument("paths", nargs=-1, type=click.Path(readable=False), metavar="[PATH]...")


def workspace() -> str | None:
    return click.get_current_context().meta.get("realm.workspace")


def wants_json() -> bool:
    return "realm.json" in click.get_current_context().meta


def caller(*, anywhere: bool = False) -> Caller:
    """`anywhere` is for commands that also work from a folder which has been deleted."""
    try:
        return listening(Caller(workspace()))
    except RealmError as error:
        if anywhere and error.code == errors.WORKSPACE_MISSING:
            return Caller("/")
        raise


def from_here(paths: Iterable[str]) -> list[str]:
    """Paths as the user typed them, from the current folder if that is in the workspace."""
    return [os.path.join(caller().folder(), path) if path else "" for path in paths]


def context() -> Context:
    """What a plugin would be given. This loads much that the CLI otherwise does without."""
    found = caller(anywhere=True)
    return selection.context(found.folders, found.env)


def box(*, anywhere: bool = False) -> Box:
    return click.get_current_context().with_resource(Box(caller(anywhere=anywhere)))


def command(
    name: str | None = None, *, failure: int = 1, **settings: Any
) -> Callable[[Callable[..., None]], click.Command]:
    """Like `click.command`, with the shared options. A `RealmError` exits with `failure`."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def guarded(**arguments: Any) -> None:
            try:
                function(**arguments)
            except BrokenPipeError:
                raise
            except (RealmError, OSError) as error:
                if isinstance(error, OSError):
                    error = errors.from_os_error(error, f"finish `realm {function.__name__}`")
                show_error(error)
                raise SystemExit(failure) from None

        made: click.Command = click.command(name, **settings)(shared(guarded))
        return made

    return decorate


def show_error(error: RealmError) -> None:
    if wants_json():
        click.echo(json.dumps({"error": error.as_dict()}), err=True)
    else:
        complain(error)


def show(result: Mapping[str, Any], lines: Iterable[str]) -> None:
    """Print `result` under `--json`, and otherwise `lines`, as plain text whatever they hold."""
    if wants_json():
        click.echo(json.dumps(result))
    else:
        for line in lines:
            click.echo(printable(line).encode())


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
