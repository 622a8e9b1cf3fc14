"""`realm doctor`, `config`, `drivers` and `completion`."""

import json

import click
lazy import trio
lazy from click.shell_completion import shell_complete

from realm.cli import options
lazy from realm.client import inventory
lazy from realm.client.doctor import examine


@options.command()
@click.option("--fix", is_flag=True, help="Also repair what can be repaired without privileges.")
def doctor(fix: bool) -> None:
    """Check that Realm can work here, and say how to fix what cannot."""
    report = trio.run(examine, options.caller(anywhere=True), fix)
    rows = []
    for check in report["checks"]:
        first, *rest = check["detail"].split("\n")
        rows.append((check["status"], check["id"], first))
        fixes = [f"fix: {line}" for line in (check["fix"] or "").splitlines()]
        rows += [("", "", line) for line in (*rest, *fixes)]
    options.show(report, options.table(rows))
    if not report["ok"]:
        raise SystemExit(1)


@options.command()
def config() -> None:
    """Show each setting, and where its value comes from."""
    found = inventory.config(options.caller(anywhere=True))
    rows = [
        (
            f"{one['key']} = {json.dumps(one['value'], ensure_ascii=False)}"
            if one["value"] is not None
            else f"# {one['key']} is not set",
            f"# {one['origin']}",
        )
        for one in found["settings"]
    ]
    rows += [
        (
            f"{one['key']} += {json.dumps(one['value'], ensure_ascii=False)}",
            f"# {one['origin']}, for paths from {one['project']}",
        )
        for one in found["enclosing"]
    ]
    user, project, workspace = found["files"]
    places = [
        ("# your settings:", user),
        ("# the project's:", project),
        ("# yours for this workspace:", workspace),
        ("# state folder:", found["state"]),
    ]
    notice = [f"# {found['untrusted']}"] if found["untrusted"] else []
    options.show(found, [*options.table(rows), "", *options.table(places), *notice])


@options.command()
def drivers() -> None:
    """List the sandbox drivers, runtimes and bridges that are installed."""
    found = inventory.drivers(options.caller(anywhere=True))
    rows = [
        (
            one["name"] + " *" * one["selected"],
            one["kind"],
            one["package"],
            "does not load: see `realm doctor`" if one["error"] else ", ".join(one["capabilities"]),
        )
        for one in found["drivers"]
    ]
    lines = options.table([("NAME", "KIND", "PACKAGE", "CAPABILITIES"), *rows])
    options.show(found, [*lines, "* is in use here"])


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes `realm` in a shell.

    \b
      bash, in ~/.bashrc:   eval "$(realm completion bash)"
      zsh, in ~/.zshrc:     eval "$(realm completion zsh)"
      fish:                 realm completion fish > ~/.config/fish/completions/realm.fish
    """
    root = click.get_current_context().find_root().command
    shell_complete(root, {}, "realm", "_REALM_COMPLETE", f"{shell}_source")
