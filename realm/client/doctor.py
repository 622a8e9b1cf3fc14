"""Runs every doctor check at once, without a daemon."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import trio

from realm.audit import chain
from realm.client.connection import Caller
from realm.client.extensions import COMMANDS
from realm.history import database, journal, recorder
from realm.kernel import plugins
from realm.kernel.errors import RealmError
from realm.kernel.registry import Group
from realm.ports import Context, Finding, Plugin, SandboxDriver, SandboxSpec
from realm.sandbox import trial
from realm.settings import loading, selection
from realm.sync import secrets
from realm.workspace.state import state_folder

CHECK_SECONDS = 15


class _Examination:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._place = caller.folders, caller.workspace
        self.context: Context = selection.context(caller.folders, caller.env)
        self.state_folder = Path(caller.folders.state)
        self.workspace, self.variables = caller.workspace, caller.env

    def settings_files(self) -> list[Path]:
        selection.select(loaded := loading.for_workspace(*self._place))
        return list(loaded.tables)

    def _usable_settings(self) -> loading.Loaded:
        try:
            selection.select(loaded := loading.for_workspace(*self._place))
        except RealmError:
            # The settings check reports that. The other checks go by the defaults meanwhile.
            return loading.load({})
        return loaded

    def selected(self, name: str) -> Plugin | None:
        for choice in selection.select(self._usable_settings()).choices():
            if choice.name == name:
                return choice.make(self._caller.folders, self._caller.env)
        return None

    def limits(self) -> dict[str, float]:
        return self._usable_settings().settings.limits.given()

    def trial_spec(self, driver: SandboxDriver, folder: Path) -> SandboxSpec:
        limits = self._usable_settings().settings.limits.with_defaults()
        return trial.spec(driver, folder, self._caller.env, limits)

    def damaged_state(self) -> list[RealmError]:
        folder, damaged = state_folder(*self._place), []
        readers: list[Callable[[], object]] = [
            lambda: secrets.read_memory(folder),
            lambda: database.check(folder / recorder.FOLDER),
            lambda: journal.read_format_1(folder / recorder.FOLDER),
            lambda: chain.verify(folder / chain.FOLDER),
        ]
        for read in readers:
            try:
                read()
            except RealmError as error:
                damaged.append(error)
        return damaged

    def broken_plugins(self) -> list[RealmError]:
        others = plugins.OPERATIONS, plugins.TOOLS, COMMANDS
        groups: list[Group[Any]] = [*selection.GROUPS.values(), *others]
        broken = []
        for group in groups:
            for name in group.names():
                try:
                    group.load(name)
                except RealmError as error:
                    broken.append(error)
        return broken


async def _check(name: str, examination: _Examination, repair: bool) -> Finding:
    report = "report this to the makers of the check"
    with trio.move_on_after(CHECK_SECONDS):
        try:
            check = plugins.CHECKS.load(name)
            finding = await check(examination)
            if repair and finding.repair:
                await trio.to_thread.run_sync(finding.repair)
                finding = await check(examination)
            if isinstance(finding, Finding):
                return finding
            return Finding("fail", "the check gave no finding", report)
        except RealmError as error:
            return Finding.of(error)
        except Exception as error:
            return Finding("fail", f"the check broke: {type(error).__name__}: {error}", report)
    return Finding("fail", f"the check gave no answer in {CHECK_SECONDS} s", report)


async def examine(caller: Caller, repair: bool = False) -> dict[str, Any]:
    examination = _Examination(caller)
    checks: list[dict[str, Any]] = [{"id": name} for name in plugins.CHECKS.names()]

    async def fill(row: dict[str, Any]) -> None:
        finding = await _check(row["id"], examination, repair)
        row.update(status=finding.status, detail=finding.detail, fix=finding.fix)

    async with trio.open_nursery() as tasks:
        for row in checks:
            tasks.start_soon(fill, row)
    return {"ok": all(row["status"] != "fail" for row in checks), "checks": checks}
