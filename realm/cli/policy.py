"""`realm allow`, `forward`, `init` and `trust`."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import click

from realm.cli import confirmation, options

_MEANINGS = {
    "pass_env": "commands get these variables of yours",
    "env": "commands get this variable",
    "network.forward": "programs on this machine can reach these ports of the sandbox",
    "files.show": "commands can read these, but for their secrets",
    "network": "commands can reach these, and send them the project's files",
    "files.read_only": "commands can read these, and cannot change them",
    "files.writable": "commands can change these, and undo does not cover them",
    "files.expose": "commands can read and change these, secret or not",
    "files.shared": "commands write these directly, with no filter and no undo",
    "drivers": "Realm may run or contact this, outside the sandbox",
    "history": "changes what can be undone",
}


@options.command()
@click.option(
    "--file",
    "files",
    multiple=True,
    metavar="PATH",
    type=click.Path(readable=False),
    help="Show a hidden file, or let commands change a protected one. Outside the project: "
    "show it read-only, without its secrets.",
)
@click.option(
    "--share",
    "shared",
    multiple=True,
    metavar="PATH",
    type=click.Path(readable=False),
    help="Let commands use this part of your folder directly, with no filter and no undo.",
)
@click.option("--env", "variables", multiple=True, metavar="NAME", help="Pass this variable.")
@click.option("--private", is_flag=True, help="The host may have a private address, as on a VPN.")
@click.option("--remove", is_flag=True, help="Take it back.")
@click.argument("hosts", nargs=-1, metavar="[HOST[:PORT]]...")
def allow(
    files: tuple[str, ...],
    shared: tuple[str, ...],
    variables: tuple[str, ...],
    private: bool,
    remove: bool,
    hosts: tuple[str, ...],
) -> None:
    """Let commands in this workspace reach a host or a file, at once and from now on.

    \b
      realm allow api.example.com     ports 80 and 443
      realm allow '*.example.com:22'  any name beneath it
      realm allow localhost:5432      a service on this machine
      realm allow pypi npm            presets; also cargo, go, github, claude, codex, gemini
    """
    if not (files or shared or variables or hosts):
        raise click.UsageError("name a host, a preset, a --file, a --share or an --env")
    box, names = options.box(), []
    result: dict[str, Any] = {}
    if hosts:
        result |= box.allow(*hosts, private=private, remove=remove)
        names += result["entries"]
    if files:
        result |= box.allow_files(options.from_here(files), remove=remove)
        names += result["paths"]
    if variables:
        result |= box.allow_env(*variables, remove=remove)
        names += (f"${name}" for name in variables)
    lines = [f"allowed: {name}" for name in names]
    if shared:
        result |= box.share(options.from_here(shared), remove=remove)
        lines += [f"shared: {name}" for name in result["paths"]]
    options.show(result, ["no longer " * remove + line for line in lines])


def _ports(_: click.Context, __: click.Parameter, given: str) -> tuple[int, int]:
    match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", given)
    if not match or not 0 < int(match[2]) <= 0xFFFF or int(match[1] or 0) > 0xFFFF:
        raise click.BadParameter("write it as 3000 or 8080:3000, with ports from 1 to 65535")
    return int(match[2]), int(match[1] or match[2])


@options.command()
@click.option("--remove", is_flag=True, help="Stop forwarding it.")
@click.argument("ports", metavar="[HOST_PORT:]PORT", callback=_ports)
def forward(remove: bool, ports: tuple[int, int]) -> None:
    """Publish a port of the sandbox on this machine's loopback, whenever the sandbox is up."""
    done = options.box().forward(*ports, remove=remove)
    outcome = "is no longer forwarded" if remove else f"leads to port {done['port']} in the sandbox"
    options.show(done, [f"localhost:{done['host_port']} {outcome}"])


@options.command()
def init() -> None:
    """Write a realm.toml for this project, with each setting commented out."""
    done = options.box().init()
    options.show(done, [f"wrote {done['path']}; after editing it, run `realm trust`"])


def _grants(found: Mapping[str, Any]) -> Iterator[str]:
    if found["deleted"]:
        yield f"{found['path']} is gone, so its settings would no longer apply"
    else:
        yield f"{found['path']} sets:" if found["grants"] else f"{found['path']} sets nothing"
    for one in found["dropped"]:
        yield f"- {one['key']} = {json.dumps(one['value'], ensure_ascii=False)}"
    for one in found["grants"]:
        meaning = _MEANINGS.get(one["key"]) or _MEANINGS.get(one["key"].partition(".")[0])
        value = json.dumps(one["value"], ensure_ascii=False)
        yield f"{'+' if one['new'] else ' '} {one['key']} = {value}" + (
            f"  # {meaning}" if meaning else ""
        )


@options.command()
@confirmation.yes
@click.option("-n", "--dry-run", is_flag=True, help="Only show what it grants.")
def trust(yes: bool, dry_run: bool) -> None:
    """Show what this project's realm.toml grants, and accept it as it is now, or its deletion."""
    box = options.box()
    found = box.trust(dry_run=True)
    if dry_run or not options.wants_json():
        options.show(found, _grants(found))
    if dry_run:
        return
    if not (yes or found["trusted"]):
        confirmation.ask("nothing was trusted")
    options.show(box.trust(expect=found["hash"]), ["accepted" if found["deleted"] else "trusted"])
