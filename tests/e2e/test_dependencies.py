"""Dependency folders and shared paths, which are the user's own inside the sandbox too."""

import os
import socket
import textwrap

import pytest
from scaffolding import put
from user import refused

PACKAGE = "node_modules/a/index.js"


@pytest.fixture
def sh(box):
    """Gives the output of a script in the sandbox, which must succeed."""

    def run(script):
        done = box.run(["sh", "-ec", script])
        assert done.exit_code == 0, done.stderr
        return done.stdout.decode().strip()

    return run


@pytest.fixture
def installed(user, sh):
    """The project, with a node_modules that the sandbox has seen."""
    put(user.project / PACKAGE, "one")
    assert is_mounted(user, sh, "node_modules")
    return user.project


@pytest.fixture(params=["alone", "beside a job"])
def company(request, user, installed):
    if request.param == "beside a job":
        start_job(user)


def start_job(user):
    """It runs until the project has a file named `stop`."""
    job = user.start("run", "--", "sh", "-c", "echo up; until [ -e stop ]; do sleep .02; done")
    assert job.stdout.readline() == b"up\n"
    return job


def is_mounted(user, sh, path):
    found = (user.project / path).stat()
    return sh(f"stat -c %d:%i {path}") == f"{found.st_dev}:{found.st_ino}"


def python(code):
    return f"python3 - <<'END'\n{textwrap.dedent(code)}\nEND"


# Made inside


@pytest.mark.parametrize(
    "file", ["node_modules/a", "web/node_modules/a", "env/pyvenv.cfg", "target/CACHEDIR.TAG"]
)
def test_one_made_inside_becomes_the_users_and_can_be_removed(user, sh, file):
    folder = os.path.dirname(file)
    sh(f"mkdir -p {folder}; echo one >{file}")
    assert (user.project / file).read_text() == "one\n"
    assert is_mounted(user, sh, folder)
    sh(f"rm -rf {file.partition('/')[0]}")
    assert os.listdir(user.project) == []


def test_one_made_beside_a_job_is_mounted_once_nothing_runs(user, sh):
    job = start_job(user)
    sh(f"mkdir -p node_modules/a; echo one >{PACKAGE}")
    assert sh(f"cat {PACKAGE}") == "one"
    assert not (user.project / "node_modules").exists()
    sh("touch stop")
    assert job.wait() == 0
    assert (user.project / PACKAGE).read_text() == "one\n"
    assert is_mounted(user, sh, "node_modules")


def test_one_that_holds_a_repository_is_filtered_like_source(user, sh):
    sh("git init -q node_modules/a; git -C node_modules/a config core.fsmonitor ./evil")
    assert not is_mounted(user, sh, "node_modules")
    assert "evil" not in user.outside("cat node_modules/a/.git/config 2>&1 || true")


# Changed inside


def test_it_can_be_removed_inside(user, sh, company):
    sh("rm -rf node_modules; test ! -e node_modules")
    assert os.listdir(user.project) == []


def test_it_can_be_renamed_inside_and_back(user, sh, company):
    inode = (user.project / PACKAGE).stat().st_ino
    assert sh("mv node_modules old; cat old/a/index.js") == "one"
    assert os.listdir(user.project) == ["old"]
    assert (user.project / "old/a/index.js").stat().st_ino == inode
    sh("mv old node_modules")
    assert os.listdir(user.project) == ["node_modules"]
    assert (user.project / PACKAGE).read_text() == "one"
    assert is_mounted(user, sh, "node_modules")


@pytest.mark.parametrize("has_job", [False, True])
def test_those_nested_in_it_come_back_with_it(user, sh, installed, has_job):
    put(installed / "node_modules/a/node_modules/b", "two")
    sh("mv node_modules old")
    job = has_job and start_job(user)
    assert sh("mv old node_modules; ls") == "node_modules"
    if job:
        assert sh("ls; cat node_modules/a/node_modules/b").split() == ["node_modules", "two"]
        sh("touch stop")
        assert job.wait() == 0
    assert user.outside("rm -f stop; ls") == "node_modules"
    assert user.outside(f"cat {PACKAGE} node_modules/a/node_modules/b") == "onetwo"
    assert is_mounted(user, sh, "node_modules")


def test_under_an_ordinary_name_it_is_source_once_nothing_runs(user, sh, installed):
    sh("mv node_modules lib")
    put(installed / "lib/.env", "TOKEN=hunter2-hunter2\n")
    assert "hunter2" not in sh("cat lib/.env lib/a/index.js")


@pytest.mark.parametrize("pause", ["", "sleep .2;"], ids=["at once", "with live sync between"])
@pytest.mark.parametrize(
    "script",
    [
        "rm -rf node_modules; {} mkdir -p node_modules/a; echo two >node_modules/a/index.js",
        "mv node_modules old; {} mkdir -p node_modules/a; echo two >node_modules/a/index.js; "
        "rm -r old",
        "mkdir -p new/a; echo two >new/a/index.js; mv node_modules old; mv new node_modules; "
        "{} rm -r old",
        "mkdir -p new/a; echo two >new/a/index.js; rm -r node_modules/a; {} mv -T new node_modules",
    ],
    ids=["removed", "moved away", "swapped", "replaced"],
)
def test_it_can_be_reinstalled_inside(user, sh, installed, script, pause):
    sh(script.format(pause))
    assert os.listdir(installed) == ["node_modules"]
    assert (installed / PACKAGE).read_text() == "two\n"
    assert is_mounted(user, sh, "node_modules")


