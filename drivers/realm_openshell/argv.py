"""The arguments of each `openshell` command, as pure functions.

A workload always comes after `--`. `--env` and `--provider` never appear: the first would store
values in the gateway, and the second would hand the sandbox credentials.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from realm.ports import Mount

Version = tuple[int, ...]

_MAIN_PROCESS = ("sleep", "2147483647")


@dataclass(frozen=True)
class Request:
    name: str
    image: str
    labels: Mapping[str, str]
    policy_file: str
    mounts: Sequence[Mount]
    cpus: float
    memory_mb: int


def _binds(mounts: Iterable[Mount]) -> str:
    binds = [
        {"type": "bind", "source": m.source, "target": m.target, "read_only": m.kind != "write"}
        for m in mounts
    ]
    return json.dumps({"podman": {"mounts": binds}})


def create(request: Request) -> list[str]:
    return [
        *("sandbox", "create", "--name", request.name, "--from", request.image),
        *(word for key, value in request.labels.items() for word in ("--label", f"{key}={value}")),
        *("--policy", request.policy_file, "--driver-config-json", _binds(request.mounts)),
        *("--cpu", f"{round(request.cpus * 1000)}m", "--memory", f"{request.memory_mb}Mi"),
        *("--no-auto-providers", "--no-tty", "--detach", "--", *_MAIN_PROCESS),
    ]


def execute(version: Version, name: str, workdir: str, workload: Sequence[str]) -> list[str]:
    # Before 0.1 there is no such flag, and the CLI would take it for the command.
    flags = ["--no-tty", "--no-login-shell"] if version >= (0, 1) else ["--no-tty"]
    return ["sandbox", "exec", "--name", name, "--workdir", workdir, *flags, "--", *workload]


def set_policy(name: str, file: str) -> list[str]:
    return ["policy", "set", name, "--policy", file, "--wait"]


def get(name: str) -> list[str]:
    return ["sandbox", "get", name, "-o", "json"]


def listing(selector: str, page_token: str = "") -> list[str]:
    page = [f"--page-token={page_token}"] if page_token else []
    return ["sandbox", "list", "--selector", selector, "-o", "json", *page]


def delete(name: str) -> list[str]:
    return ["sandbox", "delete", name]
