"""`realm read`, `write` and `ls`."""

import sys

import click

from realm.cli import options
from realm.client.stdio import deliver
from realm.wire import MAX_FILE

_PATH = click.Path(readable=False)


def _named(path: str) -> str:
    """A `~` that the shell has left is the sandbox's home."""
    return path if f"{path}/".startswith("~/") else options.from_here([path])[0]


@options.command()
@click.option("--offset", type=click.IntRange(0), default=0, help="Start at this byte.")
@click.option("--length", type=click.IntRange(0, MAX_FILE), help="Read at most so many bytes.")
@click.argument("path", type=_PATH)
def read(offset: int, length: int | None, path: str) -> None:
    """Print a file, as far as policy allows."""
    found = options.box().read(_named(path), offset=offset, length=length)
    if options.wants_json():
        options.show({"text": found.text, "size": found.size, "hash": found.hash}, [])
    else:
        deliver(1, found)


@options.command()
@click.option("--expect", metavar="HASH", help="Write only if the file still has this SHA-256.")
@click.argument("path", type=_PATH)
def write(expect: str | None, path: str) -> None:
    """Replace a file with stdin, in one step that can be undone."""
    data = sys.stdin.buffer.read(MAX_FILE + 1)
    options.show(options.box().write(_named(path), data, expect=expect), [])


@options.command()
@click.option("--offset", type=click.IntRange(0), default=0, help="Start at this entry.")
@click.argument("path", type=_PATH, default=".")
def ls(offset: int, path: str) -> None:
    """List a folder, and mark what is hidden."""
    found = options.box().ls(_named(path), offset=offset)
    marks = {"folder": "/", "symlink": "@"}
    lines = [
        one["name"] + marks.get(one["kind"], "") + "  (hidden)" * one["hidden"]
        for one in found["entries"]
    ]
    if found["more"]:
        lines.append(f"and {found['more']} more: use --offset {offset + len(lines)}")
    options.show(found, lines)
