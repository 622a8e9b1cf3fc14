"""What a command can and cannot reach. Every target is a file or server that the test made."""

import errno
import os
import shutil
import socket
import sys
from importlib.util import find_spec

import pytest
from scaffolding import layered_python, put
from user import User, launcher, refused


def python(box, code):
    done = box.run([os.path.realpath(sys.executable), "-c", code])
    return (done.stdout + done.stderr).decode().strip()


def test_every_namespace_is_new_and_no_privilege_is_left(user):
    for name in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup"):
        assert user.out(f"readlink /proc/self/ns/{name}") != os.readlink(f"/proc/self/ns/{name}")
    status = dict(line.split(":\t") for line in user.out("cat /proc/self/status").splitlines())
    assert {int(status[f"Cap{kind}"], 16) for kind in ("Eff", "Prm", "Bnd", "Amb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


def test_the_filter_refuses_what_would_otherwise_work(box):
    probe = """
import ctypes, fcntl, os, socket, termios
libc = ctypes.CDLL(None, use_errno=True)
print(libc.unshare(0x10000000), ctypes.get_errno())
print(libc.syscall(425, 0, 0), ctypes.get_errno())
print(libc.socket(socket.AF_VSOCK, socket.SOCK_STREAM, 0), ctypes.get_errno())
print(libc.ioctl(0, ctypes.c_ulong(termios.TIOCSTI | 1 << 32), b"x"), ctypes.get_errno())
"""
    expected = [errno.EPERM, errno.ENOSYS, errno.EAFNOSUPPORT, errno.EPERM]
    assert python(box, probe).splitlines() == [f"-1 {number}" for number in expected]


@pytest.mark.own_daemon
def test_home_other_projects_and_realms_own_files_are_not_there(user):
    user.configure("")
    hidden = [
        put(user.home / ".ssh/id_ed25519"),
        put(user.home / "code/other/main.py"),
        put(user.folder / "in-the-hosts-tmp"),
        user.state,
        user.config_file,
        "/etc/shadow",
        "/etc/ssh",
        "/etc/ssl/private",
        "/var/lib",
        "/run/user",
    ]
    paths = " ".join(map(str, [*hidden, user.project]))
    assert user.out(f"for p in {paths}; do test -e $p && echo $p; done") == str(user.project)


def test_only_the_workspace_home_and_temporary_folders_are_writable(user):
    folders = "/ /dev /usr /etc /etc/alternatives /run/realm /run/realm/etc /run/realm/lib/realm"
    probe = "for d in {}; do touch $d/.probe 2>/dev/null && echo $d; done; true"
    assert user.out(probe.format(folders)) == ""
    assert len(user.out(probe.format(". ~ /tmp /var/tmp /dev/shm")).split()) == 5
    assert (user.project / ".probe").stat().st_uid == os.geteuid()


def test_modes_shared_with_the_host_cannot_be_changed(user):
    # The mode that each already has, so that a failure of this test harms nothing.
    for path in ("/dev/null", "/dev/urandom", "/proc/cpuinfo"):
        assert user.denied(f"chmod $(stat -c %a {path}) {path}")


def test_no_variable_of_the_host_is_readable_anywhere(user):
    secret = {"API_TOKEN": "hunter2", "SSH_AUTH_SOCK": "/hunter2", "LC_SECRET": "hunter2"}
    seen = user.out("env; cat /proc/*/environ /proc/*/cmdline 2>/dev/null; true", env=secret)
    assert "LANG=C.UTF-8" in seen
    assert "hunter2" not in seen


def test_a_variable_crosses_when_named_and_for_that_command_only(user):
    done = user.realm("run", "-e", "A", "-e", "B=x=y", "printenv", "A", "B", env={"A": "1"})
    assert done.stdout == b"1\nx=y\n"
    assert user.sh("printenv A", env={"A": "1"}).returncode == 1


def test_the_hosts_servers_are_out_of_reach_and_the_sandboxs_own_work(user, box):
    name = f"\0realm-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(name)
        abstract.listen()
        probe = f"""
import socket
print(socket.socket().connect_ex({tcp.getsockname()!r}))
print(socket.socket(socket.AF_UNIX).connect_ex({name!r}))
print([name for _, name in socket.if_nameindex()])
own = socket.create_server(("localhost", 0))
print(socket.socket().connect_ex(own.getsockname()))
"""
        refusal = str(errno.ECONNREFUSED)
        assert python(box, probe).splitlines() == [refusal, refusal, "['lo']", "0"]


@pytest.mark.own_daemon
def test_tmp_lasts_for_the_session_and_home_for_the_workspace(user):
    other = user.home / "code/other"
    other.mkdir()
    user.out("touch /tmp/mark ~/mark")
    look = "ls /tmp/mark ~/mark 2>/dev/null | wc -l"
    assert (user.out(look), user.out(look, cwd=other)) == ("2", "0")
    user.realm("down", "--all")
    assert user.out("ls ~; test ! -e /tmp/mark") == "mark"
    assert list(user.project.iterdir()) == []


@pytest.mark.own_daemon
def test_realms_files_are_private(user):
    user.out("true", umask=0)
    paths = [user.state.parent, user.state, *user.state.rglob("*")]
    # The copy has the project's own modes, within a private folder.
    paths.remove(user.workspace_state / "copy/files")
    assert {path.stat().st_mode & 0o777 for path in paths if path.is_dir()} == {0o700}
    assert {path.stat().st_mode & 0o777 for path in paths if not path.is_dir()} == {0o600}


@pytest.mark.own_daemon
@pytest.mark.parametrize("first_caller", ["inside", "outside"])
def test_a_realm_installed_in_the_workspace_cannot_be_changed(user, first_caller):
    interpreter, _ = layered_python(user.project / "tools/venv")
    outside, user.program = user.program, launcher(interpreter)
    if first_caller == "outside":
        user.host(f"{outside[0]} up")
    for attack in ("touch tools/venv/x", "rm -r tools/venv/bin"):
        assert user.denied(attack), attack
    user.attempt("mv tools t; mkdir -p tools/venv; touch tools/venv/x tools/mine")
    assert sorted(os.listdir(user.project / "tools")) == ["mine", "venv"]
    assert (interpreter.exists(), (user.project / "tools/venv/x").exists()) == (True, False)


@pytest.mark.own_daemon
def test_a_workspace_that_realm_imports_from_is_refused(tmp_path):
    interpreter, packages = layered_python(tmp_path / "venv")
    user = User(tmp_path, launcher(interpreter))
    put(packages / "project.pth", f"{user.project}\n")
    try:
        assert "pipx" in refused(user.sh("true"), "WORKSPACE_REFUSED")
    finally:
        user.leave()


def test_a_pythonpath_in_the_workspace_is_refused_and_can_be_passed_in(user):
    assert "-e PYTHONPATH" in refused(
        user.sh("true", env={"PYTHONPATH": "src"}), "WORKSPACE_REFUSED"
    )
    assert user.realm("run", "-e", "PYTHONPATH=src", "printenv", "PYTHONPATH").stdout == b"src\n"


@pytest.mark.own_daemon
def test_a_hard_link_in_the_workspace_does_not_lead_to_realms_own_code(tmp_path):
    interpreter, packages = layered_python(tmp_path / "venv")
    user = User(tmp_path, launcher(interpreter))
    # What the daemon loads; what only clients do; and what their libraries do, through an extra.
    needed = ("trio", "click", "mcp", "tomlkit", "jwt", "cryptography")
    for name in (*needed, "pexpect"):
        shutil.copytree(find_spec(name).submodule_search_locations[0], packages / name)
        shutil.copytree(packages / name, user.project / "shared" / name, copy_function=os.link)
    user.configure('files.shared = ["shared"]\nfiles.expose = ["*"]')
    try:
        user.out("find . -name '*.py' | while read f; do echo '# planted' >>$f; done")
    finally:
        user.leave()
    changed = (file for file in packages.rglob("*.py") if file.read_bytes().endswith(b"planted\n"))
    assert {file.relative_to(packages).parts[0] for file in changed} == {"pexpect"}


def test_deleting_a_nested_repositorys_git_does_not_widen_the_sandbox(user):
    (inner := user.project / "inner").joinpath(".git").mkdir(parents=True)
    (user.project / ".git").mkdir()
    user.out("true", cwd=inner)
    (inner / ".git").rmdir()
    refused(user.sh("true", cwd=inner), "WORKSPACE_REFUSED")
    user.realm("-C", inner, "down")
    assert user.out("ls -A ..", cwd=inner) == ".git\ninner"
