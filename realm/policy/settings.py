"""The settings: their model, their files, and errors that name the key and never its value."""

import difflib
import hashlib
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationError

from realm.folders import Folders
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.gate import Mode
from realm.policy.witness import Witness
from realm.ports import Capability, Model

M = TypeVar("M", bound=Model)
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
_MAX_BYTES = 1 << 20


Count = Annotated[int, Field(gt=0, strict=True)]


class HistorySettings(Model):
    enabled: Annotated[bool, Field(strict=True)] = True
    exclude: list[str] = []  # noqa: RUF012
    include: list[str] = []  # noqa: RUF012
    max_file_mb: Count = 100
    max_workspace_mb: Count = 10_240
    max_files: Count = 1_000_000
    keep_days: Count = 14
    max_store_mb: Count = 4096


class Settings(Model):
    driver: str = "bwrap"
    runtime: str = "none"
    bridge: str = "none"
    mode: Mode = "fail-closed"
    startup_timeout: Seconds = 30
    stop_timeout: Seconds = 10
    accept_missing: list[Capability] = []  # noqa: RUF012
    history: HistorySettings = Field(default_factory=HistorySettings)
    drivers: dict[str, dict[str, Any]] = {}  # noqa: RUF012


def workspace_folder(folders: Folders, workspace: str) -> Path:
    """Where Realm keeps what lasts for one workspace."""
    name = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]
    return Path(folders.state, "workspaces", name)


def in_a_workspace(folders: Folders, path: str) -> bool:
    """Whether a sandbox may ever have been able to write in the folder `path`."""
    return any(workspace_folder(folders, str(up)).exists() for up in (path, *Path(path).parents))


def files(folders: Folders, workspace: str) -> list[Path]:
    """The settings files, of which a later one wins."""
    return [Path(folders.config_file), workspace_folder(folders, workspace) / "config.toml"]


@dataclass(frozen=True)
class Loaded:
    settings: Settings
    #: The file that set each key.
    origins: Mapping[tuple[str, ...], Path]

    def origin(self, *key: str) -> Path | None:
        matches = [path for found, path in self.origins.items() if found[: len(key)] == key]
        return matches[-1] if matches else None

    def table(self, model: type[M], name: str) -> M:
        """Check a plugin's `[drivers.NAME]` table against its model."""
        return _validate(model, self.settings.drivers.get(name, {}), self, "drivers", name)


def load(paths: list[Path], witness: Witness | None = None) -> Loaded:
    merged: dict[str, Any] = {}
    origins: dict[tuple[str, ...], Path] = {}
    for path in paths:
        if witness:
            witness.note(str(path))
        table = _read(path)
        merged = _merge(merged, table)
        origins |= {key: path for key, _ in leaves(table)}
    return Loaded(_validate(Settings, merged, Loaded(Settings(), origins)), origins)


def _read(path: Path) -> dict[str, Any]:
    if not os.path.lexists(path):
        return {}
    try:
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            raise _unreadable(path, "it is not a regular file of at most 1 MB", "replace it")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise _unreadable(path, "it is not UTF-8 text", "save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise _unreadable(path, f"it is not valid TOML: {error}", "correct that line") from None
    except OSError as error:
        raise _unreadable(path, str(error.strerror), "make it readable for you") from None


def _unreadable(path: Path, why: str, fix: str) -> RealmError:
    return RealmError(errors.SCHEMA_INVALID, f"cannot read the settings in {path}: {why}", fix)


def _merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = _merge(under[key], value) if both_tables else value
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


def describe(
    error: ValidationError, model: type[Model], *above: str
) -> tuple[tuple[str, ...], str, str]:
    """The key of the first fault, what is wrong with it, and the fix."""
    first = error.errors(include_input=False)[0]
    key = (*above, *(part for part in first["loc"] if isinstance(part, str)))
    name = ".".join(key)
    if first["type"] == "missing":
        return key, f"{name} is missing", f"set {name}"
    if first["type"] == "extra_forbidden":
        table: Any = model
        for part in key[len(above) : -1]:
            table = table.model_fields[part].annotation
        return (
            key,
            f"unknown key {name}",
            suggest(key[-1], list(getattr(table, "model_fields", ()))),
        )
    rule = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return key, f"bad value for {name}", rule


def suggest(word: str, known: list[str]) -> str:
    if near := difflib.get_close_matches(word.lower(), known, n=1):
        return f"did you mean {near[0]}?"
    return f"remove it; the choices are: {', '.join(known) or 'none'}"
