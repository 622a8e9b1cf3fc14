"""Realm, installed as users install it, does its main job away from the checkout."""

import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from user import User

ROOT = Path(__file__).parents[2]
CODE = (".py", ".mjs")


@pytest.fixture
def source(tmp_path):
    """A git repository of the files as they are now, committed or not."""
    copy = tmp_path / "source"
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, copy, ignore=ignored)
    identity = "-c user.name=test -c user.email=test@example.com"
    subprocess.run(
        f"git init -q && git add -A && git {identity} commit -qm all",
        shell=True,
        cwd=copy,
        env={"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(tmp_path)},
        check=True,
    )
    return copy


def wheel_of(source):
    subprocess.run([sys.executable, "-m", "build", source], check=True, capture_output=True)
    (wheel,) = source.glob("dist/*.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(CODE)}
    expected = {
        str(path.relative_to(source / base))
        for base, folder in (("", "realm"), ("drivers", "drivers"), ("plugins", "plugins"))
        for path in (source / folder).rglob("*")
        if path.suffix in CODE
    }
    assert shipped == expected
    return wheel


@pytest.mark.timeout(600)
@pytest.mark.parametrize("requirement", [wheel_of, "git+file://{}".format], ids=["wheel", "git"])
def test_an_installed_realm_runs_a_command(tmp_path, source, requirement):
    folder = tmp_path / "a venv"
    venv.create(folder, with_pip=True, symlinks=True)
    subprocess.run([folder / "bin/pip", "install", "-q", requirement(source)], check=True)
    shutil.rmtree(source)
    user = User(tmp_path, [folder / "bin/realm"])
    try:
        assert user.out("hostname || cat /etc/hostname") == "realm"
        assert user.realm("doctor").returncode == 0
    finally:
        user.leave()


@pytest.mark.timeout(600)
def test_the_example_driver_installs_runs_a_command_and_conforms(tmp_path, source):
    folder, example = tmp_path / "venv", source / "docs/examples/realm-fresh"
    venv.create(folder, with_pip=True, symlinks=True)
    subprocess.run([folder / "bin/pip", "install", "-q", f"{source}[testing]", example], check=True)
    user = User(tmp_path, [folder / "bin/realm"])
    user.configure('driver = "fresh"\ndrivers.fresh.allow_root = true')
    try:
        user.out("touch /tmp/mark kept")
        assert user.out("test ! -e /tmp/mark && ls") == "kept"
        checks = {check["id"]: check["status"] for check in user.json("doctor")["checks"]}
        assert (checks["fresh"], checks["bubblewrap"]) == ("pass", "skip")
    finally:
        user.leave()
    suite = shutil.copy(example / "test_fresh.py", tmp_path)
    pytest_argv = [folder / "bin/pytest", "--basetemp", tmp_path / "tmp", suite]
    assert subprocess.run(pytest_argv, cwd=tmp_path, env=user.env).returncode == 0
