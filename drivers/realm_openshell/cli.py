"""Runs the `openshell` program: no shell, a minimal environment, bounded time and output."""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import trio

from realm.guest.child import ChildProcess
from realm.ports import Code, Command, RealmError
from realm.syscalls import memory_file
from realm_openshell import argv

OPENSHELL_MISSING = Code("OPENSHELL_MISSING")
OPENSHELL_UNSUPPORTED_VERSION = Code("OPENSHELL_UNSUPPORTED_VERSION")
OPENSHELL_START_FAILED = Code("OPENSHELL_START_FAILED", retryable=True)
OPENSHELL_UNREACHABLE = Code("OPENSHELL_UNREACHABLE", retryable=True)

VARIABLES = ("OPENSHELL_GATEWAY", "OPENSHELL_GATEWAY_ENDPOINT", "OPENSHELL_WORKSPACE")
SECONDS = 15
_MAX_OUTPUT = 4 << 20
_INSTALL = "install OpenShell 0.1: https://github.com/NVIDIA/OpenShell"


@dataclass(frozen=True)
class Said:
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def complaint(self) -> str:
        """The CLI's error on one line, without the boxes that it draws."""
        words = re.sub(
            r"[\u00d7\u2500-\u25ff]|Error:", " ", self.stderr.decode(errors="replace")
        ).split()
        return " ".join(words)[:400] or f"exit status {self.status}"

    @property
    def absent(self) -> bool:
        return self.status != 0 and "sandbox not found" in self.complaint


class Cli:
    def __init__(self, configured: str | None, env: Mapping[str, str]) -> None:
        self._configured = configured
        self.env = {**env, "OPENSHELL_TELEMETRY_ENABLED": "false", "NO_COLOR": "1"}

    @cached_property
    def program(self) -> str:
        if found := shutil.which(self._configured or "openshell", path=self.env["PATH"]):
            return found
        where = "program under [drivers.openshell]" if self._configured else "PATH"
        raise RealmError(OPENSHELL_MISSING, f"{where} does not lead to openshell", _INSTALL)

    def start(self, arguments: Sequence[str], command: Command) -> ChildProcess:
        return ChildProcess([self.program, *arguments], command, self.env)

    async def run(self, arguments: Sequence[str], seconds: float = SECONDS) -> Said:
        """On this deadline or the caller's, the child is killed."""
        with open(memory_file("out"), "rb") as out, open(memory_file("err"), "rb") as err:
            streams = Command([], "/", {}, None, out.fileno(), err.fileno(), umask=0o077)
            child = self.start(arguments, streams)
            try:
                with trio.move_on_after(seconds):
                    status = (await child.wait()).status
                    return Said(status, *(os.pread(f.fileno(), _MAX_OUTPUT, 0) for f in (out, err)))
            finally:
                with trio.CancelScope(shield=True):
                    await child.end()
        raise unreachable(f"`openshell {' '.join(arguments[:2])}` took over {seconds:g} s")

    async def version(self) -> argv.Version:
        said = await self.run(["--version"], seconds=5)
        if said.status or not (found := re.search(rb"(\d+)\.(\d+)\.(\d+)", said.stdout)):
            reason = f"`{self.program} --version` failed: {said.complaint}"
            raise RealmError(OPENSHELL_MISSING, reason, _INSTALL)
        version = tuple(map(int, found.groups()))
        if not (0, 0, 111) <= version < (0, 2):
            reason = f"openshell is version {found[0].decode()}, and Realm supports 0.1"
            raise RealmError(OPENSHELL_UNSUPPORTED_VERSION, reason, _INSTALL)
        return version

    async def get(self, name: str) -> dict[str, Any] | None:
        said = await self.run(argv.get(name))
        return None if said.absent else dict(_parsed(said))

    async def names(self, selector: str) -> list[str]:
        names: list[str] = []
        tokens = [""]
        while True:
            page = _parsed(await self.run(argv.listing(selector, tokens[-1])))
            # Before 0.1 the answer is a plain array.
            page = {"sandboxes": page} if isinstance(page, list) else page
            names += [sandbox["name"] for sandbox in page["sandboxes"]]
            if (token := page.get("next_page_token") or "") in tokens:
                return names
            tokens.append(token)

    async def delete(self, name: str) -> None:
        said = await self.run(argv.delete(name))
        if said.status and not said.absent:
            raise unreachable(said.complaint)


def _parsed(said: Said) -> Any:
    if said.status:
        raise unreachable(said.complaint)
    try:
        return json.loads(said.stdout)
    except ValueError:
        raise unreachable("its answer is not JSON") from None


def unreachable(why: str) -> RealmError:
    return RealmError(
        OPENSHELL_UNREACHABLE,
        f"OpenShell's gateway cannot be used: {why}",
        "start it, and check it with `openshell status`",
    )
