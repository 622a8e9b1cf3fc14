"""`realm up`, `down`, `status`, `retry` and `reap`."""

from collections.abc import Mapping
from typing import Any

import click

from realm.cli import changes, options
from realm.cli.messages import complain
from realm.kernel.errors import RealmError
from realm.text import abbreviate


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"


def _limits(limits: dict[str, float]) -> str:
    forms = {
        "memory_mb": "{:,.0f} MB of memory",
        "processes": "{:,.0f} processes",
        "cpus": "{:g} CPUs",
    }
    in_force = [form.format(limits[name]) for name, form in forms.items() if name in limits]
    return ", ".join(in_force) or "none: Realm cannot use cgroups here"


def _show_status(status: Mapping[str, Any]) -> None:
    state = f"{status['state']}: {status['reason']}"
    parts = [status[kind] for kind in ("driver", "runtime", "bridge") if status[kind] != "none"]
    rows = [
        ("state", f"{state} ({status['code']})" if status["code"] else state),
        ("since", status["session"] and status["since"]),
        ("workspace", status["workspace"]),
        ("driver", " + ".join(parts)),
        ("session", status["session"]),
        ("jobs", status["jobs"]),
        *(("read-only", f"{path} (Realm's own code)") for path in status["read_only"]),
        ("hidden", abbreviate(status["hidden"], 10, of=status["hidden_count"])),
        ("", status["hidden"] and "to show one to commands: realm allow --file PATH"),
        ("protected", abbreviate(status["protected"], 10)),
        ("allowed", ", ".join(status["allowed"]) or "no hosts"),
        *(
            ("forwarded", "localhost:{host_port} to port {port}".format(**one))
            for one in status["forwards"]
        ),
        ("limits", status["limits"] is not None and _limits(status["limits"])),
        ("settings", status["untrusted"]),
        ("history", "off" if (kept := status["history_bytes"]) is None else changes.size(kept)),
        (
            "held",
            status["held"] and f"{_count(status['held'], 'change', 'changes')}: see `realm review`",
        ),
        *(("pending", f"{path} ({why})") for path, why in list(status["pending"].items())[:10]),
        (
            "mounted",
            status["dependencies"] and f"{abbreviate(status['dependencies'], 10)} (no undo)",
        ),
        ("shared", status["shared"] and f"{abbreviate(status['shared'], 10)} (no filter, no undo)"),
        ("slow", status["unwatched"]),
        (
            "earlier",
            status["previous"] and "another folder was here; to take over its history: realm adopt",
        ),
        ("daemon", f"process {status['daemon_pid']}" if status["daemon_pid"] else "not running"),
    ]
    options.show(status, options.table([row for row in rows if row[1]]))


@options.command()
def up() -> None:
    """Start the sandbox now, not at the first command."""
    _show_status(options.box().up())


@options.command()
def status() -> None:
    """Show the state of this workspace's session."""
    _show_status(options.box().status())


@options.command()
def retry() -> None:
    """Start again after an error that Realm does not retry by itself."""
    _show_status(options.box().retry())


@options.command()
@click.option("--all", "everything", is_flag=True, help="Stop every session, and the daemon.")
def down(everything: bool) -> None:
    """Stop the sandbox and all in it. Its home folder is kept."""
    box = options.box(anywhere=everything)
    done = box.down(all=everything)
    stopped = [_count(done["sessions_stopped"], "session", "sessions")] * bool(
        done["sessions_stopped"]
    ) + ["the daemon"] * done["daemon_stopped"]
    options.show(done, [f"stopped {' and '.join(stopped)}" if stopped else "nothing was running"])


@options.command()
def reap() -> None:
    """Remove the sandboxes and records that a crash left behind."""
    done = options.box(anywhere=True).reap()
    sandboxes = _count(done["sandboxes_removed"], "sandbox", "sandboxes")
    records = _count(done["records_deleted"], "record", "records")
    options.show(done, [f"removed {sandboxes} and {records}"])
    for failure in done["failures"]:
        complain(RealmError.from_dict(failure))
    if done["failures"]:
        raise SystemExit(1)
