"""Installs the released Realm from the repository, so that old state is really its work."""

import compileall
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from scaffolding import layered_python, put
from user import launcher

COMMIT = "317ef472d8f38eedbffbc445a08299145510db75"


def install(folder):
    """Gives the command that starts it."""
    if not hasattr(os, "memfd_create"):
        pytest.skip("the released Realm does not run on this build of Python")
    git = ["git", "-c", "safe.directory=*", "-C", Path(__file__).parent.parent]
    packed = subprocess.run(
        [*git, "archive", COMMIT, "realm", "drivers", "plugins"], capture_output=True
    )
    if packed.returncode:
        pytest.skip("this checkout does not hold the released commit")
    subprocess.run(["tar", "-xC", folder], input=packed.stdout, check=True)
    compileall.compile_dir(folder, quiet=1)
    python, packages = layered_python(folder / "venv")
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
