"""The user's own tools work inside."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from scaffolding import put, script
from user import SYSTEM_PATH


def on_path(*folders):
    return {"PATH": ":".join([*map(str, folders), SYSTEM_PATH])}


def test_a_later_callers_toolchain_appears_read_only_without_a_restart(user):
    session = user.json("up")["session"]
    tool = script(user.home / ".tool/v1/bin/tool", 'cat "$(dirname "$0")/../lib/data"')
    put(user.home / ".tool/v1/lib/data", "one")
    put(user.home / ".tool/v1/credentials.toml")
    (user.home / ".tool/current").symlink_to("v1")
    env = on_path(user.home / ".tool/current/bin")
    assert user.out("tool", env=env) == "one"
    assert user.out(f"ls {tool.parent.parent}", env=env) == "bin\nlib"
    assert user.sh(f"touch {tool}", env=env).returncode == 1
    assert user.sh("tool").returncode == 127

    script(user.home / ".tool/v2/bin/tool", "echo two")
    (user.home / ".tool/current").unlink()
    (user.home / ".tool/current").symlink_to("v2")
    assert user.out("tool", env=env) == "two"
    assert user.json("status")["session"] == session


def test_this_very_environment_can_be_added_late_and_the_root_stays_read_only(user):
    user.out("true")
    folder = Path(sys.executable).parent
    assert user.out("python -c 'import trio; print(1)'", env=on_path(folder)) == "1"
    assert user.sh("mkdir /planted").returncode == 1


def test_a_toolchain_that_is_installed_or_reinstalled_later_is_seen(user):
    env = on_path(user.home / "kit/bin")
    assert user.sh("tool", env=env).returncode == 127
    for word in ("first", "second"):
        shutil.rmtree(user.home / "kit", ignore_errors=True)
        script(user.home / "kit/bin/tool", f"echo {word}")
        assert user.out("tool", env=env) == word


@pytest.mark.parametrize("where", ["venvs/one", "code/project/.venv"])
def test_an_active_venv_works(user, where):
    venv.create(folder := user.home / where, symlinks=True)
    env = on_path(folder / "bin") | {"VIRTUAL_ENV": str(folder)}
    code = "import sys, ssl, sqlite3; print(sys.prefix)"
    assert user.out(f"python -c '{code}'", env=env) == str(folder)


def test_git_commits_as_the_user_with_no_phantom_changes(user):
    put(user.home / ".gitconfig", "[user]\nname = Test User\nemail = user@example.com\n")
    put(user.home / ".config/git/ignore", "*.swp\n")
    user.out("git init -q && touch a a.swp && git add -A && git commit -qm one")
    assert user.host("git status --short; git log --format='%an %ae' --name-only").stdout == (
        "Test User user@example.com\n\na\n"
    )
    put(user.home / ".gitconfig", "[user]\nname = New Name\n")
    assert user.out("git config user.name") == "New Name"


def test_tar_unpacks_files_that_belonged_to_someone_else(user):
    assert user.out("touch f; tar cf t --owner=4321 f; rm f; tar xf t; ls") == "f\nt"


def test_a_test_suite_with_processes_and_sockets_passes(user):
    put(
        user.project / "test_it.py",
        """
import getpass, multiprocessing, os, socket, tempfile

def test_pool():
    with multiprocessing.Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]

def test_unix_socket():
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(tempfile.mkdtemp() + "/s")
        server.listen()
        assert socket.socket(socket.AF_UNIX).connect_ex(server.getsockname()) == 0

def test_identity():
    assert getpass.getuser() and socket.gethostbyname(socket.gethostname()) == "127.0.0.1"
    assert os.ttyname(os.openpty()[1])
""",
    )
    assert "3 passed" in user.out("pytest -q", env=on_path(Path(sys.executable).parent))


def real_tool(name):
    """The environment in which this machine's own `name` runs."""
    env = {key: os.environ[key] for key in ("PATH", "HOME", "RUSTUP_HOME") if key in os.environ}
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    return env


def test_node_runs_children_and_servers(user):
    code = """
const server = require("http").createServer((_, reply) => reply.end("served")).listen(0, () =>
  require("http").get({port: server.address().port}, reply => reply.on("data", data => {
    console.log(`${data} ${require("child_process").execSync("echo child")}`); process.exit(0) })))
"""
    assert user.realm("run", "--", "node", "-e", code, env=real_tool("node")).stdout.split() == [
        b"served",
        b"child",
    ]


def test_cargo_builds_and_runs(user):
    env = real_tool("cargo")
    assert (
        user.out("cargo init -q --vcs none && cargo run -q --offline", env=env) == "Hello, world!"
    )


def test_pyenv_shims_choose_the_same_python(user):
    env = real_tool("pyenv")
    shim = subprocess.check_output(["pyenv", "root"], env=env, text=True).strip() + "/shims"
    env["PATH"] = f"{shim}:{env['PATH']}"
    assert user.out("python3 -V", env=env) == user.host("python3 -V", env=env).stdout.strip()


@pytest.mark.parametrize(
    ("make", "where"),
    [
        ("git worktree add -q ../linked", "../linked"),
        ("git -c protocol.file.allow=always submodule -q add ./ sub", "sub"),
    ],
)
def test_git_commits_in_a_linked_worktree_and_a_submodule(user, make, where):
    put(user.home / ".gitconfig", "[user]\nname = Test User\nemail = user@example.com\n")
    user.host(f"git init -q; touch top; git add top; git commit -qm one; {make}", check=True)
    user.out("touch f; git add f; git commit -qm inside", cwd=user.project / where)
    assert user.host("git log -1 --format=%s", cwd=user.project / where).stdout == "inside\n"
    assert user.sh(f"test -e {user.project}/top", cwd=user.project / where).returncode == 1


@pytest.mark.parametrize("target", ["other/.git", "other/.git/worktrees/linked", "other"])
def test_a_git_file_cannot_get_another_repository_mounted(user, target):
    commit = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m one"
    user.host(
        f"git init -q ../other; cd ../other; {commit}; git worktree add ../linked", check=True
    )
    put(user.project / ".git", f"gitdir: ../{target}\n")
    assert user.out("ls ..") == "project"
