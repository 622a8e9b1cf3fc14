"""Works out, from the table of tools, what a caller's sandbox gets of the user's set-up."""

import fnmatch
import glob
import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from string import Template

from realm.folders import Folders, within
from realm.git.hooks import read_config
from realm.kernel import atomic, plugins
from realm.kernel.errors import RealmError
from realm.policy import credentials, inside
from realm.ports import Tool, ToolCache, ToolFolder, ToolSettings
from realm.sandbox.tool_table import TOOLS
from realm.sandbox.toolchains import Toolchains
from realm.settings.model import Settings
from realm.workspace.location import trace
from realm.workspace.stamps import FileStamps
from realm.workspace.tree import ancestors
lazy from realm.sandbox import settings_files

log = logging.getLogger(__name__)

_XDG = {"XDG_CONFIG_HOME": ".config", "XDG_CACHE_HOME": ".cache", "XDG_DATA_HOME": ".local/share"}
GIT_VARIABLES = ("GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_*", "GIT_CONFIG_VALUE_*")
_REFERENCE = re.compile(r"\$\{(\w+)\}")
_IN_A_PREFIX = re.compile(r"/(include|lib|lib64|share)(/\w+-linux-\w+)?(/pkgconfig|/cmake)?$")
_PREFIX_PARTS = ("include", "lib", "lib64", "share/pkgconfig", "share/cmake")


@dataclass(frozen=True)
class Cache:
    target: str
    #: None if the host has none, or its own is not to be shown.
    source: str | None
    kind: ToolCache


@dataclass
class Needs:
    variables: dict[str, str] = field(default_factory=dict)
    #: Files for the sandbox's home, and for its own /etc.
    home: dict[str, bytes] = field(default_factory=dict)
    etc: dict[str, bytes] = field(default_factory=dict)
    #: The paths above the workspace that lead to files in `etc`.
    above: dict[str, str] = field(default_factory=dict)
    caches: list[Cache] = field(default_factory=list)
    #: What the user should know is not as it is outside.
    notices: list[str] = field(default_factory=list)

    def certificates(self, data: bytes) -> str:
        """Give the sandbox those in `data`, and say where."""
        found = credentials.certificates_in(data)
        self.etc[name := f"certificates-{atomic.digest(found)[:12]}.pem"] = found
        return f"{inside.ETC}/{name}"


@lru_cache(maxsize=1)
def _table(added: tuple[str, ...]) -> tuple[list[Tool], re.Pattern[str]]:
    """With the plugins' tools, and a pattern for each variable that any of them depends on."""
    table = dict(TOOLS)
    for name in added:
        try:
            table[name] = plugins.TOOLS.load(name)
        except RealmError as error:
            log.warning("%s", error)
    names = [*_XDG, *GIT_VARIABLES]
    for tool in table.values():
        parts: list[ToolSettings | ToolFolder | ToolCache] = [*tool.settings, *tool.folders]
        for path in (path for part in (*parts, *tool.caches) for path in part.paths):
            names += Template(path).get_identifiers()
        names += *tool.variables, *tool.certificates, *tool.search_paths
    return list(table.values()), re.compile("|".join(map(fnmatch.translate, set(names))))


