"""`realm run` and `realm shell`."""

import os
from typing import NoReturn

import click

from realm.cli import foreground, options
from realm.cli.messages import say
from realm.streams import write_all

# Without a .zshrc, zsh opens with a questionnaire.
_FIND_SHELL = (
    "case $SHELL in *zsh) touch ~/.zshrc; esac; "
    'for s in "$SHELL" bash sh; do command -v "$s" >/dev/null && exec "$s"; done'
)


def _variables(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for name, equals, value in (entry.partition("=") for entry in given):
        if not equals and name not in os.environ:
            raise click.BadParameter(f"{name!r} is not set here; give it as NAME=VALUE")
        found[name] = value if equals else os.environ[name]
    return found


def _attach(argv: list[str], env: dict[str, str], timeout: float | None) -> NoReturn:
    raise SystemExit(foreground.run(options.workspace(), argv, env, timeout, options.show_error))


_env = click.option(
    "-e",
    "--env",
    multiple=True,
    metavar="NAME[=VALUE]",
    callback=_variables,
    help="Set a variable, or pass in one of yours. Nearly all others stay outside.",
)


@options.command(failure=foreground.REFUSED, context_settings={"allow_interspersed_args": False})
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="End the command and all that it started after this long.",
)
@click.option("-d", "--detach", is_flag=True, help="Run it as a job, and print the job's number.")
@_env
@click.argument(
    "argv", nargs=-1, required=True, type=click.Path(readable=False), metavar="-- COMMAND [ARG]..."
)
def run(timeout: float | None, detach: bool, env: dict[str, str], argv: tuple[str, ...]) -> None:
    """Run a command in the sandbox.

    Exits as the command did: 128+N after signal N, 126 or 127 if it cannot be run or found, 124 on
    a timeout, and 125 if Realm refused or failed.
    """
    if not detach:
        _attach(list(argv), env, timeout)
    box = options.box()
    job = box.detach(argv, cwd=options.caller().folder(), env=env, timeout=timeout)
    if job["exit_code"] in (125, 126, 127) or job["state"] == "lost":
        write_all(2, b"".join(box.logs(job["id"])))
        raise SystemExit(job["exit_code"] or foreground.REFUSED)
    options.show(job, [str(job["id"])])
    if os.isatty(2) and not options.wants_json():
        say(f"see its output with `realm logs {job['id']}`; end it with `realm kill {job['id']}`")


@options.command(failure=foreground.REFUSED)
@_env
def shell(env: dict[str, str]) -> None:
    """Open your shell in the sandbox."""
    _attach(["/bin/sh", "-c", _FIND_SHELL], env, None)