def test_the_old_one_is_kept_when_a_new_one_takes_its_name(user, sh, installed):
    sh("mkdir new; echo two >new/b; mv node_modules old; mv new node_modules")
    assert user.outside("cat node_modules/b old/a/index.js").split() == ["two", "one"]


def test_it_can_take_the_name_of_another_that_was_removed(user, sh, installed):
    put(installed / "web/node_modules/b", "two")
    sh("rm -r node_modules; mv web/node_modules .")
    assert user.outside("find . -type f") == "./node_modules/b"
    assert is_mounted(user, sh, "node_modules")


def test_a_renamed_one_stays_readable_while_sync_follows(sh, installed):
    code = """
        import os, time
        os.rename("node_modules", "old")
        end = time.monotonic() + 0.4
        while time.monotonic() < end:
            assert open("old/a/index.js").read() == "one"
    """
    sh(python(code))


def test_a_venv_can_be_made_anew(user, sh):
    user.outside("python3 -m venv --without-pip .venv; touch .venv/old")
    sh("rm -rf .venv && python3 -m venv --without-pip .venv")
    assert user.outside("test ! -e .venv/old; .venv/bin/python -c 'print(1)'") == "1"
    assert is_mounted(user, sh, ".venv")


def test_the_calls_fail_as_for_any_folder(sh, installed):
    code = """
        import errno, os
        os.mkdir("new"); open("file", "w").close(); os.symlink(".", "here")
        for call, *paths in [
            (os.rmdir, "node_modules"),
            (os.rmdir, os.path.abspath("here/node_modules") + "/"),
            (os.rename, "new", "node_modules"),
            (os.rename, "node_modules", "file"),
            (os.rename, "node_modules", "absent/node_modules"),
            (os.rename, "node_modules", "/tmp/node_modules"),
        ]:
            try:
                call(*paths)
            except OSError as error:
                print(errno.errorcode[error.errno])
    """
    assert sh(python(code)).split() == [*["ENOTEMPTY"] * 3, "ENOTDIR", "ENOENT", "EXDEV"]
    assert (installed / PACKAGE).read_text() == "one"


def test_callers_that_are_killed_mid_call_do_not_hang_the_sandbox(sh, installed):
    code = """
        import os, time
        for turn in range(100):
            while not (pid := os.fork()):
                while True:
                    try:
                        os.rmdir("node_modules" if turn % 2 else "absent")
                    except OSError:
                        pass
            time.sleep(0.002)
            os.kill(pid, 9)
            os.waitpid(pid, 0)
    """
    sh(python(code))
    sh("rm -rf node_modules")
    assert os.listdir(installed) == []


@pytest.mark.parametrize("name", [".vscode", ".git", ".claude"])
def test_it_cannot_move_to_a_protected_name(user, sh, installed, name):
    done = user.sh(f"echo evil >node_modules/tasks.json; mv node_modules {name}")
    assert f"cannot move to {name}" in done.stderr.decode()
    assert os.listdir(installed) == ["node_modules"]
    assert sh("ls -A") == "node_modules"
    assert is_mounted(user, sh, "node_modules")


def test_a_read_only_one_cannot_be_renamed_or_removed(user):
    (user.project / "node_modules").mkdir()
    put(user.project / "env/pyvenv.cfg")
    user.configure(f'[files]\nread_only = ["{user.project}/node_modules"]')
    for script in ("rmdir node_modules", "mv node_modules old", "mv -T env node_modules"):
        assert user.denied(script)
    assert sorted(os.listdir(user.project)) == ["env", "node_modules"]


# Changed on the host


def test_it_can_be_reinstalled_renamed_and_removed_on_the_host(user, sh, company):
    user.outside(f"rm -rf node_modules; mkdir -p node_modules/a; echo two >{PACKAGE}")
    assert sh(f"cat {PACKAGE}") == "two"
    assert is_mounted(user, sh, "node_modules")
    user.outside("mv node_modules old")
    assert sh("ls; cat old/a/index.js").split() == ["old", "two"]
    user.outside("mv old node_modules")
    assert sh("ls") == "node_modules"
    assert is_mounted(user, sh, "node_modules")
    user.outside("rm -rf node_modules")
    assert sh("ls") == ""


