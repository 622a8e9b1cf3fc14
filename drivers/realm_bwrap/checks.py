"""The doctor checks of the `bwrap` driver."""

import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import trio

from realm.guest.cgroups import DELEGATE
from realm.kernel.store import new_session_id
from realm.ports import Examination, Finding, RealmError
from realm_bwrap import arguments, diagnosis
from realm_bwrap.driver import BwrapDriver
from realm_bwrap.limits import Confinement

OLDEST = (0, 4, 0)
_NOT_SELECTED = Finding("skip", "the bwrap driver is not in use")
_NO_SCOPE = "on cgroup v2, install dbus-user-session and run `loginctl enable-linger`"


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


async def limits(examination: Examination) -> Finding:
    driver = examination.selected("bwrap")
    if not isinstance(driver, BwrapDriver):
        return _NOT_SELECTED
    required = examination.limits()
    wanted = {"memory_mb": 64, "processes": 16} | ({"cpus": 1} if "cpus" in required else {})
    with tempfile.TemporaryDirectory() as folder:
        context = replace(driver.context, folder=Path(folder))
        with subprocess.Popen(["/bin/sh"], stdin=subprocess.PIPE, env={}, cwd="/") as idle:
            in_force = await Confinement(context, new_session_id(context.owner)).apply(
                idle.pid, wanted
            )
        Confinement.release_empty(context)
    if not (lacking := [name for name in wanted if name not in in_force]):
        return Finding("pass", f"these limits can be enforced: {', '.join(wanted)}")
    # If any limit holds, systemd did give a scope, and kept only a controller back.
    fix = DELEGATE if in_force else _NO_SCOPE
    if blocking := ", ".join(name for name in lacking if name in required):
        detail = f"[limits] sets {blocking}, which cannot be enforced here, so no sandbox starts"
        return Finding("fail", detail, f"remove {blocking} from [limits], or {fix}")
    detail = f"{', '.join(lacking)} cannot be limited, so a command could exhaust the machine"
    return Finding("warn", detail, fix)
