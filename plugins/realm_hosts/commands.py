"""`realm install`, `uninstall` and `hook`."""

import sys
from collections.abc import Iterator
from pathlib import Path
lazy import dataclasses
lazy import difflib

import click

from realm.cli import confirmation, options
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.text import printable
lazy from realm_hosts import installs
lazy from realm_hosts.file_edits import FileEdit
lazy from realm_hosts.hook import main, program
lazy from realm_hosts.host import Question, Target
lazy from realm_hosts.hosts import HOSTS
lazy from realm_hosts.receipts import FOLDER

_NAMES = click.Choice(["claude-code", "claude", "codex", "gemini", "opencode", "cursor", "omp"])


def _full_name(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    return "claude-code" if name == "claude" else name


def _here(*, anywhere: bool = False) -> tuple[installs.Installs, Target]:
    caller = options.caller(anywhere=anywhere)
    made = installs.Installs(Path(caller.folders.state, FOLDER), options.context().env["PATH"])
    return made, Target(caller.workspace, caller.folders.home, caller.env, program())


def _lines(edits: list[FileEdit], dry_run: bool) -> Iterator[str]:
    for edit in edits:
        if edit.before == edit.after:
            yield f"unchanged: {edit.path}"
            continue
        verb = "remove" if edit.after is None else "change"
        yield f"would {verb} {edit.path}" if dry_run else f"{verb}d {edit.path}"
        if dry_run:
            texts = ((data or b"").decode(errors="replace") for data in (edit.before, edit.after))
            old, new = map(str.splitlines, texts)
            yield from list(difflib.unified_diff(old, new, lineterm="", n=0))[2:]


def _changed(edits: list[FileEdit]) -> list[str]:
    return [str(edit.path) for edit in edits if edit.before != edit.after]


def _agrees(question: Question, given: bool | None, *, yes: bool, may_ask: bool) -> bool:
    if given is None:
        given = question.is_settled or yes
        if not given and may_ask:
            given = click.confirm(f"{printable(question.text)}\nAgree?", default=True, err=True)
    if question.is_required and not given:
        reason = f"nothing was installed: {question.text}"
        raise RealmError(
            confirmation.CONFIRMATION_NEEDED, reason, f"to agree, add --{question.name}"
        )
    return given


@options.command()
@confirmation.dry_run
@click.option("-y", "--yes", is_flag=True, help="Agree to every question.")
@click.option(
    "--allow-wrapper/--no-allow-wrapper",
    default=None,
    help="For claude-code: allow the wrapper around Bash calls, so that your own rules decide.",
)
@click.option(
    "--disable-host-sandbox",
    is_flag=True,
    default=None,
    help="For claude-code: switch its own sandbox off in this project, if it is on.",
)
@click.option(
    "--approve-tools/--no-approve-tools",
    default=None,
    help="For codex and gemini: let Realm's tools run unasked, as a script needs.",
)
@click.argument("host", type=_NAMES, callback=_full_name)
def install(dry_run: bool, yes: bool, host: str, **answers: bool | None) -> None:
    """Put an agent under Realm, and say what that confines."""
    made, target = _here()
    if not HOSTS[host].is_global:
        # It refuses a folder that cannot be a workspace, where a hook would block every call.
        options.box().status()
    may_ask = sys.stdin.isatty() and not (yes or dry_run or options.wants_json())
    agreed, declined = set(), []
    for question in HOSTS[host].questions(target):
        given = answers[question.name.replace("-", "_")]
        if _agrees(question, given, yes=yes or (dry_run and question.is_required), may_ask=may_ask):
            agreed.add(question.name)
        else:
            declined += [question.text, f"To agree: realm install {host} --{question.name}"]
    plan = made.adding(host, dataclasses.replace(target, agreed=frozenset(agreed)))
    committable = [str(path) for path in plan.committable if str(path) in _changed(plan.edits)]
    for path in committable:
        warning = f"git tracks {path}, and it gets this machine's paths: do not commit that change"
        click.echo(f"realm: {printable(warning)}", err=True)
    if committable and may_ask:
        confirmation.ask("nothing was installed")
    if not dry_run:
        plan.write()
    gaps = [f"{gap.reason}; fix: {gap.fix}" for gap in plan.gaps]
    confined, unconfined = HOSTS[host].confined, HOSTS[host].unconfined
    lines = [*_lines(plan.edits, dry_run), f"confined: {confined}", f"not confined: {unconfined}"]
    lines += [*(f"warning: {gap}" for gap in gaps), *declined]
    lines += [] if dry_run else [f"Restart {host} for this to count."]
    result = {"host": host, "changed": _changed(plan.edits), "tracked": committable}
    options.show(
        result | {"confined": confined, "not_confined": unconfined, "warnings": gaps}, lines
    )


@options.command()
@confirmation.dry_run
@click.option("--all", "everywhere", is_flag=True, help="Take back every install, in all projects.")
@click.argument("host", type=_NAMES, callback=_full_name, required=False)
def uninstall(dry_run: bool, everywhere: bool, host: str | None) -> None:
    """Take back what `realm install` did."""
    if everywhere == bool(host):
        raise click.UsageError("name one host, or give --all")
    made, here = _here(anywhere=everywhere)
    chosen = [made.at(host, here)] if host else made.made(here)
    lost = "{} is for an install that Realm cannot find"
    failures = [
        RealmError(errors.WORKSPACE_MISSING, lost.format(file), installs.UNPLACED_FIX)
        for file in (made.unplaced(chosen) if everywhere else ())
    ]
    edits = []
    gone = [
        f"{one.target.workspace} is gone: if it has moved, run `realm uninstall {one.host}` there"
        for one in chosen
        if not Path(one.target.workspace).exists()
    ]
    for one in chosen:
        # A file that cannot be changed must not keep the other installs in place.
        try:
            plan = made.removing(one)
            if not dry_run:
                plan.write()
            edits += plan.edits
        except RealmError as error:
            failures.append(error)
        except OSError as error:
            failures.append(errors.from_os_error(error, f"uninstall {one}"))
    if edits or not failures:
        lines = [*_lines(edits, dry_run), *gone] or ["nothing is installed"]
        options.show({"host": host, "changed": _changed(edits)}, lines)
    for failure in failures:
        options.show_error(failure)
    if failures:
        raise SystemExit(1)


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="claude-code [status]")
def hook(words: tuple[str, ...]) -> None:
    """What Claude Code calls after `realm install`: an event comes on stdin."""
    raise SystemExit(main(list(words)))
