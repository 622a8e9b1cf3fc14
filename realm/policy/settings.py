"""The settings: their model, their files, and errors that name the key and never its value."""

import difflib
import os
import stat
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field, StringConstraints, ValidationError

from realm.folders import Folders
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy import hosts
from realm.policy.witness import Witness
from realm.ports import Capability, Mode, Model

M = TypeVar("M", bound=Model)
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Count = Annotated[int, Field(gt=0, strict=True)]
Switch = Annotated[bool, Field(strict=True)]
PROJECT_FILE = "realm.toml"
_MAX_BYTES = 1 << 20
# Each file adds to these lists. For any other key, the later file wins.
_ADDED_UP = {"pass_env", "read_only", "writable", "hide", "expose", "allow", "private"}


def _some_path(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError("it should be a path")
    return text


def _variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("it should be a variable's name alone, such as DATABASE_URL")
    return name


Paths = list[Annotated[str, AfterValidator(_some_path)]]


class FileSettings(Model):
    read_only: Paths = []  # noqa: RUF012
    writable: Paths = []  # noqa: RUF012
    hide: Paths = []  # noqa: RUF012
    expose: Paths = []  # noqa: RUF012


def _address(text: str) -> str:
    if not hosts.is_address(text):
        raise ValueError("it should be an IP address")
    return text


Hosts = list[Annotated[str, AfterValidator(hosts.normalize)]]


class NetworkSettings(Model):
    allow: Hosts = []  # noqa: RUF012
    #: Allowed too, even at a private address.
    private: Hosts = []  # noqa: RUF012
    hosts: dict[
        Annotated[str, StringConstraints(to_lower=True)], Annotated[str, AfterValidator(_address)]
    ] = {}  # noqa: RUF012


class LimitSettings(Model):
    memory_mb: Annotated[int, Field(ge=64, le=1 << 30, strict=True)] | None = None
    processes: Annotated[int, Field(ge=16, le=1 << 22, strict=True)] | None = None
    cpus: Annotated[float, Field(ge=0.01, le=4096, strict=True)] | None = None

    def given(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True)

    def with_defaults(self) -> dict[str, float]:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return {"memory_mb": memory * 3 // 4 >> 20, "processes": 4096} | self.given()


class HistorySettings(Model):
    enabled: Switch = True
    exclude: list[str] = []  # noqa: RUF012
    include: list[str] = []  # noqa: RUF012
    max_file_mb: Count = 100
    max_workspace_mb: Count = 10_240
    max_files: Count = 1_000_000
    split_after_seconds: Count = 30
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
    shell: Switch = True
    pass_env: list[Annotated[str, AfterValidator(_variable)]] = []  # noqa: RUF012
    files: FileSettings = Field(default_factory=FileSettings)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    limits: LimitSettings = Field(default_factory=LimitSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    drivers: dict[str, dict[str, Any]] = {}  # noqa: RUF012


def workspace_folder(folders: Folders, workspace: str) -> Path:
    return Path(folders.kept_for(workspace))


def in_a_workspace(folders: Folders, path: str) -> bool:
    """Whether a sandbox may ever have been able to write in the folder `path`."""
    return any(workspace_folder(folders, str(up)).exists() for up in (path, *Path(path).parents))


def files(folders: Folders, workspace: str) -> list[Path]:
    """The user's file, the project's, and the user's for this workspace. A later one wins."""
    own = workspace_folder(folders, workspace) / "config.toml"
    return [Path(folders.config_file), Path(workspace, PROJECT_FILE), own]


def trusted_copy(folders: Folders, workspace: str) -> Path:
    """Where the bytes of `realm.toml` that the user accepted are kept."""
    return workspace_folder(folders, workspace) / "trusted.toml"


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


def for_workspace(folders: Folders, workspace: str, witness: Witness | None = None) -> Loaded:
    user, project, own = files(folders, workspace)
    accepted = trusted_copy(folders, workspace)
    for path in (user, project, own, accepted):
        if witness:
            witness.note(str(path))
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
