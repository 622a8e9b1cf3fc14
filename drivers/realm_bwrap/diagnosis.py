"""Finds bubblewrap, and explains why it could not start."""

import json
import os
import shlex
import shutil
from pathlib import Path

from realm.ports import Code, RealmError

BWRAP_MISSING = Code("BWRAP_MISSING")
BWRAP_START_FAILED = Code("BWRAP_START_FAILED", retryable=True)
USERNS_UNAVAILABLE = Code("USERNS_UNAVAILABLE")

_SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin")
_INSTALL = {
    "apt-get": "sudo apt-get install bubblewrap",
    "dnf": "sudo dnf install bubblewrap",
    "pacman": "sudo pacman -S bubblewrap",
    "zypper": "sudo zypper install bubblewrap",
    "apk": "sudo apk add bubblewrap",
}
# What bubblewrap prints when it has no user namespace, or no rights in the one that it got.
_NO_NAMESPACE = ("new namespace", "uid map", "RTM_NEWADDR", "RTM_NEWLINK", "make / slave")


def locate(configured: str | None, search_path: str) -> str:
    """The program to run on the host.

    Other folders on PATH do not count: some are in a workspace, where a sandbox could plant one.
    """
    if configured:
        if os.path.isfile(configured) and os.access(configured, os.X_OK):
            return configured
        raise RealmError(
            BWRAP_MISSING,
            "program under [drivers.bwrap] is not an executable file",
            "correct it, or remove it to use the system's bubblewrap",
        )
    on_path = {os.path.normpath(folder) for folder in search_path.split(":")}
    folders = [folder for folder in _SYSTEM_FOLDERS if folder in on_path]
    if found := shutil.which("bwrap", path=":".join(folders)):
        return found
    if found := shutil.which("bwrap", path=":".join([*_SYSTEM_FOLDERS, search_path])):
        raise RealmError(
            BWRAP_MISSING,
            f"bubblewrap is at {found}, which is not a system folder on PATH",
            f"if you trust it, set program = {json.dumps(found)} under [drivers.bwrap]",
        )
    commands = (line for tool, line in _INSTALL.items() if os.path.exists(f"/usr/bin/{tool}"))
    raise RealmError(
        BWRAP_MISSING,
        "bubblewrap is not installed",
        next(commands, "install bubblewrap with your package manager"),
    )


def explain(stderr: str, program: str, sysctl: Path = Path("/proc/sys")) -> RealmError:
    """The coded error for what bubblewrap printed before it gave up."""
    said = stderr.strip().splitlines()[-1] if stderr.strip() else "it printed nothing"
    if not any(sign in stderr for sign in _NO_NAMESPACE):
        return RealmError(
            BWRAP_START_FAILED,
            f"the sandbox did not start: {said}",
            "check bubblewrap with `realm doctor`, and that the folders on PATH are readable",
        )

    def setting(name: str) -> str:
        path = sysctl / name.replace(".", "/")
        return path.read_text().strip() if os.access(path, os.R_OK) else ""

    if setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        profile = f'abi <abi/4.0>, profile realm-bwrap "{program}" flags=(unconfined) {{ userns, }}'
        return RealmError(
            USERNS_UNAVAILABLE,
            "AppArmor keeps bubblewrap from using user namespaces, as on Ubuntu 23.10 and later",
            f"allow them for bubblewrap alone: echo {shlex.quote(profile)} "
            "| sudo tee /etc/apparmor.d/realm-bwrap "
            "&& sudo apparmor_parser -r /etc/apparmor.d/realm-bwrap",
        )
    for name, value in (
        ("kernel.unprivileged_userns_clone", 1),
        ("user.max_user_namespaces", 15000),
    ):
        if setting(name) == "0":
            return RealmError(
                USERNS_UNAVAILABLE,
                f"user namespaces are switched off ({name} is 0)",
                f"sudo sysctl {name}={value}",
            )
    return RealmError(
        USERNS_UNAVAILABLE,
        f"bubblewrap may not create namespaces here: {said}",
        "run Realm on the host itself, or in a container or VM that allows user namespaces",
    )
