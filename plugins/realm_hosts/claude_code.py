"""Holds Claude Code's own tools to Realm's policy. It only ever refuses or rewrites a call."""

import binascii
import os
import sys
import zlib
lazy import json
lazy from typing import Any

from realm.client.connection import Caller, Connection
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.text import printable
from realm_hosts.claude_settings import ClaudeSettings, own_folder
from realm_hosts.hook import LOCATIONS, program, quoted
lazy from realm.cli import foreground

SHELLS = ("Bash", "Monitor")
READERS = ("Read", "Grep", "Glob")
WRITERS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
#: Tools that send or run a local file, and the fields that name it.
SENDERS = {
    "Artifact": ("file_path", "file_paths"),
    "Projects": ("local_path",),
    "Workflow": ("scriptPath",),
}
REFUSED = ("PowerShell",)
CHECKED = (*SHELLS, *READERS, *WRITERS, *SENDERS, *REFUSED)
SANDBOX_FIX = "run `realm install claude-code --disable-host-sandbox`, and restart Claude Code"
# Linux takes 128 KB in one argument, and Claude Code adds to it.
_MAX_LINE = 120_000
_WILDCARDS = "*?[{"


def _caller(cwd: str) -> Caller:
    """The workspace goes by where Claude Code was started, not by where it has moved to."""
    os.chdir(os.environ.get("CLAUDE_PROJECT_DIR") or cwd)
    return Caller(None)


def _settings(workspace: str) -> ClaudeSettings:
    return ClaudeSettings(workspace, os.path.expanduser("~"), os.environ)


def on_event(data: bytes) -> int:
    event = json.loads(data)
    kind = event["hook_event_name"]
    if kind == "PreToolUse":
        with Connection(_caller(event["cwd"])) as daemon:
            output: dict[str, Any] = {}
            changes = _before(daemon, event, event["tool_name"], event["tool_input"], output)
        if changes:
            output["updatedInput"] = event["tool_input"] | changes
        if output:
            output["hookEventName"] = kind
            print(json.dumps({"hookSpecificOutput": output}), flush=True)
        return 0
    try:
        with Connection(_caller(event["cwd"])) as daemon:
            if kind == "PostToolUse" and event["tool_name"] in WRITERS:
                daemon.call("wrote", tool=event["tool_name"], path=_path(event))
            elif kind == "Stop":
                daemon.call("checkpoint")
    except (RealmError, OSError) as error:
        # There is nothing left to block, and a 2 would keep the turn from ending.
        if getattr(error, "code", None) != errors.POLICY_DENIED:
            print(f"realm: no checkpoint was made: {error}", file=sys.stderr, flush=True)
            return 1
    return 0


def _before(
    daemon: Connection,
    event: dict[str, Any],
    tool: str,
    given: dict[str, Any],
    output: dict[str, Any],
) -> dict[str, str] | None:
    """Gives the changes to the tool's input, and adds to `output` what the model should know."""
    if tool in REFUSED:
        raise RealmError(errors.POLICY_DENIED, f"{tool} would run on the host", "use Bash")
    if tool == "Monitor" and given.get("ws") is not None:
        reason = "Monitor would open this WebSocket from the host, past the allow-list"
        raise RealmError(errors.POLICY_DENIED, reason, "give it a command that opens the socket")
    if tool in SHELLS:
        command = _wrapped(daemon.caller.workspace, event, given["command"])
        daemon.call("may_run")
        return {"command": command}
    if tool in SENDERS:
        _check_sender(daemon, event, tool, given)
    if tool not in READERS + WRITERS or _is_its_own(daemon, event, _path(event), tool in WRITERS):
        return None
    if tool in WRITERS:
        contents = {"data": given["content"].encode()[: 1 << 20]} if tool == "Write" else {}
        daemon.call("may_write", path=_path(event), **contents)
        return None
    answer = daemon.call("may_read", path=_path(event))
    hidden = answer["unreadable"]
    if answer["held"]:
        output["additionalContext"] = f"realm: {answer['held']}"
    if tool != "Grep" or not hidden:
        return None
    # A later pattern wins.
    return {"glob": " ".join([given.get("glob") or "", *map(_excluding, hidden)]).strip()}


def _check_sender(
    daemon: Connection, event: dict[str, Any], tool: str, given: dict[str, Any]
) -> None:
    folder = given.get("out_dir")
    if folder and not _is_its_own(daemon, event, _resolved(event, folder), write=True):
        reason = f"{tool} would write in {folder}, under a name that Realm cannot check"
        raise RealmError(errors.POLICY_DENIED, reason, "leave out `out_dir`")
    for field in SENDERS[tool]:
        named = given.get(field) or []
        for name in [named] if isinstance(named, str) else named:
            if _is_its_own(daemon, event, path := _resolved(event, name), write=False):
                continue
            if daemon.call("may_read", path=path)["unreadable"]:
                reason = f"{name} holds hidden files"
                raise RealmError(errors.CREDENTIAL_PATH_DENIED, reason, "name each file")


def _excluding(tail: str) -> str:
    """Grep splits its patterns at spaces and commas, so any odd character becomes a wildcard."""
    pattern = ""
    for char in tail:
        if char.isascii() and (char.isalnum() or char in "/._-"):
            pattern += char
        elif not pattern.endswith("*"):
            pattern += "*"
    return f"!**/{pattern}" if "/" in pattern else f"!{pattern}"


