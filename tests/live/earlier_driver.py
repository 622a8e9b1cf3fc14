"""The example driver as the released commit wrote it, installed beside the present Realm."""

from contextlib import contextmanager

from released import COMMIT, from_git
from scaffolding import install_plugin, layered_python
from user import User, launcher

SETTINGS = 'driver = "fresh"\ndrivers.fresh.allow_root = true'


@contextmanager
def user_of_the_earlier_driver(folder):
    source = from_git("show", f"{COMMIT}:docs/examples/realm-fresh/realm_fresh.py").decode()
    assert "shows-copy" not in source
    python, packages = layered_python(folder / "venv")
    points = {"realm.sandboxes": {"fresh": "FreshDriver"}}
    install_plugin(packages, "realm_fresh", source, points)
    user = User(folder, launcher(python))
    try:
        yield user
    finally:
        log = user.leave()
    assert "Traceback" not in log
