"""Works out, from a caller's PATH, which of the host's folders its tools need.

Parts of an installation are shown by name, never the whole: credentials live beside them.
"""

import fnmatch
import glob
import os
from collections.abc import Iterable, Mapping

from realm.folders import Folders, within
from realm.policy.secrets import looks_secret
from realm.policy.system import is_system
from realm.policy.witness import Witness
from realm.policy.workspaces import private_folders, trace
from realm.ports import Mount

_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin", ".bin")
_COMMON = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share")
# An entry that marks a kind of installation, and that kind's parts beside the common ones.
_KINDS = {
    "pyvenv.cfg": ("pyvenv.cfg",),
    "conda-meta": (
        *("condabin", "ssl", "compiler_compat", "*-conda*-linux-*", "man"),
        *("conda-meta/history", "etc/profile.d", "etc/fonts"),
    ),
    # pyenv, rbenv and their kin; asdf and mise.
    "shims": ("shims", "versions", "version", "plugins", "*env.d", "installs"),
    "pkg/tool": ("pkg", "src", "api", "VERSION", "go.env"),
    "jmods": ("jmods", "conf", "release"),
    "Cellar": ("Cellar", "opt", "Homebrew"),
    "host/fxr": ("host", "sdk", "shared", "packs", "templates"),
    "pnpm": ("global", "nodejs"),
}
# rustup stops if it can neither find nor make the last three.
_RUSTUP = ("toolchains", "settings.toml", "update-hashes", "downloads", "tmp")
_VENVS = (".venv", "venv")


