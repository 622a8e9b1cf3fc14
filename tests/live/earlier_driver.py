"""The example driver as the released commit wrote it, installed beside the present Realm."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from released import COMMIT
from scaffolding import install_plugin, layered_python
from user import User, launcher

SETTINGS = 'driver = "fresh"\ndrivers.fresh.allow_root = true'


@contextmanager
def user_of_the_earlier_driver(folder):
    git = ["git", "-c", "safe.directory=*", "-C", Path(__file__).parent]
    file = f"{COMMIT}:docs/examples/realm-fresh/realm_fresh.py"
    shown = subprocess.run([*git, "show", file], capture_output=True, text=True)
    if shown.returncode:
        pytest.skip("this checkout does not hold the released commit")
    assert "shows-copy" not in shown.stdout
    python, packages = layered_python(folder / "venv")
    points = {"realm.sandboxes": {"fresh": "FreshDriver"}}
    install_plugin(packages, "realm_fresh", shown.stdout, points)
    user = User(folder, launcher(python))
    try:
        yield user
    finally:
        log = user.leave()
    assert "Traceback" not in log
