"""Installs the released Realm from the repository, so that old state is really its work."""

import compileall
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from scaffolding import layered_python, put
from user import launcher

COMMIT = "317ef472d8f38eedbffbc445a08299145510db75"


def from_git(*arguments):
    git = ["git", "-c", "safe.directory=*", "-C", Path(__file__).parent.parent]
    done = subprocess.run([*git, *arguments], capture_output=True)
    if done.returncode:
        pytest.skip("this checkout does not hold the released commit")
    return done.stdout


def python_for_released_code(folder):
    python, packages = layered_python(folder)
    shutil.copy(Path(__file__).with_name("missing_calls.py"), packages)
    put(packages / "missing_calls.pth", "import missing_calls\n")
    return python, packages


def install(folder):
    """Gives the command that starts it."""
    packed = from_git("archive", COMMIT, "realm", "drivers", "plugins")
    subprocess.run(["tar", "-xC", folder], input=packed, check=True)
    compileall.compile_dir(folder, quiet=1)
    python, packages = python_for_released_code(folder / "venv")
    # Its name puts it before the present Realm.
    put(packages / "0-released.pth", f"{folder}\n{folder}/drivers\n{folder}/plugins\n")
    where = subprocess.check_output([python, "-Ic", "import realm; print(realm.__file__)"])
    assert where.startswith(bytes(folder))
    return list(map(str, launcher(python)))


@contextmanager
def in_use(user, program):
    """Within the block, the user's `realm` is the released one. Its daemon is stopped after."""
    present, user.program = user.program, program
    try:
        yield
    finally:
        user.realm("down", "--all", cwd="/")
        user.program = present
