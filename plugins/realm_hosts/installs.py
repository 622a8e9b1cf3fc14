"""Plans a whole install or uninstall, and finds the installs that have been made."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from realm.kernel.errors import POLICY_DENIED, RealmError
from realm_hosts import file_edits
from realm_hosts.documents import Edits
from realm_hosts.file_edits import FileEdit
from realm_hosts.git_excludes import WorkTree
from realm_hosts.hook import LOCATIONS
from realm_hosts.host import Obstacle, Target
from realm_hosts.hosts import HOSTS
from realm_hosts.receipts import read_receipt, receipt_file

UNPLACED_FIX = (
    "run `realm uninstall HOST` with the CODEX_HOME or GEMINI_CLI_HOME that it was installed with, "
    "or delete that file"
)
_RECORDED = (*LOCATIONS, "CODEX_HOME", "GEMINI_CLI_HOME")


@dataclass
class Plan:
    edits: list[FileEdit]
    #: Files that will hold this machine's paths, though git tracks them.
    committable: list[Path] = field(default_factory=list)
    #: What an install leaves open.
    gaps: list[Obstacle] = field(default_factory=list)

    def write(self) -> None:
        for edit in self.edits:
            edit.write()


@dataclass(frozen=True)
class Install:
    host: str
    target: Target
    #: The receipts, by the file that each is for.
    receipts: dict[Path, dict[str, Any]] = field(default_factory=dict)

    def __str__(self) -> str:
        is_global = HOSTS[self.host].is_global
        return f"{self.host} in {'all projects' if is_global else self.target.workspace}"


@dataclass(frozen=True)
class Installs:
    receipts: Path
    #: A PATH without the folders that a sandbox can write.
    search_path: str

    def adding(self, name: str, target: Target) -> Plan:
        """Refuses an install that would not make the host run its commands inside."""
        host = HOSTS[name]
        env = {variable: target.env[variable] for variable in _RECORDED if variable in target.env}
        origin = {
            "host": name,
            "workspace": target.workspace,
            "program": target.program,
            "env": env,
        }
        files = host.files(target)
        plan = Plan([file_edits.adding(*one, self.receipts, origin) for one in files.items()])
        done = replace(target, planned={edit.path: edit.after for edit in plan.edits})
        plan.gaps = [*host.obstacles(done), *host.objections(done, self.search_path)]
        for obstacle in plan.gaps:
            if not obstacle.is_partial:
                reason = f"nothing was installed: {obstacle.reason}"
                raise RealmError(POLICY_DENIED, reason, obstacle.fix)
        if host.is_global:
            return plan
        if tree := WorkTree.around(target.workspace, self.search_path):
            plan.committable = [path for path in files if tree.tracks(path)]
            before = file_edits.current(tree.file) or b""
            entries = [tree.entry(path) for path in files if path not in plan.committable]
            # At the top, where it needs no line break after the user's last line.
            if added := b"".join(entry for entry in entries if entry not in before):
                plan.edits.insert(0, FileEdit(tree.file, before, added + before))
        elif os.path.lexists(f"{target.workspace}/.git"):
            reason = "git cannot read this repository, so the files above may get committed"
            plan.gaps.append(Obstacle(reason, "add them to .git/info/exclude", is_partial=True))
        return plan

    def removing(self, install: Install) -> Plan:
        host, target = HOSTS[install.host], install.target
        files: dict[Path, Edits] = {path: lambda _: [] for path in install.receipts}
        agreed = frozenset(question.name for question in host.questions(target))
        files |= host.files(replace(target, agreed=agreed))
        # The innermost first, so that the last to go finds the folders empty.
        paths = sorted(files, key=lambda path: -len(path.parts))
        plan = Plan([file_edits.removing(path, files[path], self.receipts) for path in paths])
        if not host.is_global and (tree := WorkTree.around(target.workspace, self.search_path)):
            before = after = file_edits.current(tree.file) or b""
            for path in paths:
                after = after.replace(tree.entry(path), b"")
            plan.edits += [FileEdit(tree.file, before, after)] * (after != before)
        return plan

    def at(self, name: str, target: Target) -> Install:
        """With the receipts of files that the host would no longer be given."""
        wanted = _identity(name, target)
        found = (one for one in self.made(target) if _identity(one.host, one.target) == wanted)
        return Install(name, target, next((one.receipts for one in found), {}))

    def made(self, here: Target) -> list[Install]:
        """All that have a receipt. `here` fills in what a receipt does not say."""
        receipts = self._read()
        earlier = self._earlier(here, receipts)
        found: dict[object, Install] = {}
        for name, target, path, receipt in (*_recorded(here, receipts.values()), *earlier):
            install = found.setdefault(_identity(name, target), Install(name, target))
            install.receipts[path] = receipt
        return sorted(found.values(), key=str)

    def unplaced(self, made: Iterable[Install]) -> list[Path]:
        """The receipts of version 0.1.0 whose files cannot be told from here."""
        placed = {receipt_file(self.receipts, path) for one in made for path in one.receipts}
        return [file for file in self._read() if file not in placed]

    def _read(self) -> dict[Path, dict[str, Any]]:
        files = sorted(self.receipts.glob("*.json"))
        return {file: receipt for file in files if (receipt := read_receipt(file))}

    def _earlier(self, here: Target, receipts: dict[Path, dict[str, Any]]) -> Iterator[_Found]:
        """Version 0.1.0 recorded only a hash of the path. Its server's entry names the project."""
        old = {file: one for file, one in receipts.items() if not one.get("origin")}
        workspaces = {here.workspace, *(path for one in old.values() for path in _pinned(one))}
        for workspace in sorted(workspaces) if old else ():
            target = replace(here, workspace=workspace)
            for name, host in HOSTS.items():
                for path in host.files(target):
                    if receipt := old.pop(receipt_file(self.receipts, path), None):
                        yield name, target, path, receipt


type _Found = tuple[str, Target, Path, dict[str, Any]]


def _identity(name: str, target: Target) -> object:
    host = HOSTS[name]
    return name, tuple(host.files(target)) if host.is_global else target.workspace


def _recorded(here: Target, receipts: Iterable[dict[str, Any]]) -> Iterator[_Found]:
    for receipt in receipts:
        if (origin := receipt.get("origin")) and origin["host"] in HOSTS:
            env = {k: value for k, value in here.env.items() if k not in _RECORDED} | origin["env"]
            # Such an install is judged by the settings of the project that the user is in.
            workspace = here.workspace if HOSTS[origin["host"]].is_global else origin["workspace"]
            target = Target(workspace, here.home, env, origin["program"])
            yield origin["host"], target, Path(receipt["path"]), receipt


def _pinned(receipt: dict[str, Any]) -> Iterator[str]:
    for undo in receipt["undos"]:
        if isinstance(server := undo["value"], dict):
            match server.get("args") or server.get("command"):
                case [*_, "-C", str(workspace), "mcp"]:
                    yield workspace
