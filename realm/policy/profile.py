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
    grants,
    hard_links,
    inside,
    installation,
    system,
    workspaces,
)
from realm.policy.hosts import AllowList, endpoints
from realm.policy.rules import Rules
from realm.policy.selection import Selection, select
from realm.policy.settings import Settings, for_workspace, workspace_folder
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
    rules: Rules
    network: AllowList
    #: The folders and files beyond the workspace that the settings grant.
    granted: frozenset[Mount]
    untrusted: str | None

    def needs(self, guarded: str = "") -> dict[Capability, str]:
        """`guarded` says what commands could do to the project's own files."""
        exposed = [guarded] if guarded else []
        if self.spec.protected:
            exposed.append(f"change Realm's own code in {', '.join(self.spec.protected)}")
        if not exposed or "protect-paths" in self.settings.accept_missing:
            return {}
        return {"protect-paths": f"commands could {' and '.join(exposed)}"}

    def write_files(self) -> None:
        """Make the host folders that the spec names."""
        make_private(self.spec.home)
        make_private(self.etc_folder)
        make_private(self.etc_folder.with_name("git"))
        for name, data in self.etc.items():
            path = self.etc_folder / name
            if not path.exists() or path.read_bytes() != data:
                atomic.write(path, data, durable=False)


def build(workspace: str, asker: Asker) -> Profile:
    """Reads the disk, so keep it off the event loop."""
    env, code = dict(asker.env), asker.code
    folders, witness = Folders(env), Witness()
    workspaces.check(workspace, folders)
    loaded = for_workspace(folders, workspace, witness)
    selection = select(loaded)
    imports, own_code = [*sys.path, *asker.search_path], [*installation.own_roots(), *code]
    protected = installation.protected(workspace, own_code, imports)
    hard_links.separate([*imports, *map(os.path.dirname, code)])
    for path in protected:
        witness.note(path)
    kept = workspace_folder(folders, workspace)

    mounts = [Mount("read", inside.ETC, str(kept / "etc"))]
    git = git_identity.read(workspace, env, folders, witness)
    etc = inside.etc_files() | {"gitconfig": git.config}
    tools = None
    capabilities = selection.driver.make(folders, env).capabilities
    if "protect-paths" in capabilities:
        mounts.append(Mount("write", inside.GIT, str(kept / "git")))
    if "host-tools" in capabilities:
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
    chosen = loaded.settings.files
    granted, read_only = grants.resolve(chosen, workspace, folders, [*own_code, *imports])
    shown = tuple(m for m in system.arrange([*mounts, *granted]) if not within(m.target, workspace))
    for choice in selection.choices():
        for path in choice.make(folders, env).private_files():
            _require_unseen(
                path, choice.name, [workspace, *(m.source for m in shown if m.kind != "link")]
            )
    variables = environment.for_commands(env, tools)
    limits = loaded.settings.limits.with_defaults()
    listed = loaded.settings.network
    network = AllowList(endpoints([*listed.allow, *listed.private]), endpoints(listed.private))
    return Profile(
        settings=loaded.settings,
        selection=selection,
        spec=SandboxSpec(
            Path(workspace),
            kept / "home",
            shown,
            protected,
            variables,
            limits=limits,
            allowed=network.allowed,
        ),
        etc=etc,
        etc_folder=kept / "etc",
        witness=witness,
        rules=Rules(
            workspace=workspace,
            shared=shared,
            home=folders.home,
            state=os.path.realpath(folders.state),
            hide=tuple(chosen.hide),
            expose=tuple(chosen.expose),
            read_only=(*protected, *read_only),
            git=git,
            enforced="protect-paths" in capabilities,
        ),
        network=network,
        granted=granted,
        untrusted=loaded.untrusted,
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
