"""The doctor checks of the `libpod` driver."""

from realm.ports import Examination, Finding, RealmError
from realm_libpod import probe
from realm_libpod.driver import LibpodDriver

_NOT_SELECTED = Finding("skip", "the libpod driver is not in use")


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
    driver.require_controllers(service := await probe.describe(driver.client))
    kind = "rootless" if service.rootless else "rootful"
    return Finding("pass", f"Podman {service.version} answers at {driver.endpoint}, {kind}")
