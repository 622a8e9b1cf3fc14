"""Every setting, with its type and its default."""

import os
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


def _path_or_pattern(text: str) -> str:
    return patterns.check(text) if patterns.is_pattern(text) else _some_path(text)


Paths = list[Annotated[str, AfterValidator(_some_path)]]
Patterns = list[Annotated[str, AfterValidator(patterns.check)]]


class FileSettings(Model):
    read_only: list[Annotated[str, AfterValidator(_path_or_pattern)]] = []  # noqa: RUF012
    writable: Paths = []  # noqa: RUF012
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
    pass_env: list[Annotated[str, AfterValidator(_variable)]] = []  # noqa: RUF012
    files: FileSettings = Field(default_factory=FileSettings)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    limits: LimitSettings = Field(default_factory=LimitSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    drivers: dict[str, dict[str, Any]] = {}  # noqa: RUF012
