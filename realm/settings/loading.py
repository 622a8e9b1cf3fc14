"""Reads the settings files that apply to a workspace, and merges them."""

import os
import shlex
import stat
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from realm.folders import Folders, within
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy import patterns
from realm.ports import Model
from realm.settings import syntax
from realm.settings.enclosing import restrictions
from realm.settings.model import Settings
from realm.settings.problems import describe
from realm.workspace.location import is_work_tree
from realm.workspace.stamps import FileStamps
from realm.workspace.state import state_folder

PROJECT_FILE = "realm.toml"
_MAX_BYTES = 1 << 20
# Each file adds to these lists. For any other key, the later file wins.
_ADDED_UP = {"pass_env", "writable", "shared", "show", "allow", "private", "forward"}
# And to these, in which the order counts.
_PATTERNS = {"read_only", "hide", "expose", "exclude", "include"}
LISTS = _ADDED_UP | _PATTERNS
_EXPOSE = ("files", "expose")
#: How an empty `realm.toml` is kept, so that a copy which has lost its contents is known.
EMPTY_COPY = b"\n"


def files(folders: Folders, workspace: str) -> list[Path]:
    """The user's file, the project's, and the user's for this workspace. A later one wins."""
    own = state_folder(folders, workspace) / "config.toml"
    return [Path(folders.config_file), Path(workspace, PROJECT_FILE), own]


def trusted_copy(folders: Folders, workspace: str) -> Path:
    """Where the bytes of `realm.toml` that the user accepted are kept."""
    return state_folder(folders, workspace) / "trusted.toml"


@dataclass(frozen=True)
class Loaded:
    settings: Settings
    #: The file that set each key.
    origins: Mapping[tuple[str, ...], Path]
    #: What to tell the user, if a project's file is not as they trusted it.
    untrusted: str | None = None
    #: The settings in each file that applies, the last of which wins.
    tables: Mapping[Path, Mapping[str, Any]] = field(default_factory=dict)
    #: The projects that the workspace lies in, the nearest first.
    enclosing: tuple[Enclosing, ...] = ()

    def origin(self, *key: str) -> Path | None:
        matches = [path for found, path in self.origins.items() if found[: len(key)] == key]
        return matches[-1] if matches else None

    def table[M: Model](self, model: type[M], name: str) -> M:
        """Check a plugin's `[drivers.NAME]` table against its model."""
        return _validate(model, self.settings.drivers.get(name, {}), self, "drivers", name)


@dataclass(frozen=True)
class Enclosing:
    root: str
    #: As it has them when it is the workspace, but for what it takes from further out.
    loaded: Loaded


def for_workspace(folders: Folders, workspace: str, stamps: FileStamps | None = None) -> Loaded:
    stamps = stamps or FileStamps()
    loaded, root = _for_project(folders, workspace, stamps, "realm trust"), workspace
    home = os.path.realpath(folders.home)
    while not within(home, root := os.path.dirname(root)):
        marks = [state_folder(folders, root), Path(root, ".git")]
        if marks[0].exists() or is_work_tree(root):
            outer = _for_project(folders, root, stamps, f"realm -C {shlex.quote(root)} trust")
            loaded = _inside(loaded, Enclosing(root, outer), Path(folders.config_file))
        else:
            for path in marks:
                stamps.note(str(path))
    return loaded


def _inside(inner: Loaded, project: Enclosing, users: Path) -> Loaded:
    outer, table, origins = project.loaded, inner.settings.model_dump(), dict(inner.origins)
    set_inside = {key for key, path in origins.items() if path != users}
    for key, value in restrictions(inner.settings, outer.settings, set_inside):
        # The defaults and the user's own file are not that project's choice.
        if outer.origin(*key) not in (None, users):
            (table[key[0]] if key[1:] else table)[key[-1]] = value
            origins |= {one: at for one, at in outer.origins.items() if one[: len(key)] == key}
    return Loaded(
        Settings.model_validate(table),
        origins,
        "; ".join(filter(None, [inner.untrusted, outer.untrusted])) or None,
        inner.tables,
        (*inner.enclosing, project),
    )


