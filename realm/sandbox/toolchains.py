"""Works out, from a caller's PATH, which of the host's folders its tools need.

Parts of an installation are shown by name, never the whole: credentials live beside them.
"""

import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import PurePath

from realm.folders import Folders, within
from realm.policy.secrets import looks_secret
from realm.ports import Mount
from realm.sandbox import layouts
from realm.sandbox.system import is_system
from realm.workspace.location import private_folders, trace
from realm.workspace.stamps import FileStamps
from realm.workspace.state import in_a_workspace

_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
_VENVS = (".venv", "venv")


class Toolchains:
    """Gathers `mounts`, and the `variables` that point tools at them from another HOME."""

    def __init__(
        self, workspace: str, env: Mapping[str, str], folders: Folders, stamps: FileStamps
    ) -> None:
        self._workspace = workspace
        self._env = env
        self._home = folders.home
        self._stamps = stamps
        self._data = folders.xdg(dict(env), "XDG_DATA_HOME", ".local/share")
        self._private = [os.path.realpath(self._data), *private_folders(folders)]
        self._state = os.path.realpath(folders.state)
        self._in_a_workspace = cache(
            lambda folder: within(folder, workspace) or in_a_workspace(folders, folder)
        )
        self._installations: set[str] = set()
        self.mounts: set[Mount] = set()
        self.variables: dict[str, str] = {}

    def add_path(self) -> None:
        folders = []
        for entry in filter(os.path.isabs, self._env.get("PATH", "").split(":")):
            links, real = trace(entry)
            if self._planted(links) or within(real, self._workspace):
                self._add_venv(os.path.dirname(os.path.normpath(entry)))
                continue
            self._stamps.note(entry)
            if os.path.isdir(real):
                self._add_links(links)
                folders.append(real)
        for folder in dict.fromkeys(folders):
            self._add_programs(folder)
        self._follow_links("/etc/alternatives")
        for name in _VENVS:
            self._add_venv(os.path.join(self._workspace, name))

    def add_python(self, program: str) -> None:
        """Show the Python that `program` leads to.

        A sandbox can point a link in a workspace anywhere, so nothing but a real Python counts.
        """
        links, real = trace(program)
        prefix = os.path.dirname(os.path.dirname(real))
        if os.path.basename(real).startswith(("python", "pypy")) and layouts.find(
            prefix, "lib*/py*/os.py"
        ):
            self._add_links(links)
            self._add_installation(prefix, plausible=True)
            self._show(real)

    def add_alias(self, path: str) -> None:
        """Show the symlinks by which `path` leads into the workspace."""
        links, real = trace(path)
        if within(real, self._workspace):
            self._add_links(links)

    def showable(self, folder: str) -> str | None:
        """Its real path, unless it is private or a command could have chosen where it leads."""
        links, real = trace(folder)
        is_planted = self._planted(links) or self._in_a_workspace(real)
        return real if self._may_show(real) and not is_planted else None

    def add_by_any_path(self, folder: str) -> None:
        """Show a folder, with the symlinks that lead to it."""
        if os.path.isdir(folder) and (real := self.showable(folder)):
            self._add_links(trace(folder)[0])
            self._show(real)

    def _add_venv(self, folder: str) -> None:
        self._stamps.note(python := os.path.join(folder, "bin/python"))
        if os.path.exists(python):
            self.add_python(python)

    def _planted(self, links: Iterable[str]) -> bool:
        """Whether a command in any workspace could have made one of these symlinks."""
        return any(self._in_a_workspace(os.path.dirname(link)) for link in links)

    def _may_show(self, path: str) -> bool:
        return not (
            is_system(path)
            or any(within(private, path) for private in (self._workspace, *self._private))
            or any(within(path, place) for place in (self._workspace, self._state, "/proc"))
            or path in ("/tmp", "/var/tmp")
        )

    def _add_links(self, links: Mapping[str, str]) -> None:
        shown = filter(self._may_show, links)
        self.mounts.update(Mount("link", path, links[path]) for path in shown)

    def _add_programs(self, folder: str) -> None:
        if not is_system(folder):
            if os.path.basename(folder) in _PROGRAM_FOLDERS:
                installed = self._add_prefix_of(folder)
            else:
                # Any folder can be put on PATH, and it is no toolchain for that.
                installed = False
                self._add_installation(folder, plausible=False)
            if installed:
                self._show(folder)
            else:
                self._add_executables(folder)
        self._follow_links(folder)
        self._add_companions(folder)

    def _add_executables(self, folder: str) -> None:
        for entry in _entries(folder):
            if _is_program(entry.path):
                self.add(entry.path)

    def _add_prefix_of(self, programs: str) -> bool:
        prefix = PurePath(programs).parent
        in_project = self._in_a_workspace(str(prefix)) or any(
            os.path.lexists(folder / ".git")
            for folder in (prefix, *prefix.parents)
            if str(folder) not in self._private
        )
        return self._add_installation(str(prefix), plausible=not in_project)

    def _follow_links(self, folder: str) -> None:
        for entry in _entries(folder):
            if not entry.is_symlink():
                continue
            text = os.readlink(entry)
            leads_to = os.path.normpath(os.path.join(folder, text))
            if "/" not in text or text.startswith("/etc/alternatives/") or is_system(leads_to):
                continue
            links, real = trace(entry.path)
            if is_system(real) or self._planted(links) or not _is_program(real):
                continue
            self._add_links(links)
            self._show(real)
            packages, found, _ = real.rpartition("/node_modules/")
            if found:
                self._show(f"{packages}/node_modules")
            elif os.path.basename(programs := os.path.dirname(real)) == "bin":
                self._add_prefix_of(programs)

    def _add_installation(self, prefix: str, *, plausible: bool) -> bool:
        """Show a prefix's parts if it is of a known kind, or else if it is `plausible` as one."""
        if prefix in self._installations or is_system(prefix):
            return True
        if prefix == os.path.realpath(f"{self._home}/.local") or prefix.endswith("/.local"):
            # Its `share` holds keyrings and every application's data.
            self.add(f"{prefix}/lib")
            if layouts.find(prefix, "lib/python*"):
                self.variables["PYTHONUSERBASE"] = prefix
            return False
        kinds = layouts.kinds(prefix)
        if prefix in (*self._private, "/") or not (kinds or (plausible and self._may_show(prefix))):
            return False
        self._installations.add(prefix)
        for part in layouts.parts(prefix, kinds):
            self.add(part)
        if "pyvenv.cfg" in kinds:
            self._add_venv(prefix)
        if "shims" in kinds:
            self._add_versions(prefix)
        return True

    def _add_versions(self, manager: str) -> None:
        for folder in layouts.find(manager, "versions", "installs", "installs/*"):
            self._stamps.note(folder)
        for version in layouts.find(manager, *layouts.VERSIONS):
            links, real = trace(version)
            if not self._planted(links):
                self._add_links(links)
                self._add_installation(real, plausible=True)
                self._add_executables(real)

    def _add_companions(self, folder: str) -> None:
        """Tools that keep their compilers or interpreters away from PATH."""
        if os.path.exists(f"{folder}/rustup"):
            self._add_home("RUSTUP_HOME", f"{self._home}/.rustup", *layouts.RUSTUP)
        if os.path.exists(f"{folder}/uv"):
            self._add_home("UV_PYTHON_INSTALL_DIR", f"{self._data}/uv/python", "")

    def _add_home(self, variable: str, default: str, *parts: str) -> None:
        self._stamps.note(home := self._env.get(variable) or default)
        links, real = trace(home)
        if os.path.isabs(home) and os.path.isdir(real) and not self._planted(links):
            self.variables[variable] = real
            for part in parts:
                self.add(os.path.normpath(os.path.join(real, part)))

    def add(self, path: str) -> None:
        """Show a path. A symlink is shown as one, and does not bring in what it points to."""
        if os.path.islink(path):
            self._add_links({path: os.readlink(path)})
        elif os.path.exists(path) and os.path.realpath(path) == path:
            self._show(path)

    def _show(self, path: str) -> None:
        if not self._may_show(path):
            return
        entries = _entries(path)
        harmless = [entry for entry in entries if not _is_sensitive(entry)]
        if len(harmless) == len(entries):
            self.mounts.add(Mount("read", path, path))
            return
        # One by one, since a mask would fall off when the host replaced the file beneath it.
        self._stamps.note(path)
        for entry in harmless:
            if entry.is_symlink():
                self.add(entry.path)
            else:
                self.mounts.add(Mount("read", entry.path, entry.path))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def _is_program(path: str) -> bool:
    name = os.path.basename(path)
    return os.path.isfile(path) and os.access(path, os.X_OK) and not looks_secret(name)


def _is_sensitive(entry: os.DirEntry[str]) -> bool:
    is_plain = entry.is_symlink() or entry.is_file() or entry.is_dir()
    return not is_plain or entry.name == ".git" or looks_secret(entry.name)