def relevant(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that a tool depends on."""
    return {name: env[name] for name in filter(_table(tuple(plugins.TOOLS.names()))[1].match, env)}


class Gatherer:
    """`toolchains` is None if the sandbox has its own tools, and so needs only their settings."""

    def __init__(
        self,
        workspace: str,
        env: Mapping[str, str],
        toolchains: Toolchains | None,
        stamps: FileStamps,
        settings: Settings,
    ) -> None:
        self._workspace = workspace
        self._env = env
        self._folders = folders = Folders(dict(env))
        self._places = {**env, **{n: folders.xdg(dict(env), n, usual) for n, usual in _XDG.items()}}
        self._toolchains = toolchains
        self._stamps = stamps
        self._host_caches = settings.host_caches
        self._passed = {*settings.pass_env, *settings.env}
        self._needs = Needs()
        #: The tools with a credential in some URL. Their caches may list it.
        self._with_logins: list[Tool] = []

    def gather(self) -> Needs:
        for tool in (tools := _table(tuple(plugins.TOOLS.names()))[0]):
            self._pass_variables(tool)
            for settings in tool.settings:
                paths = self._expanded(settings.paths or [f"~/{settings.name}"])
                if data := self._copy(tool, settings, list(paths)):
                    self._needs.home[settings.name] = data
        for tool in tools if self._toolchains else ():
            self._copy_from_above(tool)
            self._show_search_paths(tool)
            for folder in tool.folders:
                self._show_folder(folder)
            found = (shutil.which(one, path=self._env["PATH"]) for one in tool.programs)
            if not tool.programs or any(found):
                sets = {n: one.format(workspace=self._workspace) for n, one in tool.sets.items()}
                self._needs.variables |= sets
                self._needs.caches += filter(None, map(partial(self._cache, tool), tool.caches))
        return self._needs

    def _expanded(self, paths: Sequence[str]) -> Iterator[str]:
        for path in paths:
            if all(map(self._places.get, Template(path).get_identifiers())):
                found = Template(path).substitute(self._places)
                found = self._folders.home + found[1:] if f"{found}/".startswith("~/") else found
                yield from [os.path.normpath(found)] * os.path.isabs(found)

    def _is_in_the_workspace(self, path: str) -> bool:
        """A command could then make it lead to any file."""
        links, real = trace(path)
        return any(within(step, self._workspace) for step in (*links, real))

    def _clean(self, tool: Tool, where: str, name: str, value: str) -> str | None:
        """`where` names it for the user."""
        path = next(self._expanded([value.strip('"').replace("$", "$$")]), None)
        if name in tool.certificates and path and not self._is_in_the_workspace(path):
            return self._needs.certificates(read_config(path, self._stamps))
        kept, tell = credentials.harmless(value), self._needs.notices.append
        if kept != value:
            self._with_logins.append(tool)
        is_variable = where == f"${name}"
        fix = f"realm allow --env {name}" if is_variable else "give it as a variable, under [env]"
        if kept is None:
            tell(f"{where} seems to hold a credential, and stays outside; if you need it: {fix}")
        elif kept.count(credentials.REDACTED) > value.count(credentials.REDACTED):
            tell(f"{where} seems to hold a token, so inside it is {kept}; if you need it: {fix}")
        for one in {*_REFERENCE.findall(kept or "")} - self._passed - {"HOME"}:
            tell(f"{where} uses ${one}, which commands do not get: realm allow --env {one}")
        return kept

    def _pass_variables(self, tool: Tool) -> None:
        for pattern in (*tool.variables, *tool.certificates):
            for name in {*fnmatch.filter(self._env, pattern)} - self._passed:
                if (value := self._clean(tool, f"${name}", name, self._env[name])) is not None:
                    self._needs.variables[name] = value

    def _copy(self, tool: Tool, settings: ToolSettings, paths: list[str]) -> bytes:
        found = {}
        for path in paths:
            if (data := read_config(path, self._stamps)) and not self._is_in_the_workspace(path):
                try:
                    found[path] = settings_files.parse(settings, data)
                except settings_files.Unreadable as why:
                    self._needs.notices.append(f"commands go without your {path}: {why}")

        def clean(name: str, value: str) -> str | None:
            return self._clean(tool, f"{name} in {[*found][-1]}", name, value)

        return settings_files.copy(settings, found.values(), clean) if found else b""

    def _copy_from_above(self, tool: Tool) -> None:
        for folder in filter(None, ancestors(self._workspace)) if tool.above else ():
            for settings in tool.above:
                path = os.path.join(folder, settings.name)
                # Through a symlink, an outer workspace's command could name any file.
                if os.path.islink(path) and folder != self._folders.home:
                    continue
                if data := self._copy(tool, settings, [path]):
                    self._needs.above[path] = name = (
                        f"above-{atomic.digest(os.fsencode(path))[:12]}"
                    )
                    self._needs.etc[name] = data

    def _show_search_paths(self, tool: Tool) -> None:
        """Of each folder's prefix, the parts that a build needs."""
        assert self._toolchains
        for name in filter(self._env.get, tool.search_paths):
            self._needs.variables[name] = self._env[name]
            for folder in filter(os.path.isabs, self._env[name].split(":")):
                prefix = _IN_A_PREFIX.sub("", os.path.normpath(folder))
                for part in _PREFIX_PARTS:
                    self._toolchains.add_by_any_path(f"{prefix}/{part}")

    def _existing(self, paths: Sequence[str]) -> tuple[str | None, str | None]:
        """The path that counts, and its real one if it is there and may be shown."""
        assert self._toolchains
        if not (path := next(self._expanded(paths), None)):
            return None, None
        if not os.path.isdir(path):
            self._stamps.note(path)
            return path, None
        return path, self._toolchains.showable(path)

    def _show_folder(self, folder: ToolFolder) -> None:
        if self._toolchains and (real := self._existing(folder.paths)[1]):
            for part in folder.parts:
                for name in glob.glob(part, root_dir=real) if part else [""]:
                    self._toolchains.add(os.path.normpath(os.path.join(real, name)))
            self._needs.variables |= {folder.variable: real} if folder.variable else {}

    def _cache(self, tool: Tool, cache: ToolCache) -> Cache | None:
        path, source = self._existing(cache.paths)
        is_marked = any(one is tool or one.family == tool.family != "" for one in self._with_logins)
        source = source if self._host_caches and not is_marked else None
        if not path or (cache.name and not source) or self._is_in_the_workspace(path):
            return None
        target = f"{inside.HOME}/{cache.name}" if cache.name else os.path.realpath(path)
        self._needs.variables |= {cache.variable: target} if cache.variable else {}
        return Cache(target, source, cache)