class Survey:
    """Gathers `mounts`, and the `variables` that point tools at them from another HOME."""

    def __init__(
        self, workspace: str, env: Mapping[str, str], folders: Folders, witness: Witness
    ) -> None:
        self._workspace = workspace
        self._env = env
        self._folders = folders
        self._witness = witness
        self._private = [workspace, *private_folders(folders)]
        self._state = os.path.realpath(folders.state)
        self._home = os.path.realpath(folders.home)
        self._seen: set[str] = set()
        self.mounts: set[Mount] = set()
        self.variables: dict[str, str] = {}

    def add_path(self) -> None:
        for entry in dict.fromkeys(self._env.get("PATH", "").split(":")):
            if not os.path.isabs(entry):
                continue
            links, real = trace(entry)
            if self._touches_workspace([*links, real]):
                self._add_venv(os.path.dirname(os.path.normpath(entry)))
            else:
                self._witness.note(entry)
                if os.path.isdir(real):
                    self._add_links(links)
                    self._add_programs(real)
        self._follow_links("/etc/alternatives")
        for name in _VENVS:
            self._add_venv(os.path.join(self._workspace, name))

    def add_python(self, program: str) -> None:
        """Show the Python that `program` leads to.

        A sandbox can point a link in the workspace anywhere, so nothing but a real Python counts.
        """
        links, real = trace(program)
        prefix = os.path.dirname(os.path.dirname(real))
        if os.path.basename(real).startswith(("python", "pypy")) and glob.glob(
            f"{glob.escape(prefix)}/lib*/py*/os.py"
        ):
            self._add_links(links)
            self._add_installation(prefix)
            self._show(real)

    def _add_venv(self, folder: str) -> None:
        self._witness.note(python := os.path.join(folder, "bin/python"))
        if os.path.exists(python):
            self.add_python(python)

    def _touches_workspace(self, paths: Iterable[str]) -> bool:
        return any(within(path, self._workspace) for path in paths)

    def _may_show(self, path: str) -> bool:
        return not (
            any(within(private, path) for private in self._private)
            or any(within(path, place) for place in (self._workspace, self._state, "/proc"))
            or path in ("/tmp", "/var/tmp")
        )

    def _add_links(self, links: Mapping[str, str]) -> None:
        self.mounts.update(
            Mount("link", path, text)
            for path, text in links.items()
            if self._may_show(path) and not is_system(path)
        )

    def _add_programs(self, folder: str) -> None:
        if folder in self._seen:
            return
        self._seen.add(folder)
        if os.path.basename(folder) in _PROGRAM_FOLDERS:
            self._show(folder)
            self._add_installation(os.path.dirname(folder))
        elif not is_system(folder):
            # Any folder can be put on PATH, and it is no toolchain for that.
            for entry in _entries(folder):
                if _is_program(entry.path):
                    self._add(entry.path)
            self._add_installation(folder)
        self._follow_links(folder)
        self._add_companions(folder)

    def _follow_links(self, folder: str) -> None:
        for entry in _entries(folder):
            if not entry.is_symlink():
                continue
            text = os.readlink(entry)
            if "/" not in text or text.startswith("/etc/alternatives/") or is_system(text):
                continue
            links, real = trace(entry.path)
            if is_system(real) or self._touches_workspace(links) or not _is_program(real):
                continue
            self._add_links(links)
            self._show(real)
            packages, found, _ = real.rpartition("/node_modules/")
            if found:
                self._show(f"{packages}/node_modules")
            elif os.path.basename(programs := os.path.dirname(real)) == "bin":
                self._add_installation(os.path.dirname(programs))

    def _add_installation(self, prefix: str) -> None:
        if f"{prefix}/" in self._seen or is_system(prefix) or prefix in (self._home, "/"):
            return
        self._seen.add(f"{prefix}/")
        kinds = [kind for kind in _KINDS if os.path.exists(os.path.join(prefix, kind))]
        if prefix == os.path.join(self._home, ".local"):
            # Its `share` holds keyrings and every application's data.
            parts = ["lib"]
            if glob.glob(f"{glob.escape(prefix)}/lib/python*"):
                self.variables["PYTHONUSERBASE"] = prefix
        elif os.path.lexists(f"{prefix}/.git") and "shims" not in kinds:
            # Another project, whose programs the user put on PATH.
            return
        else:
            parts = [*_COMMON, *(part for kind in kinds for part in _KINDS[kind])]
        names = [entry.name for entry in _entries(prefix)]
        for part in parts:
            for name in [part] if "/" in part else fnmatch.filter(names, part):
                self._add(os.path.join(prefix, name))
        if "pyvenv.cfg" in kinds:
            self._add_venv(prefix)

    def _add_companions(self, folder: str) -> None:
        """Tools that keep their compilers or interpreters away from PATH."""
        if os.path.exists(f"{folder}/rustup"):
            home = self._env.get("RUSTUP_HOME") or f"{self._folders.home}/.rustup"
            self._add_home("RUSTUP_HOME", home, *_RUSTUP)
        if os.path.exists(f"{folder}/uv"):
            data = self._folders.xdg(dict(self._env), "XDG_DATA_HOME", ".local/share")
            home = self._env.get("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python"
            self._add_home("UV_PYTHON_INSTALL_DIR", home, "")

    def _add_home(self, variable: str, home: str, *parts: str) -> None:
        self._witness.note(home)
        links, real = trace(home)
        if os.path.isabs(home) and os.path.isdir(real) and not self._touches_workspace(links):
            self.variables[variable] = real
            for part in parts:
                self._add(os.path.normpath(os.path.join(real, part)))

    def _add(self, path: str) -> None:
        """Show a path. A symlink is shown as one, and does not bring in what it points to."""
        if os.path.islink(path):
            self._add_links({path: os.readlink(path)})
        elif os.path.exists(path):
            self._show(path)

    def _show(self, path: str) -> None:
        if is_system(path) or not self._may_show(path):
            return
        entries = _entries(path)
        harmless = [entry for entry in entries if not _is_sensitive(entry)]
        if len(harmless) == len(entries):
            self.mounts.add(Mount("read", path, path))
            return
        # One by one, since a mask would fall off when the host replaced the file beneath it.
        self._witness.note(path)
        for entry in harmless:
            if entry.is_symlink():
                self._add(entry.path)
            else:
                self.mounts.add(Mount("read", entry.path, entry.path))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def _is_program(path: str) -> bool:
    return (
        os.path.isfile(path)
        and os.access(path, os.X_OK)
        and not looks_secret(os.path.basename(path))
    )


def _is_sensitive(entry: os.DirEntry[str]) -> bool:
    is_plain = entry.is_symlink() or entry.is_file() or entry.is_dir()
    return not is_plain or entry.name == ".git" or looks_secret(entry.name)
