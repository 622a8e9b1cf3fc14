"""`realm agentos install`. It imports only the CLI, so `realm --help` stays quick."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from realm.cli import options
from realm.kernel.errors import Code, RealmError
from realm_agentos import package

AGENTOS_INSTALL_FAILED = Code("AGENTOS_INSTALL_FAILED", retryable=True)


def _download(npm: str, folder: Path) -> None:
    wanted = f"{package.NAME}@{package.VERSION}"
    click.echo(f"Installing {wanted} (1.2 GB) with npm.", err=True)
    # Beside its place, and moved there whole: a broken download never looks installed.
    with tempfile.TemporaryDirectory(prefix=".tmp", dir=folder.parent) as scratch:
        (made := Path(scratch, "package")).mkdir()
        (made / "package.json").write_text('{"private": true}\n')
        flags = ["--ignore-scripts", "--save-exact", "--no-audit", "--no-fund", "--loglevel=http"]
        status = subprocess.call([npm, "install", *flags, wanted], cwd=made, stdout=sys.stderr)
        if status or not package.is_installed(made):
            reason = f"npm failed with status {status}"
            raise RealmError(
                AGENTOS_INSTALL_FAILED, reason, "see its messages above, and try again"
            )
        made.replace(folder)


@options.command()
@click.option(
    "--to",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="A new folder to install into, which package under [drivers.agentos] then names.",
)
def install(to: Path | None) -> None:
    """Download the agentOS package. None of its install scripts are run."""
    context = options.context()
    folder = to or package.default_folder(context.folder)
    if not package.is_installed(folder):
        if folder.exists() and any(folder.iterdir()):
            raise RealmError(AGENTOS_INSTALL_FAILED, f"{folder} is not empty", "name a new folder")
        if not (npm := shutil.which("npm", path=context.env["PATH"])):
            raise RealmError(
                AGENTOS_INSTALL_FAILED, "npm is not on PATH", "install Node 26 or later"
            )
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        _download(npm, folder)
    options.show({"folder": str(folder)}, [f"agentOS {package.VERSION} is in {folder}"])


@click.group(commands=[install])
def agentos() -> None:
    """Set up the agentOS runtime."""
