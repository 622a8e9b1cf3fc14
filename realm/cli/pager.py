"""Shows long output through the user's pager on a terminal, in colour."""

import os
import sys
from collections.abc import Iterable

import click

#: Text that is safe to print, and its colour.
Line = tuple[str, str | None]


def show(lines: Iterable[Line]) -> None:
    if not sys.stdout.isatty():
        sys.stdout.buffer.writelines(f"{text}\n".encode() for text, _ in lines)
        sys.stdout.flush()
        return
    # As for git: keep the colours, and leave at once if it fits on the screen.
    os.environ.setdefault("LESS", "FRX")
    styled = (f"{click.style(text, fg=colour) if colour else text}\n" for text, colour in lines)
    click.echo_via_pager(styled, color=not os.environ.get("NO_COLOR"))
