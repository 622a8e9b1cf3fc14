import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from live.tools import PATH, SHELL_TOOLS, TOOLS, private_podman, require
from scaffolding import script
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
    code = "import os, sys; print(os.path.dirname(os.__file__))"
    library = subprocess.check_output(["/usr/bin/python3", "-I", "-c", code], text=True).strip()
    modules = glob.glob(f"{library}/lib-dynload/_ctypes.*")
    return podman.image("python", [*SHELL_TOOLS, "python3"], [library], libraries_of=modules)


@pytest.fixture(scope="session")
def node_image(podman):
    node = require(shutil.which("node", path="/usr/bin"), "AGENTOS_MISSING")
    sidecars = glob.glob(f"{TOOLS}/agentos/node_modules/@rivet-dev/*-linux-*/agentos*")
    return podman.image("node", [*SHELL_TOOLS, node], libraries_of=sidecars)


@pytest.fixture(scope="session")
def libpod_settings(podman):
    limits = str(podman.has_limits).lower()
    return f'driver = "libpod"\n[drivers.libpod]\nsocket = "{podman.socket}"\nlimits = {limits}\n'


@pytest.fixture(scope="session")
def agentos_package():
    require(TOOLS / "agentos/node_modules", "AGENTOS_MISSING")
    return f'[drivers.agentos]\npackage = "{TOOLS}/agentos"\n'


@pytest.fixture(scope="session")
def openshell_program(tmp_path_factory):
    real = require(TOOLS / "openshell/bin/openshell", "OPENSHELL_MISSING")
    libraries = require(TOOLS / "conda/x86_64-conda-linux-gnu/sysroot/lib64", "OPENSHELL_MISSING")
    loader = f"{libraries}/ld-linux-x86-64.so.2 --library-path {libraries}:{TOOLS}/conda/lib"
    return script(tmp_path_factory.mktemp("cli") / "openshell", f'exec {loader} {real} "$@"')


@pytest.fixture
def gateway(podman, openshell_program):
    sys.path.insert(0, str(TOOLS / "openshell"))
    try:
        from live.gateway import serving
    finally:
        sys.path.pop(0)
    with serving(podman) as gateway:
        gateway.env = {"OPENSHELL_GATEWAY_ENDPOINT": gateway.url}
        gateway.settings = lambda image: (
            f'[drivers.openshell]\nimage = "{image}"\nprogram = "{openshell_program}"\n'
            f'podman_socket = "{podman.socket}"\n'
        )
        yield gateway


@pytest.fixture
def user(tmp_path):
    user = User(Path(os.path.realpath(tmp_path)))
    user.env["PATH"] = PATH
    yield user
    assert "Traceback" not in user.leave()
