"""Reads the settings files that apply to a workspace, and merges them."""

import os
import stat
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from realm.folders import Folders
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.ports import Model
from realm.settings.model import Settings
from realm.settings.problems import describe
from realm.workspace.stamps import FileStamps
from realm.workspace.state import state_folder

M = TypeVar("M", bound=Model)
PROJECT_FILE = "realm.toml"
_MAX_BYTES = 1 << 20
# Each file adds to these lists. For any other key, the later file wins.
_ADDED_UP = {"pass_env", "read_only", "writable", "hide", "expose", "allow", "private"}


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
    #: Why the project's file is not applied, if there is one and it is not.
    untrusted: str | None = None

    def origin(self, *key: str) -> Path | None:
        matches = [path for found, path in self.origins.items() if found[: len(key)] == key]
        return matches[-1] if matches else None

    def table(self, model: type[M], name: str) -> M:
        """Check a plugin's `[drivers.NAME]` table against its model."""
        return _validate(model, self.settings.drivers.get(name, {}), self, "drivers", name)


def for_workspace(folders: Folders, workspace: str, stamps: FileStamps | None = None) -> Loaded:
    user, project, own = files(folders, workspace)
    accepted = trusted_copy(folders, workspace)
    for path in (user, project, own, accepted):
        if stamps:
            stamps.note(str(path))
    texts, untrusted = {user: read(user)}, None
    if os.path.lexists(project):
        data = None
        # A command may have made it, so nothing about it may stop Realm.
        with suppress(RealmError):
            data = read(project)
        if data is not None and data == read(accepted):
            texts[project] = data
        else:
            why = "has changed since you trusted it" if accepted.exists() else "is not trusted"
            untrusted = f"{PROJECT_FILE} {why}, so it is not applied; see it with `realm trust`"
    loaded = load(texts | {own: read(own)})
    if untrusted:
        # A pull that changes the file must not uncover what it hid.
        chosen, before = loaded.settings.files, parse(accepted, read(accepted)).get("files", {})
        kept = chosen.model_copy(update={"hide": [*chosen.hide, *before.get("hide", ())]})
        settings = loaded.settings.model_copy(update={"files": kept})
        return Loaded(settings, loaded.origins, untrusted)
    return loaded


def load(texts: Mapping[Path, bytes | None]) -> Loaded:
    merged: dict[str, Any] = {}
    origins: dict[tuple[str, ...], Path] = {}
    for path, data in texts.items():
        table = parse(path, data)
        merged = _merge(merged, table)
        origins |= {key: path for key, _ in leaves(table)}
        # File by file, so that a bad entry of a list is blamed on the file that has it.
        settings = _validate(Settings, merged, Loaded(Settings(), origins))
    return Loaded(settings if texts else Settings(), origins)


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
    except (IsADirectoryError, FileNotFoundError):
        raise _unreadable(path, "it is not a regular file of at most 1 MB", "replace it") from None
    except OSError as error:
        raise _unreadable(path, str(error.strerror), "make it readable for you") from None


def parse(path: Path, data: bytes | None) -> dict[str, Any]:
    try:
        return tomllib.loads((data or b"").decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise _unreadable(path, "it is not UTF-8 text", "save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise _unreadable(path, f"it is not valid TOML: {error}", "correct that line") from None


def _unreadable(path: Path, why: str, fix: str) -> RealmError:
    return RealmError(errors.SCHEMA_INVALID, f"cannot read the settings in {path}: {why}", fix)


def _merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(under.get(key), dict):
            merged[key] = _merge(under[key], value)
        elif key in _ADDED_UP and isinstance(value, list) and isinstance(under.get(key), list):
            merged[key] = [*under[key], *(one for one in value if one not in under[key])]
        else:
            merged[key] = value
    return merged


def leaves(table: Mapping[str, Any], *above: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, *above, key)
        else:
            yield (*above, key), value


def _validate(model: type[M], table: Mapping[str, Any], loaded: Loaded, *above: str) -> M:
    try:
        return model.model_validate(table)
    except ValidationError as error:
        key, problem, fix = describe(error, model, *above)
        path = loaded.origin(*key) or loaded.origin(*key[:-1]) or "the settings"
        raise RealmError(errors.SCHEMA_INVALID, f"{problem} in {path}", fix) from None
