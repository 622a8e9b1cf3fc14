import glob
import os
import shutil
from pathlib import Path

import pytest
from live.tools import (
    PATH,
    SHELL_TOOLS,
    TOOLS,
    agentos_settings,
    private_gateway,
    private_podman,
    require,
)
from user import User


@pytest.fixture(scope="session")
def podman():
    with private_podman() as podman:
        yield podman


@pytest.fixture(scope="session")
def shell_image(podman):
    return podman.image("shell", SHELL_TOOLS)


@pytest.fixture(scope="session")
def python_image(podman):
    """With the system's Python, since the guest must run on one older than Realm's own."""
    return podman.python_image("python", "/usr/bin/python3")


@pytest.fixture(scope="session")
def node_image(podman):
    node = require(shutil.which("node", path=PATH), "AGENTOS_MISSING")
    sidecars = glob.glob(f"{TOOLS}/agentos/node_modules/@rivet-dev/*-linux-*/agentos*")
    return podman.image("node", [*SHELL_TOOLS, node], libraries_of=sidecars)


@pytest.fixture(scope="session")
def libpod_settings(podman):
    return podman.settings


@pytest.fixture(scope="session")
def agentos_package():
    return agentos_settings()


@pytest.fixture
def gateway(podman):
    with private_gateway(podman) as gateway:
        yield gateway


@pytest.fixture
def user(tmp_path):
    user = User(Path(os.path.realpath(tmp_path)))
    user.env["PATH"] = PATH
    yield user
    assert "Traceback" not in user.leave()