def _path(event: dict[str, Any]) -> str:
    tool, given = event["tool_name"], event["tool_input"]
    if tool in ("Grep", "Glob"):
        path = given.get("path") or ""
    else:
        path = given["notebook_path" if tool == "NotebookEdit" else "file_path"]
    path = _resolved(event, path)
    if tool == "Glob":
        pattern = given["pattern"]
        fixed = min(
            (pattern.find(char) for char in _WILDCARDS if char in pattern), default=len(pattern)
        )
        path = os.path.join(path, os.path.dirname(pattern[:fixed]))
    return str(os.path.normpath(path))


def _resolved(event: dict[str, Any], path: str) -> str:
    """As Claude Code will read it: without the spaces around it, and with `..` taken out first."""
    return str(os.path.normpath(os.path.join(event["cwd"], os.path.expanduser(path.strip()))))


def _within(path: str, folder: str) -> bool:
    return f"{os.path.realpath(path)}/".startswith(f"{os.path.realpath(folder).rstrip('/')}/")


def _is_its_own(daemon: Connection, event: dict[str, Any], path: str, write: bool) -> bool:
    """Claude Code keeps plans, notes and long outputs outside the project."""
    home = own_folder(os.path.expanduser("~"), os.environ)
    project = os.path.dirname(event.get("transcript_path") or "/nonexistent/x")
    scratch = os.environ.get("CLAUDE_CODE_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    places = [
        f"{home}/plans",
        f"{home}/agent-memory",
        f"{project}/memory",
        f"{scratch}/claude-{os.getuid()}/{os.path.basename(project)}",
    ]
    if not write:
        places += [project, f"{home}/skills", f"{home}/plugins"]
    workspace = daemon.caller.workspace
    if not _within(path, workspace):
        memory = os.path.expanduser(_settings(workspace).memory_folder() or "")
        # A folder as wide as the home would open everything.
        if os.path.isabs(memory) and not any(_within(one, memory) for one in (home, workspace)):
            places.append(memory)
    return any(_within(path, place) for place in places)


def _wrapped(workspace: str, event: dict[str, Any], command: str) -> str:
    """The host's shell runs the first line alone, and `exit` leaves with the command's status.

    The command itself follows because Claude Code checks its permission rules against this text.
    Without it, a rule that denies `rm` would no longer match.
    """
    if "\0" in command:
        raise ValueError("a command cannot hold a NUL character")
    who = f"{event.get('session_id')} {event.get('agent_id')} {event['cwd']}"
    stays = event["tool_input"].get("run_in_background") or event["tool_name"] != "Bash"
    stays = (
        stays or event.get("agent_id") or os.environ.get("CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR")
    )
    name = f"{binascii.crc32(os.fsencode(who)):08x}"
    # The shell that runs the wrapper has not got the variables that the install gave the hook.
    locations = [os.environ.get(variable, "") for variable in LOCATIONS]
    moves = "" if stays else "moves"
    fields = os.fsencode("\0".join([workspace, event["cwd"], name, moves, command, *locations]))
    packed = binascii.b2a_base64(zlib.compress(fields), newline=False).decode()
    if len(os.fsencode(line := f"{wrapper(program())} {packed}; exit;\n{command}")) > _MAX_LINE:
        fix = "put it in a file with Write, and run that"
        raise RealmError(errors.LIMIT_EXCEEDED, "the command is too long", fix)
    return line


def wrapper(realm: str) -> str:
    return f"{quoted(realm)} hook claude-code run"


def run(packed: str) -> int:
    workspace, cwd, name, moves, command, *locations = os.fsdecode(
        zlib.decompress(binascii.a2b_base64(packed))
    ).split("\0")
    for variable, value in zip(LOCATIONS, locations, strict=True):
        if value:
            os.environ[variable] = value
        else:
            os.environ.pop(variable, None)

    def complain(error: RealmError) -> None:
        # Claude Code's own sandbox sets this variable, and refuses Unix sockets.
        if error.code == errors.STATE_UNUSABLE and os.environ.get("SANDBOX_RUNTIME"):
            reason = "Claude Code's own sandbox keeps this command from reaching Realm"
            error = RealmError(errors.DAEMON_UNREACHABLE, reason, f"on the host, {SANDBOX_FIX}")
        print(
            f"realm: {printable(str(error))}\n  fix: {printable(error.fix)}",
            file=sys.stderr,
            flush=True,
        )

    argv, shell = [command or ":"], {"shell": True, "shell_name": name, "moves": bool(moves)}
    return foreground.run(workspace, argv, None, None, complain, cwd=cwd, **shell)


def _why_not_active() -> str | None:
    caller = _caller(".")
    settings = _settings(caller.workspace)
    if reason := next(settings.hooks_off(), None):
        return f"commands run on the host, since {reason}"
    if not settings.has_realms_hook():
        return "commands run on the host, since the hook is not installed"
    if file := settings.own_sandbox():
        return f"{file} switches Claude Code's own sandbox on"
    with Connection(caller) as daemon:
        found = daemon.open(start=False) and daemon.call("events", after=None)["events"][0]
    return "not started" if not found else None if found["state"] == "active" else found["reason"]


def status_line() -> int:
    try:
        reason = _why_not_active()
    except (RealmError, OSError) as error:
        reason = str(error)
    print(f"realm disconnected: {printable(reason)}" if reason else "realm active", flush=True)
    return 0
