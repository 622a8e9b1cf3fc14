"""What a driver needs to start a sandbox: its mounts, and the guest's command."""

import os
import sys

import realm
from realm.policy.inside import HOME
from realm.ports import Mount, SandboxSpec

PACKAGE = os.path.dirname(os.path.realpath(realm.__file__))
PYTHON = os.path.realpath(sys.executable)
_LIBRARY_INSIDE = "/run/realm/lib"

#: Shows the guest's code to the sandbox. Its interpreter comes with the toolchains.
GUEST_MOUNT = Mount("read", f"{_LIBRARY_INSIDE}/realm", PACKAGE)


def all_mounts(spec: SandboxSpec, *more: Mount) -> list[Mount]:
    """Everything that a sandbox of `spec` shows, parents first."""
    files = Mount("write", str(spec.workspace), str(spec.copy or spec.workspace))
    own = (Mount("write", HOME, str(spec.home)), files)
    mounts = [*spec.mounts, *spec.needs.mounts, *own, *more]
    return sorted(mounts, key=lambda mount: mount.target.split("/"))


def python_argv(module: str, library: str = os.path.dirname(PACKAGE)) -> list[str]:
    """Run a module's `main` with no site packages and nothing from the environment."""
    code = f"import sys; sys.path.append({library!a}); from {module} import main; main()"
    return [PYTHON, "-I", "-S", "-B", "-X", "utf8", "-c", code]


def guest_argv(control: int | str, *filters: str, python: str = PYTHON) -> list[str]:
    """The command for process 1.

    `control` is an inherited socket, or the path of one. `filters` are files that hold
    `seccomp.program()`, for a driver that cannot install it by itself.
    """
    return [python, *python_argv("realm.guest.init", _LIBRARY_INSIDE)[1:], str(control), *filters]
