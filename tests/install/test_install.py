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
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".py")}
    expected = {
        str(path.relative_to(source / folder))
        for folder, pattern in (
            ("", "realm/**/*.py"),
            ("drivers", "**/*.py"),
            ("plugins", "**/*.py"),
        )
        for path in (source / folder).glob(pattern)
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
