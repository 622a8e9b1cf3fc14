"""`realm install`, `uninstall` and `hook`."""

import sys
from collections.abc import Iterator
from pathlib import Path
lazy import difflib

import click

from realm.cli import options
from realm.kernel.errors import POLICY_DENIED, RealmError
lazy from realm_hosts import installer
lazy from realm_hosts.claude_code import wrapper
lazy from realm_hosts.hook import main
lazy from realm_hosts.hosts import HOSTS, Setting
lazy from realm_hosts.installer import FileEdit
lazy from realm_hosts.receipts import FOLDER

_host = click.argument(
    "host", type=click.Choice(["claude-code", "codex", "gemini", "opencode", "cursor", "omp"])
)
_dry_run = click.option("-n", "--dry-run", is_flag=True, help="Only show what would change.")
_WHY_WRAPPER = (
    "Claude Code will ask before each Bash call, since each now starts with Realm's wrapper. With "
    "the wrapper allowed, your own rules decide for the command itself, as they do now."
)


def _lines(change: FileEdit, dry_run: bool) -> Iterator[str]:
    if change.before == change.after:
        yield f"unchanged: {change.path}"
        return
    verb = "remove" if change.after is None else "change"
    yield f"would {verb} {change.path}" if dry_run else f"{verb}d {change.path}"
    if dry_run:
        old, new = ((data or b"").decode().splitlines() for data in (change.before, change.after))
        yield from list(difflib.unified_diff(old, new, lineterm="", n=0))[2:]


def _carry_out(host: str, *, remove: bool, dry_run: bool, allow_wrapper: bool = False) -> None:
    caller = options.caller()
    setting = Setting(caller.workspace, caller.folders.home, caller.env, allow_wrapper)
    if not remove:
        HOSTS[host].check(setting)
    receipts = Path(caller.folders.state, FOLDER)
    changes = [
        installer.plan(path, edits, receipts, remove=remove)
        for path, edits in HOSTS[host].files(setting).items()
    ]
    in_project = [one for one in changes if one.path.is_relative_to(caller.workspace)]
    if in_project and not remove:
        is_busy = options.box().status()["jobs"]
        if is_busy and not dry_run and any(one.before is None for one in in_project):
            reason = "a job is running, so Realm would take the new settings for that job's work"
            raise RealmError(POLICY_DENIED, reason, "run `realm down` first")
    for change in [] if dry_run else changes:
        change.write()
    lines = [line for change in changes for line in _lines(change, dry_run)]
    result = {"host": host, "changed": [str(c.path) for c in changes if c.before != c.after]}
    if not remove:
        said = {"confined": HOSTS[host].confined, "not confined": HOSTS[host].unconfined}
        lines += [f"{name}: {text}" for name, text in said.items()]
        result |= {name.replace(" ", "_"): text for name, text in said.items()}
        if host == "claude-code" and not allow_wrapper:
            lines += [_WHY_WRAPPER, "To allow it: realm install claude-code --allow-wrapper"]
        if not dry_run:
            lines.append(f"Restart {host} for this to count.")
    options.show(result, lines)


@options.command()
@_dry_run
@click.option(
    "--allow-wrapper/--no-allow-wrapper",
    default=None,
    help="For claude-code: allow the wrapper around Bash calls, so that your own rules decide.",
)
@_host
def install(dry_run: bool, allow_wrapper: bool | None, host: str) -> None:
    """Put an agent under Realm, and say what that confines."""
    if host == "claude-code" and allow_wrapper is None:
        file = Path(options.caller().workspace, ".claude/settings.local.json")
        allow_wrapper = file.is_file() and f"Bash({wrapper()}".encode() in file.read_bytes()
        if not allow_wrapper and sys.stdin.isatty() and not (dry_run or options.wants_json()):
            allow_wrapper = click.confirm(f"{_WHY_WRAPPER}\nAllow it?", default=True, err=True)
    _carry_out(host, remove=False, dry_run=dry_run, allow_wrapper=bool(allow_wrapper))


@options.command()
@_dry_run
@_host
def uninstall(dry_run: bool, host: str) -> None:
    """Take back what `realm install` did."""
    _carry_out(host, remove=True, dry_run=dry_run, allow_wrapper=True)


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="claude-code [status]")
def hook(words: tuple[str, ...]) -> None:
    """What Claude Code calls after `realm install`: an event comes on stdin."""
    raise SystemExit(main(list(words)))