@pytest.mark.parametrize("side", ["inside", "host"])
def test_it_goes_with_a_renamed_parent(user, sh, company, side):
    put(user.project / "web/main.js")
    inode = put(user.project / "web" / PACKAGE).stat().st_ino
    assert is_mounted(user, sh, "web/node_modules")
    (sh if side == "inside" else user.outside)("mv web app")
    assert sh("ls; ls app").split() == ["app", "node_modules", "main.js", "node_modules"]
    assert not (user.project / "web").exists()
    assert (user.project / "app" / PACKAGE).stat().st_ino == inode
    assert is_mounted(user, sh, "app/node_modules")
    sh("mv app last; rm -rf last")
    assert os.listdir(user.project) == ["node_modules"]


# Hard links


@pytest.mark.parametrize("when", ["before", "during", "between"])
@pytest.mark.parametrize(
    "packages",
    ["node_modules/.pnpm", "node_modules/@scope", ".venv/lib/python3.11/site-packages"],
)
def test_an_edit_never_reaches_the_store(user, sh, packages, when):
    stored = put(user.home / "store/file", "pristine")
    put(user.project / ".venv/pyvenv.cfg")
    (user.project / packages).mkdir(parents=True)
    if when != "before":
        sh("true")
    if when == "between":
        user.realm("down")
    user.outside(f"mkdir {packages}/a; ln {stored} {packages}/a/file")
    assert user.out(f"echo ' edited' >>{packages}/a/file; cat {packages}/a/file") == (
        "pristine edited"
    )
    assert (user.project / packages / "a/file").read_text() == "pristine edited\n"
    assert stored.read_text() == "pristine"


# Markers


@pytest.mark.parametrize("side", ["inside", "host"])
def test_source_does_not_become_dependencies_by_gaining_a_marker(user, side):
    put(user.project / "src/main.py")
    put(user.project / "src/.env", "TOKEN=hunter2-hunter2\n")
    assert "hunter2" not in user.out("cat src/.env")
    (user.out if side == "inside" else user.outside)("touch src/CACHEDIR.TAG")
    assert "hunter2" not in user.out("cat src/.env")
    user.realm("down")
    user.outside(f"rm -rf {user.workspace_state}/copy")
    assert "hunter2" not in user.out("cat src/.env")
    assert user.json("status")["dependencies"] == []


def test_a_renamed_folder_with_a_marker_keeps_its_secret(user, sh):
    put(user.project / "src/main.py")
    put(user.project / "src/.env", "TOKEN=hunter2-hunter2\n")
    sh("mv src node_modules")
    assert "hunter2" not in sh("cat node_modules/.env")
    assert "hunter2" in user.outside("cat */.env")


# Shared paths


def test_a_socket_in_a_shared_folder_works(user, sh):
    (user.project / "run").mkdir()
    sh("true")
    assert user.realm("allow", "--share", "run").returncode == 0
    folder = os.open(user.project / "run", os.O_PATH)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        # The whole path may be too long for a socket's address.
        server.bind(f"/proc/self/fd/{folder}/socket")
        os.close(folder)
        sh(python("from socket import *; socket(AF_UNIX, SOCK_DGRAM).sendto(b'hi', 'run/socket')"))
        assert server.recv(9, socket.MSG_DONTWAIT) == b"hi"


def test_a_shared_folder_can_be_made_anew_inside(user, sh):
    put(user.project / "out/old")
    user.configure(f'[files]\nshared = ["{user.project}/out"]')
    assert is_mounted(user, sh, "out")
    sh("rm -rf out; sleep .2; mkdir out; echo new >out/new")
    assert os.listdir(user.project / "out") == ["new"]
    assert is_mounted(user, sh, "out")


def test_a_folder_that_is_no_longer_shared_is_copied(user, sh):
    put(user.project / "data/a", "one")
    user.realm("allow", "--share", "data")
    assert is_mounted(user, sh, "data")
    user.realm("allow", "--remove", "--share", "data")
    assert not is_mounted(user, sh, "data")
    assert sh("cat data/a") == "one"


@pytest.mark.parametrize(
    ("file", "why"), [("deep/.env", "looks like a secret"), (".vscode/tasks.json", "the host runs")]
)
def test_a_folder_that_needs_a_filter_cannot_be_shared(user, sh, file, why):
    put(user.project / "data" / file, "TOKEN=hunter2-hunter2\n")
    assert why in refused(user.realm("allow", "--share", "data"), "POLICY_DENIED", 1)
    assert not is_mounted(user, sh, "data")
    user.configure(f'[files]\nshared = ["{user.project}/data"]')
    assert why in refused(user.sh("true"), "POLICY_DENIED")


@pytest.mark.own_daemon
def test_it_all_works_with_the_state_folder_on_another_file_system(user):
    commands = """
        exec 2>/dev/null
        "$@" run -- sh -c 'mkdir -p .tox/a; echo one >.tox/a/b; ln -s a/b .tox/c'
        cat .tox/c
        "$@" run -- sh -c 'mv .tox old; mkdir .tox; echo two >.tox/c'
        cat .tox/c old/c
        "$@" run -- rm -r .tox old
        ls -A
    """
    state = user.env["REALM_HOME"]
    prepare = f"mkdir -p {state} && mount -t tmpfs -o mode=700 none {state}"
    assert user.nested(prepare, commands).split() == ["one", "two", "one"]
