"""How a driver starts the guest, and Realm's helpers, on the Python that runs Realm."""

import os
import sys

import realm
from realm.ports import Mount

PACKAGE = os.path.dirname(os.path.realpath(realm.__file__))
PYTHON = os.path.realpath(sys.executable)
_LIBRARY_INSIDE = "/run/realm/lib"

#: Shows the guest's code to the sandbox. Its interpreter comes with the toolchains.
GUEST_MOUNT = Mount("read", f"{_LIBRARY_INSIDE}/realm", PACKAGE)


def python_argv(module: str, library: str = os.path.dirname(PACKAGE)) -> list[str]:
    """Run a module's `main` with no site packages and nothing from the environment."""
    code = f"import sys; sys.path.append({library!a}); from {module} import main; main()"
    return [PYTHON, "-I", "-S", "-B", "-X", "utf8", "-c", code]


def guest_argv(control: int | str) -> list[str]:
    """The command for process 1. `control` is an inherited socket, or the path of one."""
    return [*python_argv("realm.guest.init", _LIBRARY_INSIDE), str(control)]
