"""The least sandbox in which a command can run, for a doctor check to try its driver with."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from realm.folders import Folders, make_private
from realm.policy import environment
from realm.ports import SandboxDriver, SandboxSpec
from realm.sandbox import system
from realm.sandbox.toolchains import Toolchains
from realm.workspace.location import private_folders
from realm.workspace.stamps import FileStamps


def spec(
    driver: SandboxDriver, folder: Path, env: Mapping[str, str], limits: Mapping[str, float]
) -> SandboxSpec:
    """Makes its workspace and home in `folder`."""
    workspace, home = folder / "workspace", folder / "home"
    make_private(workspace)
    make_private(home)
    if "host-tools" not in driver.capabilities:
        return SandboxSpec(workspace, home, env=environment.for_commands(env, None), limits=limits)
    folders = Folders(dict(env))
    tools = Toolchains(str(workspace), env, folders, FileStamps())
    tools.add_python(os.path.realpath(sys.executable))
    mounts = system.arrange([*system.mounts(private_folders(folders)), *tools.mounts])
    variables = environment.for_commands(env, tools.variables)
    return SandboxSpec(workspace, home, mounts, env=variables, limits=limits)
