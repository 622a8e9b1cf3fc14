"""Whether Podman can be used: installed, new enough and answering, asked in that order."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass

import trio

from realm.ports import Code, RealmError
from realm_libpod import transport
from realm_libpod.client import Client

PODMAN_MISSING = Code("PODMAN_MISSING")
PODMAN_UNSUPPORTED_VERSION = Code("PODMAN_UNSUPPORTED_VERSION")

SECONDS = 5
OLDEST = 5
_INSTALL = f"install Podman {OLDEST} or later: https://podman.io/docs/installation"


@dataclass(frozen=True)
class Service:
    version: str
    rootless: bool
    controllers: frozenset[str]


def _require_new(version: str, what: str) -> None:
    if int(version.partition(".")[0]) < OLDEST:
        reason = f"{what} is version {version}, and Realm needs {OLDEST} or later"
        raise RealmError(PODMAN_UNSUPPORTED_VERSION, reason, _INSTALL)


def _locate(env: Mapping[str, str]) -> str:
    if program := shutil.which("podman", path=env["PATH"]):
        return program
    raise RealmError(PODMAN_MISSING, "podman is not on PATH", _INSTALL)


async def program_version(env: Mapping[str, str]) -> str:
    program, problem = _locate(env), f"gave no answer in {SECONDS} s"
    minimal = {name: env[name] for name in ("PATH", "HOME", "XDG_RUNTIME_DIR") if name in env}
    with trio.move_on_after(SECONDS):
        try:
            done = await trio.run_process(
                [program, "--version"],
                env=minimal,
                cwd="/",
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                deliver_cancel=_kill,
            )
        except OSError as error:
            problem = f"cannot be run: {error.strerror}"
        else:
            found = re.search(rb"\d+\.\d+\.\d+", done.stdout)
            if found and not done.returncode:
                _require_new(version := found[0].decode(), program)
                return version
            problem = f"exited with status {done.returncode} and no version"
    raise RealmError(PODMAN_MISSING, f"`{program} --version` {problem}", _INSTALL)


async def _kill(process: trio.Process) -> None:
    process.kill()


async def describe(client: Client) -> Service:
    with trio.move_on_after(SECONDS):
        info = await client.info()
        host, version = info["host"], info["version"]["Version"]
        _require_new(version, "Podman's service")
        controllers = frozenset(host.get("cgroupControllers") or ())
        rootless = host["security"]["rootless"]
        return Service(version, rootless, controllers)
    raise transport.down(client.socket, f"no answer in {SECONDS} s")


# Podman takes longer to describe itself than to start a container, so a daemon asks once for each
# program and socket. A service that has stopped since then fails the next request just the same.
_known: dict[tuple[object, ...], Service] = {}


async def probe(client: Client, env: Mapping[str, str]) -> Service:
    files = [os.stat(path) for path in (_locate(env), client.socket) if os.path.exists(path)]
    key = (client.socket, *((found.st_ino, found.st_ctime_ns) for found in files))
    if key not in _known:
        await program_version(env)
        _known[key] = await describe(client)
    return _known[key]
