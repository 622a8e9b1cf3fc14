"""The example driver as the released commit wrote it, installed beside the present Realm."""

from contextlib import contextmanager

from released import COMMIT, from_git, python_for_released_code
from scaffolding import install_plugin
from user import User, launcher

SETTINGS = 'driver = "fresh"\ndrivers.fresh.allow_root = true'


@contextmanager
def user_of_the_earlier_driver(folder):
    source = from_git("show", f"{COMMIT}:docs/examples/realm-fresh/realm_fresh.py").decode()
    assert "shows-copy" not in source
    python, packages = python_for_released_code(folder / "venv")
    points = {"realm.sandboxes": {"fresh": "FreshDriver"}}
    install_plugin(packages, "realm_fresh", source, points)
    user = User(folder, launcher(python))
    try:
        yield user
    finally:
        log = user.leave()
    assert "Traceback" not in log
