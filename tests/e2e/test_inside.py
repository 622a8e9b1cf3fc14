"""Realm itself, started inside one of its sandboxes."""

import json
import os
import shlex
import sys

import click
import pytest
from user import PROGRAM

import realm
from realm.cli.app import app


@pytest.fixture
def inside(user):
    """A user whose sandbox shows the Realm that is being tested."""
    folders = [sys.prefix, os.path.dirname(*realm.__path__)]
    # This shows its Python too, by whatever symlinks the environment reaches that.
    user.env["PATH"] += f":{os.path.dirname(PROGRAM)}"
    user.configure(f"[files]\nread_only = {folders!r}")
    return user


@pytest.mark.parametrize("variables", ["", "env -i", "env -i REALM_HOME=/tmp/other"])
def test_commands_are_sent_to_the_host(inside, variables):
    for command, status in [("checkpoint", 1), ("run -- touch ran", 125)]:
        done = inside.sh(f"{variables} {PROGRAM} {command}; echo $?")
        assert (int(done.stdout), b"fix: Run this on the host" in done.stderr) == (status, True)
    assert inside.out("find ~ /tmp/other -name 'daemon.*' 2>/dev/null; echo none") == "none"
    assert os.listdir(inside.project) == []


def leaves(group, words=()):
    """Each command, plugins' too, as its words and the arguments that it cannot do without."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        is_group = isinstance(command, click.Group)
        if is_group:
            yield from leaves(command, (*words, name))
        if not is_group or command.invoke_without_command:
            needed = [one for one in command.params if one.required]
            yield [*words, name, *(getattr(one.type, "choices", "1")[0] for one in needed)]


@pytest.mark.slow
def test_no_command_but_completion_answers(inside):
    special = {"allow": ["allow", "files.test"], "hook": ["hook", "claude-code"]}
    special["uninstall"] = ["uninstall", "--all"]
    commands = {" ".join(special.get(words[0], words)) for words in leaves(app)}
    assert {"log", "mcp", "anda tools", "install claude-code"} < commands
    event = shlex.quote(json.dumps({"hook_event_name": "PreToolUse", "cwd": "."}))
    answered = []
    for command in commands:
        done = inside.sh(f"echo {event} | env -i {PROGRAM} {command}; echo $?")
        if done.stdout.split()[-1] == b"0" or b"Run this on the host" not in done.stderr:
            answered.append(command)
    assert answered == ["completion bash"]
    assert os.listdir(inside.project) == []


def test_the_sdk_does_not_connect(inside):
    for connect in ("connect", "connect_async"):
        code = f"import realm; realm.{connect}(env={{}})"
        done = inside.realm("run", "--", "env", "-i", sys.executable, "-c", code)
        assert done.stderr.endswith(b"(INSIDE_SANDBOX)\n")


def test_help_and_the_version_work(inside):
    assert inside.out(f"{PROGRAM} --version").startswith("realm ")
    assert "checkpoint" in inside.out(f"{PROGRAM} --help")
    assert "--dry-run" in inside.out(f"{PROGRAM} undo --help")
