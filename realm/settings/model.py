"""Every setting, with its type and its default."""

import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StringConstraints

from realm.policy import hosts, patterns
from realm.ports import Capability, Mode, Model

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Count = Annotated[int, Field(gt=0, strict=True)]
Switch = Annotated[bool, Field(strict=True)]


def _some_path(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError("it should be a path")
    return text


def _variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("it should be a variable's name alone, such as DATABASE_URL")
    return name


def _text(value: str) -> str:
    if "\0" in value:
        raise ValueError("it cannot hold a NUL character")
    return value


def ports_of(text: str) -> tuple[int, int]:
    """The host's and the sandbox's, from `3000` or `8080:3000`."""
    match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text)
    if not match or not all(0 < int(one or 1) <= 0xFFFF for one in match.groups()):
        raise ValueError('it should be as in "3000" or "8080:3000", with ports from 1 to 65535')
    return int(match[1] or match[2]), int(match[2])


def _forward(text: str) -> str:
    return "{}:{}".format(*ports_of(text))


def _path_or_pattern(text: str) -> str:
    return patterns.check(text) if patterns.is_pattern(text) else _some_path(text)


Variable = Annotated[str, AfterValidator(_variable)]
Paths = list[Annotated[str, AfterValidator(_some_path)]]
Patterns = list[Annotated[str, AfterValidator(patterns.check)]]


class FileSettings(Model):
    read_only: list[Annotated[str, AfterValidator(_path_or_pattern)]] = []  # noqa: RUF012
    writable: Paths = []  # noqa: RUF012
    #: Read-only too, but without their secrets.
    show: Paths = []  # noqa: RUF012
    hide: Patterns = []  # noqa: RUF012
    shared: Paths = []  # noqa: RUF012
    expose: Patterns = []  # noqa: RUF012


def _address(text: str) -> str:
    if not hosts.is_address(text):
        raise ValueError("it should be an IP address")
    return text


Hosts = list[Annotated[str, AfterValidator(hosts.normalize)]]


class NetworkSettings(Model):
    allow: Hosts = []  # noqa: RUF012
    #: Allowed too, even at a private address.
    private: Hosts = []  # noqa: RUF012
    forward: list[Annotated[str, AfterValidator(_forward)]] = []  # noqa: RUF012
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
    exclude: Patterns = []  # noqa: RUF012
    include: Patterns = []  # noqa: RUF012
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
    pass_env: list[Variable] = []  # noqa: RUF012
    env: dict[Variable, Annotated[str, AfterValidator(_text)]] = {}  # noqa: RUF012
    host_caches: Switch = True
    files: FileSettings = Field(default_factory=FileSettings)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    limits: LimitSettings = Field(default_factory=LimitSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    drivers: dict[str, dict[str, Any]] = {}  # noqa: RUF012
