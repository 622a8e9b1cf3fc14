"""The doctor checks of the `libpod` driver."""

import tempfile
from dataclasses import replace
from pathlib import Path

import trio

from realm.guest.launch import PYTHON
from realm.kernel.store import new_session_id
from realm.ports import Command, Examination, Finding, RealmError, SandboxSpec
from realm_libpod import probe, transport
from realm_libpod.driver import LibpodDriver

_NOT_SELECTED = Finding("skip", "the libpod driver is not in use")
_REMOVE_SECONDS = 10


async def podman(examination: Examination) -> Finding:
    if not (driver := examination.selected("libpod")):
        return _NOT_SELECTED
    return Finding("pass", f"Podman {await probe.program_version(driver.context.env)}")


async def podman_service(examination: Examination) -> Finding:
    driver = examination.selected("libpod")
    if not isinstance(driver, LibpodDriver):
        return _NOT_SELECTED
    try:
        await probe.program_version(driver.context.env)
    except RealmError:
        return Finding("skip", "there is no usable Podman to ask")
    service = await probe.probe(driver.client, driver.context.env)
    with tempfile.TemporaryDirectory(prefix="realm-doctor-", ignore_cleanup_errors=True) as made:
        folder = Path(made).resolve()
        trial = LibpodDriver(driver.settings, replace(driver.context, folder=folder))
        wrote = await _command_writes(trial, examination.trial_spec(driver, folder))
    if not wrote:
        detail = "a command in a container could not write to its workspace"
        return Finding("fail", detail, transport.LOOK)
    kind = "rootless" if service.rootless else "rootful"
    where = f"Podman {service.version} answers at {driver.endpoint}, {kind}"
    return Finding("pass", f"{where}, and ran a command in a container")


async def _command_writes(driver: LibpodDriver, spec: SandboxSpec) -> bool:
    python = "python3" if driver.settings.image else PYTHON
    argv = [python, "-I", "-S", "-c", "open('written', 'x').close()"]
    session = new_session_id(driver.context.owner)
    try:
        container = await driver.create(session, spec)
        process = await container.spawn(Command(argv, str(spec.workspace), spec.env))
        await process.wait()
        await process.end()
    finally:
        with trio.move_on_after(_REMOVE_SECONDS, shield=True):
            await driver.remove(session)
    return (spec.workspace / "written").exists()
