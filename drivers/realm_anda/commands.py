"""`realm anda`. It imports only the CLI, so listing it in `realm --help` costs little."""

import json

import click

from realm.cli import options


@options.command()
def tools() -> None:
    """List the engine's tools and agents, and which of them the settings allow."""
    found = options.box().call("anda.tools")
    rows = [
        (one["name"], kind[:-1], "yes" if one["allowed"] else "no", one["description"][:70])
        for kind in ("tools", "agents")
        for one in found[kind]
    ]
    options.show(found, options.table([("NAME", "KIND", "ALLOWED", "DESCRIPTION"), *rows]))


@options.command()
@click.argument("tool")
@click.argument("arguments", metavar="JSON", default="{}")
def call(tool: str, arguments: str) -> None:
    """Call a tool, and print its output as JSON."""
    try:
        parsed = json.loads(arguments)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="JSON") from None
    result = options.box().call("anda.call", tool=tool, args=parsed)
    options.show(result, json.dumps(result["output"], indent=2, ensure_ascii=False).split("\n"))


@options.command()
@click.argument("agent")
@click.argument("prompt")
def ask(agent: str, prompt: str) -> None:
    """Put a prompt to an agent, and print its answer."""
    result = options.box().call("anda.ask", agent=agent, prompt=prompt)
    options.show(result, result["content"].expandtabs().splitlines())


@click.group(commands=[tools, call, ask])
def anda() -> None:
    """Use the tools and agents of an Anda engine."""
