"""All that policy decides for one caller in one workspace, worked out once and kept."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from realm.folders import Folders, make_private, within
from realm.kernel import atomic, errors
from realm.kernel.errors import RealmError
from realm.policy import (
    environment,
    git_folders,
    git_identity,
    hard_links,
    inside,
    installation,
    system,
    workspaces,
)
from realm.policy.selection import Selection, select
from realm.policy.settings import Settings, files, load, workspace_folder
from realm.policy.toolchains import Survey
from realm.policy.witness import Witness
from realm.ports import Capability, Mount, SandboxSpec


@dataclass(frozen=True)
class Asker:
    """All of a caller that policy depends on."""

    env: frozenset[tuple[str, str]]
    #: Where the caller's own copy of Realm is installed, and where it imports from.
    code: tuple[str, ...]
    search_path: tuple[str, ...]
    #: The path by which the caller knows its folder, if that goes through a symlink.
    alias: str | None


@dataclass(frozen=True)
class Profile:
    settings: Settings
    selection: Selection
    spec: SandboxSpec
    #: The sandbox's own files for /etc, and the host folder that holds them.
    etc: Mapping[str, bytes]
    etc_folder: Path
    witness: Witness

    def needs(self) -> dict[Capability, str]:
        needs: dict[Capability, str] = {}
        if self.spec.protected and "protect-paths" not in self.settings.accept_missing:
            paths = ", ".join(self.spec.protected)
            needs["protect-paths"] = f"commands could change Realm's own code in {paths}"
        return needs

    def write_files(self) -> None:
        """Make the host folders that the spec names."""
        make_private(self.spec.home)
        make_private(self.etc_folder)
        for name, data in self.etc.items():
            path = self.etc_folder / name
            if not path.exists() or path.read_bytes() != data:
                atomic.write(path, data, durable=False)


def build(workspace: str, asker: Asker) -> Profile:
    """Reads the disk, so keep it off the event loop."""
    env, code = dict(asker.env), asker.code
    folders, witness = Folders(env), Witness()
    workspaces.check(workspace, folders)
    loaded = load(files(folders, workspace), witness)
    selection = select(loaded)
    imports = [*sys.path, *asker.search_path]
    protected = installation.protected(workspace, [*installation.own_roots(), *code], imports)
    hard_links.separate([*imports, *map(os.path.dirname, code)])
    for path in protected:
        witness.note(path)
    kept = workspace_folder(folders, workspace)

    mounts = [Mount("read", inside.ETC, str(kept / "etc"))]
    etc = inside.etc_files() | git_identity.files(workspace, env, folders, witness)
    tools = None
    if "host-tools" in selection.driver.make(folders, env).capabilities:
        survey = Survey(workspace, env, folders, witness)
        survey.add_path()
        survey.add_python(os.path.realpath(sys.executable))
        if asker.alias:
            survey.add_alias(asker.alias)
        tools = survey.variables
        witness.note("/etc/ld.so.cache")
        mounts += [
            *system.mounts(workspaces.private_folders(folders)),
            *survey.mounts,
            *(Mount("link", f"/etc/{name}", f"{inside.ETC}/{name}") for name in etc),
        ]
    if shared := git_folders.shared_folder(workspace, folders):
        mounts.append(Mount("write", shared, shared))
    shown = tuple(m for m in system.arrange(mounts) if not within(m.target, workspace))
    for choice in selection.choices():
        for path in choice.make(folders, env).private_files():
            _require_unseen(
                path, choice.name, [workspace, *(m.source for m in shown if m.kind != "link")]
            )
    variables = environment.for_commands(env, tools)
    return Profile(
        settings=loaded.settings,
        selection=selection,
        spec=SandboxSpec(Path(workspace), kept / "home", shown, protected, variables),
        etc=etc,
        etc_folder=kept / "etc",
        witness=witness,
    )


def _require_unseen(path: str, plugin: str, shown: list[str]) -> None:
    links, real = workspaces.trace(path)
    for folder in filter(None, shown):
        if within(real, folder) or (folder == shown[0] and any(within(x, folder) for x in links)):
            raise RealmError(
                errors.CREDENTIAL_PATH_DENIED,
                f"{path}, a credential of {plugin}, is in {folder}, which commands can read",
                "move it out, for example beside Realm's settings",
            )
