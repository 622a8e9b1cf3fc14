"""The driver, runtime and bridge that the settings choose, ready to be made."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from realm.folders import Folders
from realm.kernel import errors, plugins
from realm.kernel.errors import RealmError
from realm.kernel.registry import Group
from realm.kernel.store import Target, owner_of
from realm.policy import environment
from realm.ports import Bridge, Context, Model, Plugin, Runtime, SandboxDriver
from realm.settings.loading import Loaded
from realm.settings.problems import suggest
from realm.workspace.location import trace
from realm.workspace.state import in_a_workspace

GROUPS: dict[str, Group[Any]] = {
    "driver": plugins.SANDBOXES,
    "runtime": plugins.RUNTIMES,
    "bridge": plugins.BRIDGES,
}
_CONTEXT_VARIABLES = {"PATH", "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"}


def _is_safe(entry: str, folders: Folders) -> bool:
    links, real = trace(entry)
    places = [real, *map(os.path.dirname, links)]
    return os.path.isabs(entry) and not any(in_a_workspace(folders, place) for place in places)


def context(
    folders: Folders, env: Mapping[str, str], more: tuple[str, ...] = (), endpoint: str = ""
) -> Context:
    given = {name: env[name] for name in sorted(_CONTEXT_VARIABLES.union(more)) if name in env}
    entries = given.get("PATH", environment.DEFAULT_PATH).split(":")
    given["PATH"] = ":".join(entry for entry in entries if _is_safe(entry, folders))
    return Context(owner_of(Path(folders.state)), Path(folders.runtime), given, endpoint)


@dataclass(frozen=True)
class Choice[P: Plugin]:
    name: str
    plugin: type[P]
    settings: Model

    def make(self, folders: Folders, env: Mapping[str, str]) -> P:
        return self.plugin(self.settings, context(folders, env, self.plugin.variables))


@dataclass(frozen=True)
class Selection:
    driver: Choice[SandboxDriver]
    runtime: Choice[Runtime] | None
    bridge: Choice[Bridge] | None

    def choices(self) -> list[Choice[SandboxDriver] | Choice[Runtime] | Choice[Bridge]]:
        return [choice for choice in (self.driver, self.runtime, self.bridge) if choice]


def select(loaded: Loaded) -> Selection:
    settings = loaded.settings

    def choose[P: Plugin](group: Group[type[P]], name: str) -> Choice[P]:
        plugin = group.load(name)
        return Choice(name, plugin, loaded.table(plugin.Settings, name))

    for name in settings.drivers.keys() - {settings.driver, settings.runtime, settings.bridge}:
        installed = [found for group in GROUPS.values() for found in group.names()]
        if name not in installed:
            raise RealmError(
                errors.SCHEMA_INVALID,
                f"unknown key drivers.{name} in {loaded.origin('drivers', name)}",
                suggest(name, installed),
            )
    return Selection(
        choose(plugins.SANDBOXES, settings.driver),
        None if settings.runtime == "none" else choose(plugins.RUNTIMES, settings.runtime),
        None if settings.bridge == "none" else choose(plugins.BRIDGES, settings.bridge),
    )


def target_of(name: str, driver: SandboxDriver) -> Target:
    return Target(
        driver=name,
        endpoint=driver.endpoint,
        settings=driver.settings.model_dump(mode="json", exclude_defaults=True),
        env=dict(driver.context.env),
    )


def reopen(target: Target, folders: Folders) -> SandboxDriver:
    """The driver as an earlier session had it."""
    plugin = plugins.SANDBOXES.load(target.driver)
    settings = plugin.Settings.model_validate(target.settings)
    return plugin(settings, context(folders, target.env, plugin.variables, target.endpoint))
