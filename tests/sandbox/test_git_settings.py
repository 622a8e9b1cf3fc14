import socket
import subprocess

import pytest
from scaffolding import put

from realm.sandbox import git_settings, throwaway
from realm.sandbox.tools import Needs
from realm.workspace.stamps import FileStamps


@pytest.fixture
def inside(workspace, folders, tmp_path):
    """The settings that real git reads from what the sandbox is given, and its ignore file."""

    subprocess.run(["git", "init", "-q", workspace], check=True)

    def inside():
        files = git_settings.read(str(workspace), {}, folders, FileStamps(), Needs())
        (tmp_path / "given").write_bytes(files.config)
        listed = subprocess.check_output(
            ["git", "config", "--file", tmp_path / "given", "--list"], env={"PATH": "/usr/bin:/bin"}
        )
        values = dict(line.split("=", 1) for line in listed.decode().splitlines())
        return values, files.ignored

    return inside


def test_the_name_crosses_and_commands_and_credentials_do_not(home, inside):
    put(
        home / ".gitconfig",
        '\ufeff[user]\r\n\tname = "Zoë \\"Z\\" #1" ; comment\r\n\temail = z@example.com\r\n'
        "[credential]\nhelper = store\n[core]\npager = less\n"
        '[url "https://token@example.com/"]\ninsteadOf = x\n',
    )
    values, _ = inside()
    assert (values["user.name"], values["user.email"]) == ('Zoë "Z" #1', "z@example.com")
    assert not {key for key in values if key.startswith(("credential", "url", "core.pager"))}


@pytest.mark.parametrize(
    ("condition", "email"),
    [
        ("gitdir:~/code/", "work"),
        ("gitdir:project/", "work"),
        ("gitdir:~/**/project/.git", "work"),
        ("gitdir/i:~/CODE/", "work"),
        ("gitdir:~/CODE/", "home"),
        ("gitdir:~/other/", "home"),
    ],
)
def test_a_conditional_include_picks_the_address(home, inside, condition, email):
    put(home / ".gitconfig", f'[user]\nemail = home\n[includeIf "{condition}"]\npath = ~/work\n')
    put(home / "work", "[user]\nemail = work\n")
    assert inside()[0]["user.email"] == email


def test_the_global_ignore_file_crosses(home, inside):
    put(home / ".config/git/ignore", ".idea\n")
    assert inside()[1] == b".idea\n"


def test_settings_kept_in_the_workspace_cannot_pull_in_a_file(home, workspace, inside):
    put(home / ".ssh/key", "private")
    (home / ".gitconfig").symlink_to(put(workspace / "rc", "[core]\nexcludesFile = ~/.ssh/key\n"))
    assert inside()[1] == b""


def test_includes_count_in_their_place(home, inside):
    put(
        home / ".gitconfig",
        '[user]\nname = first\n[includeIf "gitdir:./code/"]\npath = more\n[user]\nemail = last\n',
    )
    put(home / "more", "[user]\nname = more\nemail = more\n")
    values, _ = inside()
    assert (values["user.name"], values["user.email"]) == ("more", "last")


def test_the_program_that_is_asked_can_write_nothing_and_reach_nobody(workspace):
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = f"echo ran; touch a; echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]} || echo cut"
        assert throwaway.run(["bash", "-c", line], str(workspace), {}, None) == b"ran\ncut\n"
    assert not (workspace / "a").exists()
