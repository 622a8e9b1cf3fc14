"""The doctor checks of the `bwrap` driver."""

import re
import subprocess

import trio

from realm.ports import Examination, Finding, RealmError
from realm_bwrap import arguments, diagnosis
from realm_bwrap.driver import BwrapDriver

OLDEST = (0, 4, 0)
_NOT_SELECTED = Finding("skip", "the bwrap driver is not in use")


async def _run(*argv: str) -> subprocess.CompletedProcess[bytes]:
    return await trio.run_process(
        argv, env={}, cwd="/", capture_stdout=True, capture_stderr=True, check=False
    )


async def bubblewrap(examination: Examination) -> Finding:
    driver = examination.selected("bwrap")
    if not isinstance(driver, BwrapDriver):
        return _NOT_SELECTED
    await driver.probe()
    said = (
        (await _run(driver.program(), "--version"))
        .stdout.decode(errors="replace")
        .partition("\n")[0]
    )
    version = tuple(map(int, re.findall(r"\d+", said)))
    if not said.startswith("bubblewrap") or version < OLDEST:
        return Finding(
            "fail",
            f"{driver.program()} is {said or 'not bubblewrap'}",
            f"install bubblewrap {'.'.join(map(str, OLDEST))} or later",
        )
    return Finding("pass", f"{said} at {driver.program()}")


async def user_namespaces(examination: Examination) -> Finding:
    driver = examination.selected("bwrap")
    if not isinstance(driver, BwrapDriver):
        return _NOT_SELECTED
    try:
        program = driver.program()
    except RealmError:
        return Finding("skip", "there is no bubblewrap to try them with")
    mounts = ["--ro-bind", "/", "/", "--proc", "/proc"]
    tried = await _run(program, *arguments.NAMESPACES, *mounts, "/bin/sh", "-c", ":")
    if tried.returncode:
        return Finding.of(diagnosis.explain(tried.stderr.decode(errors="replace"), program))
    return Finding("pass", "bubblewrap can create every namespace")
