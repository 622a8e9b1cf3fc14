"""All that policy decides for one caller in one workspace, worked out once and kept."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from realm.folders import Folders, make_private, within
from realm.git import hooks as git_hooks
from realm.git import shared_folder
from realm.kernel import atomic, errors
from realm.kernel.errors import RealmError
from realm.policy import environment, inside, patterns
from realm.policy.hosts import AllowList, endpoints
from realm.policy.rules import Rules
from realm.ports import Mount, SandboxSpec
from realm.sandbox import git_settings, grants, hard_links, installation, surroundings, system
from realm.sandbox.toolchains import Toolchains
from realm.sandbox.tools import Gatherer, Needs
from realm.settings.loading import for_workspace
from realm.settings.model import Settings
from realm.settings.selection import Selection, select
from realm.workspace import location
from realm.workspace.stamps import FileStamps
from realm.workspace.state import state_folder


@dataclass(frozen=True)
class PolicyKey:
    """All of a caller that policy depends on."""

    env: frozenset[tuple[str, str]]
    #: Where the caller's own copy of Realm is installed, and where it imports from.
    code: tuple[str, ...]
    search_path: tuple[str, ...]
    #: The path by which the caller knows its folder, if that goes through a symlink.
    alias: str | None


@dataclass(frozen=True)
class ResolvedPolicy:
    settings: Settings
    selection: Selection
    spec: SandboxSpec
    #: The sandbox's own files for /etc, and the host folder that holds them.
    etc: Mapping[str, bytes]
    etc_folder: Path
    stamps: FileStamps
    rules: Rules
    network: AllowList
    #: The folders and files beyond the workspace that the settings grant.
    granted: frozenset[Mount]
    untrusted: str | None
    needs: Needs

    def write_files(self) -> None:
        """Make the host folders that the spec names."""
        make_private(self.spec.home)
        make_private(self.etc_folder)
        for name, data in self.etc.items():
            path = self.etc_folder / name
            if not path.exists() or path.read_bytes() != data:
                atomic.write(path, data, durable=False)


def build(workspace: str, key: PolicyKey) -> ResolvedPolicy:
    """Reads the disk, so keep it off the event loop."""
    env, code = dict(key.env), key.code
    folders, stamps = Folders(env), FileStamps()
    location.check(workspace, folders)
    loaded = for_workspace(folders, workspace, stamps)
    hooks = git_hooks.find(workspace, env, folders, stamps)
    host_runs = surroundings.host_runs(workspace, loaded.enclosing, hooks, folders, stamps)
    outer_read_only = surroundings.read_only(workspace, loaded.enclosing, folders)
    selection = select(loaded)
    imports, own_code = [*sys.path, *key.search_path], [*installation.own_roots(), *code]
    protected = installation.protected(workspace, own_code, imports)
    hard_links.separate([*imports, *map(os.path.dirname, code)])
    for path in protected:
        stamps.note(path)
    kept = state_folder(folders, workspace)

    mounts = [Mount("read", inside.ETC, str(kept / "etc"))]
    own_etc = inside.etc_files()
    toolchains = None
    if "host-tools" in selection.driver.make(folders, env).capabilities:
        toolchains = Toolchains(workspace, env, folders, stamps)
    needs = Gatherer(workspace, env, toolchains, stamps, loaded.settings).gather()
    bubblewrap = loaded.settings.drivers.get("bwrap", {}).get("program")
    git = git_settings.read(workspace, env, folders, stamps, needs, bubblewrap)
    own_etc["gitconfig"] = git.config
    mounts += git_settings.mounts(workspace, git, folders, stamps)
    if toolchains:
        toolchains.add_path()
        toolchains.add_python(os.path.realpath(sys.executable))
        if key.alias:
            toolchains.add_alias(key.alias)
        stamps.note("/etc/ld.so.cache")
        mounts += [
            *system.mounts(location.private_folders(folders)),
            *toolchains.mounts,
            *(Mount("link", path, f"{inside.ETC}/{name}") for path, name in needs.above.items()),
            *(Mount("link", f"/etc/{name}", f"{inside.ETC}/{name}") for name in own_etc),
        ]
    chosen = loaded.settings.files
    granted, read_only = grants.resolve(chosen, workspace, folders, [*own_code, *imports])
    tops = grants.to_show(chosen, workspace, folders)
    mounts += (one for top in tops for one in grants.without_secrets(top, stamps))
    shown = tuple(m for m in system.arrange([*mounts, *granted]) if not within(m.target, workspace))
    for choice in selection.choices():
        for path in choice.make(folders, env).private_files():
            _require_unseen(
                path, choice.name, [workspace, *(m.source for m in shown if m.kind != "link")]
            )
    found = toolchains.variables if toolchains else None
    variables = needs.variables | environment.for_commands(env, found)
    limits = loaded.settings.limits.with_defaults()
    listed = loaded.settings.network
    network = AllowList(endpoints([*listed.allow, *listed.private]), endpoints(listed.private))
    shared = grants.shared(chosen, workspace)
    return ResolvedPolicy(
        settings=_without_undo(loaded.settings, [path[len(workspace) + 1 :] for path in shared]),
        selection=selection,
        spec=SandboxSpec(
            Path(workspace),
            kept / "home",
            shown,
            env=variables | loaded.settings.env,
            limits=limits,
            allowed=network.allowed,
        ),
        etc=own_etc | needs.etc,
        etc_folder=kept / "etc",
        stamps=stamps,
        rules=Rules(
            workspace=workspace,
            git_folder=shared_folder.find(workspace, folders),
            shared=shared,
            own_code=protected,
            home=folders.home,
            state=os.path.realpath(folders.state),
            hide=tuple(chosen.hide),
            outer_hide=surroundings.hide(workspace, loaded.enclosing),
            expose=tuple(chosen.expose),
            read_only=(*read_only, *outer_read_only),
            read_only_patterns=surroundings.read_only_patterns(workspace, loaded),
            host_runs=host_runs,
            git=surroundings.with_hooks(git, hooks, workspace),
        ),
        network=network,
        granted=granted | {Mount("read", top, top) for top in tops},
        needs=needs,
        untrusted=loaded.untrusted,
    )


def _without_undo(settings: Settings, shared: list[str]) -> Settings:
    """Commands write a shared path directly, so history could not tell whose change is whose."""
    exclude = [*settings.history.exclude, *map(patterns.for_file, shared)]
    history = settings.history.model_copy(update={"exclude": exclude})
    return settings.model_copy(update={"history": history})


def _require_unseen(path: str, plugin: str, shown: list[str]) -> None:
    links, real = location.trace(path)
    for folder in filter(None, shown):
        if within(real, folder) or (folder == shown[0] and any(within(x, folder) for x in links)):
            raise RealmError(
                errors.CREDENTIAL_PATH_DENIED,
                f"{path}, a credential of {plugin}, is in {folder}, which commands can read",
                "move it out, for example beside Realm's settings",
            )
