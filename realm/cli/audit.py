"""`realm audit` and `why`."""

import json
import shlex
from datetime import datetime
from typing import Any

import click

from realm.cli import changes, options
from realm.protocol.defaults import AUDIT_LIMIT, WHY_LIMIT

_FRAME = {"seq", "at", "event", "id", "op", "prev", "hash"}


def _line(record: dict[str, Any]) -> str:
    fields = {key: value for key, value in record.items() if key not in _FRAME}
    fields |= fields.pop("params", {})
    command = shlex.join(map(str, fields.pop("argv", ())))
    details = [
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in fields.items()
        if value is not None
    ]
    parts = [record["at"], f"{record['event']:<9}", record.get("id"), record.get("op"), command]
    return " ".join(filter(None, [*parts, *details]))


@options.command()
@click.option(
    "-n", "--limit", type=click.IntRange(0), default=AUDIT_LIMIT, help="How many to print."
)
@click.option("-f", "--follow", is_flag=True, help="Keep printing; with --json, an object a line.")
@click.argument("action", type=click.Choice(["verify"]), required=False, metavar="[verify]")
def audit(limit: int, follow: bool, action: str | None) -> None:
    """Print this workspace's audit log, or verify that it is whole."""
    box = options.box()
    if action:
        found = box.audit_verify()
        torn = "; a crash cut the last line short" if found["torn"] else ""
        options.show(found, [f"the audit log is whole: {found['records']} records{torn}"])
    elif follow:
        for record in box.audit(limit=limit, follow=True):
            options.show(record, [_line(record)])
    else:
        records = list(box.audit(limit=limit))
        options.show({"records": records}, map(_line, records) if records else ["no records yet"])


@options.command()
@click.option("-n", "--limit", type=click.IntRange(1), default=WHY_LIMIT, help="How many to list.")
def why(limit: int) -> None:
    """List what Realm refused lately, and how to allow it."""
    denials, lines = options.box().why(limit=limit), []
    for one in denials:
        when = changes.age(datetime.fromisoformat(one["at"]).timestamp())
        times = f", {one['count']} times" if one["count"] > 1 else ""
        lines += [f"{one['reason']} ({one['code']}, {when}{times})", f"  {one['fix']}"]
    options.show({"denials": denials}, lines or ["nothing was refused"])
