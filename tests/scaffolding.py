"""Builds the files, plugins and Pythons that tests run against."""

import site
import sys
import textwrap
import time
import venv
from pathlib import Path


def put(path, text="", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def script(path, body):
    return put(path, f"#!/bin/sh\n{body}\n", 0o755)


def install_plugin(site_packages, package, source, entry_points):
    put(site_packages / f"{package}.py", textwrap.dedent(source))
    info = site_packages / f"{package}-1.0.dist-info"
    put(info / "METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    sections = (
        f"[{group}]\n" + "".join(f"{name} = {package}:{value}\n" for name, value in points.items())
        for group, points in entry_points.items()
    )
    put(info / "entry_points.txt", "".join(sections))


def layered_python(folder):
    """A new virtual environment that also sees this one's packages, and its site-packages."""
    venv.create(folder, symlinks=True)
    packages = Path(folder, f"lib/python3.{sys.version_info.minor}/site-packages")
    put(packages / "outer.pth", f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
    return Path(folder, "bin/python"), packages


def eventually(condition, seconds=15):
    """Wait for `condition()` to be true, and give its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value