def _for_project(folders: Folders, root: str, stamps: FileStamps, trust: str) -> Loaded:
    """`trust` is the command that accepts its `realm.toml`."""
    user, project, own = files(folders, root)
    copy = trusted_copy(folders, root)
    for path in (user, project, own, copy):
        stamps.note(str(path))
    data, present = None, os.path.lexists(project)
    # A command may have made it, so nothing about it may stop Realm.
    with suppress(RealmError):
        data = read(project)
    name = PROJECT_FILE if trust == "realm trust" else project
    if not os.path.lexists(copy):
        untrusted = f"{name} is not trusted, so it is not applied; see it with `{trust}`"
        loaded = load({user: read(user), own: read_own(own)}, own)
        return replace(loaded, untrusted=untrusted if present else None)
    try:
        accepted = read(copy)
        if not is_copy(accepted, data):
            if not accepted:
                raise _unreadable(copy, "it is empty", "")
            load({copy: accepted})
    except RealmError as error:
        reason = f"Realm's copy of the {name} that you trusted is unusable: {error.reason}"
        fix = f"run `{trust}` to accept the project's settings as they are now"
        raise RealmError(errors.STATE_DAMAGED, reason, fix) from None
    if is_copy(accepted, data):
        return load({user: read(user), project: accepted, own: read_own(own)}, own)
    what = "has changed" if data is not None else "became unreadable" if present else "was deleted"
    untrusted = (
        f"{name} {what} since you trusted it, so the version that you trusted stays in force; "
        f"see and accept the change with `{trust}`"
    )
    loaded = load({user: read(user), copy: accepted, own: read_own(own)}, own)
    return replace(loaded, untrusted=untrusted)


def is_copy(accepted: bytes | None, data: bytes | None) -> bool:
    return accepted == data or (accepted, data) == (EMPTY_COPY, b"")


def read_own(path: Path) -> bytes | None:
    """The user's file for one workspace. They may never have seen it, so an error says more."""
    try:
        load({path: (data := read(path))}, path)
    except RealmError as error:
        fix = (
            f"{error.fix}; or drop all that `realm allow` and you saved there: "
            f"rm -r {shlex.quote(str(path))}"
        )
        raise RealmError(error.code, error.reason, fix) from None
    return data


def as_allowed(pattern: Any) -> Any:
    """Realm 0.1's `allow --file` saved a backslash, and a space at the end, with no quoting."""
    return patterns.quoted(pattern) if isinstance(pattern, str) and pattern[:1] == "/" else pattern


def load(texts: Mapping[Path, bytes | None], own: Path | None = None) -> Loaded:
    """`own` is the one of these files that `realm allow` writes."""
    merged: dict[str, Any] = {}
    origins: dict[tuple[str, ...], Path] = {}
    settings, tables = Settings(), {}
    for path, data in texts.items():
        if data is None:
            continue
        table = tables[path] = parse(path, data)
        if path == own and isinstance(exposed := dict(leaves(table)).get(_EXPOSE), list):
            exposed[:] = map(as_allowed, exposed)
        merged = _merge(merged, table)
        origins |= {key: path for key, _ in leaves(table)}
        # File by file, so that a bad entry of a list is blamed on the file that has it.
        settings = _validate(Settings, merged, Loaded(Settings(), origins))
    return Loaded(settings, origins, tables=tables)


def read(path: Path) -> bytes | None:
    if not os.path.lexists(path):
        return None
    try:
        with open(
            path, "rb", opener=lambda name, mode: os.open(name, mode | os.O_NONBLOCK)
        ) as file:
            found = os.fstat(file.fileno())
            if not stat.S_ISREG(found.st_mode) or found.st_size > _MAX_BYTES:
                raise IsADirectoryError
            return file.read(_MAX_BYTES)
    except IsADirectoryError, FileNotFoundError:
        raise _unreadable(path, "it is not a regular file of at most 1 MB", "replace it") from None
    except OSError as error:
        raise _unreadable(path, str(error.strerror), "make it readable for you") from None


def parse(path: Path, data: bytes | None) -> dict[str, Any]:
    try:
        return tomllib.loads(text := (data or b"").decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise _unreadable(path, "it is not UTF-8 text", "save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        why, fix = syntax.describe(error, text)
        raise _unreadable(path, f"it is not valid TOML: {why}", fix) from None


def _unreadable(path: Path, why: str, fix: str) -> RealmError:
    return RealmError(errors.SCHEMA_INVALID, f"cannot read the settings in {path}: {why}", fix)


def _merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(under.get(key), dict):
            merged[key] = _merge(under[key], value)
        elif key in _ADDED_UP and isinstance(value, list) and isinstance(under.get(key), list):
            merged[key] = [*under[key], *(one for one in value if one not in under[key])]
        elif key in _PATTERNS and isinstance(value, list) and isinstance(under.get(key), list):
            merged[key] = [*(one for one in under[key] if one not in value), *value]
        else:
            merged[key] = value
    return merged


def leaves(table: Mapping[str, Any], *above: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, *above, key)
        else:
            yield (*above, key), value


def _validate[M: Model](model: type[M], table: Mapping[str, Any], loaded: Loaded, *above: str) -> M:
    try:
        return model.model_validate(table)
    except ValidationError as error:
        key, problem, fix = describe(error, model, *above)
        path = loaded.origin(*key) or loaded.origin(*key[:-1]) or "the settings"
        raise RealmError(errors.SCHEMA_INVALID, f"{problem} in {path}", fix) from None
